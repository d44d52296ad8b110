#include "media/decoder.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/meter.h"
#include "media/frame_reader.h"
#include "media/h264_sequence.h"
#include "media/limits.h"
#include "stoker/errors.h"

extern "C" {
#include <libavutil/hwcontext.h>
}

namespace stoker {
namespace {

constexpr int kMaxPicturesPerPacket = 256;
constexpr std::size_t kMaxIdleDecoders = 4;
// A decoder holds a dozen pictures or so. The one used last is kept whatever its size.
constexpr std::int64_t kMaxIdlePixels = 3'000'000;

const AVCodec& find_codec(const CodecSetup& setup, const std::string& name) {
  const auto id = static_cast<AVCodecID>(setup.codec_id);
  if (id == AV_CODEC_ID_NONE) {
    std::array<char, AV_FOURCC_MAX_STRING_SIZE> tag{};
    throw DataError(name, fmt::format("its video codec ('{}') is unknown to FFmpeg",
                                      av_fourcc_make_string(tag.data(), setup.codec_tag)));
  }
  const AVCodec* codec = avcodec_find_decoder(id);
  // FFmpeg's own "av1" only drives hardware.
  if (codec == nullptr || std::strcmp(codec->name, "av1") == 0) {
    throw DataError(
        name, fmt::format("this build of FFmpeg has no decoder for its codec, {}", avcodec_get_name(id)));
  }
  return *codec;
}

// By name, since the one that FFmpeg prefers may be a library that cannot drive hardware.
const AVCodec& find_hardware_codec(const CodecSetup& setup, const std::string& name) {
  const char* codec_name = avcodec_get_name(static_cast<AVCodecID>(setup.codec_id));
  const AVCodec* codec = avcodec_find_decoder_by_name(codec_name);
  if (codec == nullptr)
    throw DataError(name, fmt::format("this build of FFmpeg has no NVDEC for {}", codec_name));
  return *codec;
}

std::vector<std::unique_ptr<Decoder>>& idle_decoders() {
  thread_local std::vector<std::unique_ptr<Decoder>> idle;
  return idle;
}

}  // namespace

std::uint64_t DecodedPicture::checksum() const {
  const auto format = static_cast<AVPixelFormat>(frame->format);
  const AVPixFmtDescriptor& layout = *av_pix_fmt_desc_get(format);
  const std::array<int, 3> shape{frame->width, frame->height, layout.comp[0].depth};
  std::uint64_t sum = XXH3_64bits(shape.data(), sizeof shape);
  for (int plane = 0; plane < av_pix_fmt_count_planes(format); ++plane) {
    const int row_bytes = av_image_get_linesize(format, frame->width, plane);
    const int rows =
        plane == 1 || plane == 2 ? AV_CEIL_RSHIFT(frame->height, layout.log2_chroma_h) : frame->height;
    for (std::ptrdiff_t y = 0; y < rows; ++y) {
      sum = (sum ^ XXH3_64bits(frame->data[plane] + y * frame->linesize[plane], row_bytes)) *
            0x9e3779b97f4a7c15;
      sum ^= sum >> 32;
    }
  }
  if ((layout.flags & AV_PIX_FMT_FLAG_PAL) != 0)
    sum = XXH3_64bits_withSeed(frame->data[1], AVPALETTE_SIZE, sum);
  return sum;
}

Decoder::Decoder(CodecSetup setup, const std::string& name, AVBufferRef* nvdec)
    : setup_(std::move(setup)), first_header_(setup_.extradata), inspector_(setup_) {
  const LogCapture log;
  const AVCodec& codec = nvdec != nullptr ? find_hardware_codec(setup_, name) : find_codec(setup_, name);
  context_.reset(allocated(avcodec_alloc_context3(&codec)));
  AVCodecContext& context = *context_;
  context.codec_tag = setup_.codec_tag;
  context.width = setup_.width;
  context.height = setup_.height;
  context.pix_fmt = static_cast<AVPixelFormat>(setup_.pixel_format);
  context.bits_per_coded_sample = setup_.bits_per_coded_sample;
  context.bits_per_raw_sample = setup_.bits_per_raw_sample;
  context.profile = setup_.profile;
  context.field_order = static_cast<AVFieldOrder>(setup_.field_order);
  context.color_range = static_cast<AVColorRange>(setup_.colour_range);
  context.colorspace = static_cast<AVColorSpace>(setup_.colour_matrix);
  set_extradata(context, setup_.extradata);
  // Threads go to whole clips, which costs less than sharing one clip between them.
  context.thread_count = 1;
  context.max_pixels = kMaxPicturePixels;
#if LIBAVCODEC_VERSION_MAJOR >= 60
  context.flags |= AV_CODEC_FLAG_UNALIGNED;  // Crop at the left edge exactly, as that version's ffmpeg does.
#endif
  if (nvdec != nullptr) {
    context.hw_device_ctx = allocated(av_buffer_ref(nvdec));
    context.opaque = this;
    context.get_format = surfaces_or_nothing;
    // The card adds only AV1's film grain, so that of the others has to be seen.
    if (setup_.codec_id != AV_CODEC_ID_AV1) context.export_side_data |= AV_CODEC_EXPORT_DATA_FILM_GRAIN;
    context.extra_hw_frames = kSpareSurfaces;
    context.pix_fmt = AV_PIX_FMT_NONE;  // Or it would not ask.
    // H.264 would crop the pictures of later files to the size of this one.
    if (setup_.codec_id == AV_CODEC_ID_H264) context.width = context.height = 0;
  }
  if (const int status = avcodec_open2(&context, &codec, nullptr); status < 0) {
    throw DataError(name,
                    fmt::format("the {} decoder refuses its header ({})", codec.name, log.cause_of(status)));
  }
  // HEVC has no concealment to report, and keeps quiet about errors unless it is asked.
  if (setup_.codec_id == AV_CODEC_ID_HEVC) context.err_recognition |= AV_EF_EXPLODE;
}

// FFmpeg asks again without it if the card refuses. Its own way on from there would be a second CPU decoder.
AVPixelFormat Decoder::surfaces_or_nothing(AVCodecContext* context, const AVPixelFormat* offered) {
  while (*offered != AV_PIX_FMT_NONE && *offered != AV_PIX_FMT_CUDA) ++offered;
  if (*offered == AV_PIX_FMT_CUDA) ++static_cast<Decoder*>(context->opaque)->fresh_starts_;
  return *offered;
}

// VP9 and AV1 may change size between keys. For VP9 FFmpeg then makes a hardware decoder that lacks the
// references. For AV1 it keeps the surfaces, and says that the pictures fill them.
bool Decoder::card_lost_track(bool may_start_afresh) const {
  if (context_->hw_frames_ctx == nullptr) return false;
  if (setup_.codec_id == AV_CODEC_ID_VP9 && fresh_starts_ > (may_start_afresh ? 1 : 0)) return true;
  const auto& surfaces = *reinterpret_cast<const AVHWFramesContext*>(context_->hw_frames_ctx->data);
  return surfaces.width != context_->coded_width || surfaces.height != context_->coded_height;
}

void Decoder::adopt(CodecSetup setup, bool names_matrix) {
  setup_ = std::move(setup);
  inspector_.emplace(setup_);
  header_is_due_ = true;
  last_parameters_.clear();
  // A header without tags leaves the last ones standing. But to touch a matrix that it names would make
  // FFmpeg free the card's decoder and make another.
  context_->color_range = static_cast<AVColorRange>(setup_.colour_range);
  if (!names_matrix) context_->colorspace = static_cast<AVColorSpace>(setup_.colour_matrix);
}

void Decoder::restart(int reorder_depth, Show show) {
  const LogCapture log;
  if (std::exchange(used_, false)) avcodec_flush_buffers(context_.get());
  ready_.clear();
  complaint_.clear();
  generation_ = (generation_ + 1) % (1 << 20);
  if (setup_.codec_id != AV_CODEC_ID_H264) return;
  // The others set this themselves. H.264 guesses, and drops pictures until it has guessed enough.
  context_->has_b_frames = reorder_depth;
  context_->flags2 = show == Show::kAll ? AV_CODEC_FLAG2_SHOW_ALL : 0;
}

bool Decoder::send(ByteView bytes, int packet, bool key, std::span<const SideData* const> side_data) {
  if (bytes.empty()) return true;  // It would be taken for the end of the stream.
  const LogCapture log;
  last_packet_ = packet;
  const int flags = key ? AV_PKT_FLAG_KEY : 0;
  const bool may_start_afresh = key || !used_;
  if (context_->hw_device_ctx != nullptr && setup_.codec_id == AV_CODEC_ID_H264 && may_start_afresh &&
      has_exotic_h264_sequence(setup_.extradata, bytes)) {
    complaint_ = kExoticH264;
    return false;
  }
  fresh_starts_ = 0;
  int status = decode(bytes, flags, side_data);
  if (status < 0 && setup_.codec_id == AV_CODEC_ID_HEVC) {
    // Asking for errors also makes FFmpeg reject a sound picture for a malformed message in front of it.
    const Bytes bare = inspector_->without_sei(bytes);
    if (!bare.empty() && bare.size() < bytes.size()) status = decode(bare, flags, {});
  }
  if (status == AVERROR(ENOMEM) && log.first_error().empty()) throw std::bad_alloc();
  if (status >= 0 && card_lost_track(may_start_afresh)) {
    complaint_ = "its pictures do not all have the size of its first";
    return false;
  }
  if (status < 0) complaint_ = log.cause_of(status);
  return status >= 0;
}

int Decoder::decode(ByteView bytes, int flags, std::span<const SideData* const> side_data) {
  av_packet_unref(packet_.get());
  if (std::exchange(header_is_due_, false)) {
    std::ranges::copy(setup_.extradata,
                      allocated(av_packet_new_side_data(packet_.get(), AV_PKT_DATA_NEW_EXTRADATA,
                                                        setup_.extradata.size())));
  }
  Bytes joined;
  for (const SideData* data : side_data) {
    if (data->type != SideData::kParameterSets) {
      const auto type = static_cast<AVPacketSideDataType>(data->type);
      std::copy(data->bytes.begin(), data->bytes.end(),
                allocated(av_packet_new_side_data(packet_.get(), type, data->bytes.size())));
    } else if (data->packet != last_packet_) {
      joined = data->bytes;
      joined.insert(joined.end(), bytes.begin(), bytes.end());
      bytes = joined;
    }
  }
  if (setup_.codec_id == AV_CODEC_ID_H264 && (flags & AV_PKT_FLAG_KEY) != 0) forget_stale_colour_tags(bytes);
  // FFmpeg makes a padded copy of a packet that owns no buffer.
  packet_->data = const_cast<std::uint8_t*>(bytes.data());
  packet_->size = static_cast<int>(bytes.size());
  packet_->pts = generation_ << 32 | last_packet_;
  packet_->flags = flags;
  used_ = true;
  count_bytes(Count::kPacketBytes, bytes.size());
  const int status = avcodec_send_packet(context_.get(), packet_.get());
  return std::min(status, collect_pictures());
}

// H.264 would give pictures without colour tags those of the last that had some, whichever that was. Touching
// the tags makes it drop its references, so this waits for new parameters at a picture that needs none.
void Decoder::forget_stale_colour_tags(ByteView key) {
  Bytes parameters = inspector_->parameter_sets(key);
  if (parameters.empty() || parameters == last_parameters_) return;
  const PacketFacts facts = inspector_->inspect(key);
  if (used_ && (!facts.clean_start || facts.recovery_point)) return;
  last_parameters_ = std::move(parameters);
  context_->color_range = static_cast<AVColorRange>(setup_.colour_range);
  context_->colorspace = static_cast<AVColorSpace>(setup_.colour_matrix);
}

void Decoder::drain() {
  const LogCapture log;
  used_ = true;
  avcodec_send_packet(context_.get(), nullptr);
  collect_pictures();
}

int Decoder::collect_pictures() {
  int worst = 0;
  for (int turn = 0; turn < kMaxPicturesPerPacket; ++turn) {
    const int status = avcodec_receive_frame(context_.get(), spare_frame_.get());
    if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return worst;
    if (status < 0) {
      worst = status;
      continue;
    }
    count_decoded_picture(spare_frame_->height, spare_frame_->width);
    if ((context_->flags2 & AV_CODEC_FLAG2_SHOW_ALL) != 0) spare_frame_->flags &= ~AV_FRAME_FLAG_CORRUPT;
    // H.264's "yuvj" formats outlast the part of a stream that had full range, so only the tag may count.
    if (setup_.codec_id == AV_CODEC_ID_H264 && spare_frame_->color_range == AVCOL_RANGE_UNSPECIFIED) {
      spare_frame_->color_range = AVCOL_RANGE_MPEG;
    }
    const std::int64_t tag = spare_frame_->pts;
    if (tag != AV_NOPTS_VALUE && tag >> 32 != generation_) continue;
    const auto packet =
        tag == AV_NOPTS_VALUE ? last_packet_ : std::min<std::int64_t>(tag & INT32_MAX, last_packet_);
    ready_.push_back({std::exchange(spare_frame_, make_frame()), static_cast<int>(packet)});
  }
  return AVERROR_INVALIDDATA;
}

std::optional<DecodedPicture> Decoder::take() {
  if (ready_.empty()) return std::nullopt;
  DecodedPicture picture = std::move(ready_.front());
  ready_.pop_front();
  return picture;
}

bool honours_cuts(const CodecSetup& setup, ByteView key, const std::string& name) {
  if (setup.codec_id == AV_CODEC_ID_H264 || setup.codec_id == AV_CODEC_ID_HEVC || key.empty()) return true;
  const LogCapture quiet;
  Decoder decoder(setup, name);
  decoder.decode(key, AV_PKT_FLAG_KEY | AV_PKT_FLAG_DISCARD, {});
  decoder.drain();
  return !decoder.take();
}

std::unique_ptr<Decoder> borrow_decoder(const CodecSetup& setup, const std::string& name) {
  auto& idle = idle_decoders();
  const auto fit =
      std::find_if(idle.begin(), idle.end(), [&](const auto& used) { return used->setup() == setup; });
  if (fit == idle.end()) return std::make_unique<Decoder>(setup, name);
  std::unique_ptr<Decoder> decoder = std::move(*fit);
  idle.erase(fit);
  return decoder;
}

void free_idle_decoders() {
  const LogCapture quiet;
  idle_decoders().clear();
}

void return_decoder(std::unique_ptr<Decoder> decoder) { keep_idle(std::move(decoder), idle_decoders()); }

void keep_idle(std::unique_ptr<Decoder> decoder, std::vector<std::unique_ptr<Decoder>>& idle) {
  // These start afresh at every key. Others keep tables from one picture, and so one file, to the next.
  const auto forgetful = {AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_AV1, AV_CODEC_ID_VP9,
                          AV_CODEC_ID_VP8};
  if (std::find(forgetful.begin(), forgetful.end(), decoder->setup().codec_id) == forgetful.end()) return;
  decoder->restart(0);
  idle.insert(idle.begin(), std::move(decoder));
  std::size_t kept = 1;
  for (std::int64_t pixels = 0; kept < std::min(idle.size(), kMaxIdleDecoders); ++kept) {
    pixels += std::int64_t{idle[kept]->context().width} * idle[kept]->context().height;
    if (pixels > kMaxIdlePixels) break;
  }
  idle.resize(kept);
}

}  // namespace stoker
