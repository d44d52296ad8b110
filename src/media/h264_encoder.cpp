// H.264 by x264: in the linked FFmpeg if that has it, and otherwise in the user's ffmpeg program. Both get
// the same parameters and give a plain byte stream, so all else is shared.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <utility>

#include "media/child_process.h"
#include "media/decoder.h"
#include "media/encoder.h"
#include "media/picture_adapter.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

constexpr const char* kLibraryName = "libx264";
constexpr const char* kPreset = "veryfast";
// Times are the index's business. One rate for all keeps the headers equal.
constexpr int kNominalRate = 25;

struct GroupShape {
  int length;
  /// In a row. Nothing refers to them, so a clip decodes only those that it uses.
  int b_pictures;
};

// docs/benchmarks.md has what these cost and save.
constexpr GroupShape shape_for(Use use) {
  return use == Use::kEveryFrame ? GroupShape{8, 0} : GroupShape{33, 7};
}

// Nothing means the library.
std::optional<std::string> choose_program() {
  const char* chosen = std::getenv("STOKER_FFMPEG");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  if (avcodec_find_encoder_by_name(kLibraryName) == nullptr) return "ffmpeg";
  return std::nullopt;
}

[[noreturn]] void fail_for_lack_of_encoder(const std::string& program, const std::string& cause) {
  throw Error(fmt::format(
      "packing video needs an H.264 encoder, and the program '{}' {}. Install an ffmpeg that has libx264 "
      "(apt "
      "install ffmpeg, or conda install -c conda-forge ffmpeg), name one in STOKER_FFMPEG, or pack as "
      "'frames' or 'copy', which need none",
      program, cause));
}

// It lists the pixel formats.
std::string encoder_help(const std::string& program) {
  ProgramResult help = run_program({program, "-hide_banner", "-h", fmt::format("encoder={}", kLibraryName)});
  if (!help.failure.empty()) fail_for_lack_of_encoder(program, help.failure);
  if (help.output.find("yuv420p") == std::string::npos) fail_for_lack_of_encoder(program, "has no libx264");
  return std::move(help.output);
}

AVPixelFormat pixel_format_of(const PictureFormat& format) {
  const bool deep = format.colour.bit_depth > 8;
  if (format.chroma_shift_y > 0) return deep ? AV_PIX_FMT_YUV420P10LE : AV_PIX_FMT_YUV420P;
  if (format.chroma_shift_x > 0) return deep ? AV_PIX_FMT_YUV422P10LE : AV_PIX_FMT_YUV422P;
  return deep ? AV_PIX_FMT_YUV444P10LE : AV_PIX_FMT_YUV444P;
}

struct Matrix {
  double red_share;
  AVColorSpace tag;
  const char* x264_name;
};

const Matrix& matrix_of(const ColourSpace& colour) {
  static constexpr std::array<Matrix, 5> kMatrices{{{0.299, AVCOL_SPC_SMPTE170M, "smpte170m"},
                                                    {0.2126, AVCOL_SPC_BT709, "bt709"},
                                                    {0.30, AVCOL_SPC_FCC, "fcc"},
                                                    {0.212, AVCOL_SPC_SMPTE240M, "smpte240m"},
                                                    {0.2627, AVCOL_SPC_BT2020_NCL, "bt2020nc"}}};
  return *std::ranges::min_element(
      kMatrices, {}, [&](const Matrix& one) { return std::abs(one.red_share - colour.red_share); });
}

void append_unit(Bytes& to, ByteView unit, int length_bytes) {
  for (int i = length_bytes - 1; i >= 0; --i) to.push_back(static_cast<std::uint8_t>(unit.size() >> 8 * i));
  to.insert(to.end(), unit.begin(), unit.end());
}

[[noreturn]] void fail(const std::string& cause) { throw Error("the H.264 encoder failed: " + cause); }

// From start codes to MP4's form, in which a decoder need not search for the end of a unit. Each picture is
// one slice. What else the stream has, such as the encoder's name, is left out.
Encoded split_stream(ByteView stream, std::span<const PictureGroup> groups) {
  enum { kSlice = 1, kIdrSlice = 5, kSps = 7, kPps = 8 };
  Encoded encoded;
  ByteView sps;
  ByteView pps;
  std::vector<std::size_t> lengths;
  for_each_unit(stream, 0, [&](ByteView unit) {
    const int type = unit[0] & 0x1f;
    if (type == kSps) sps = unit;
    if (type == kPps) pps = unit;
    if (type != kSlice && type != kIdrSlice) return;
    if (type == kIdrSlice || lengths.empty()) lengths.push_back(0);
    ++lengths.back();
    append_unit(encoded.packets.emplace_back(), unit, 4);
  });
  if (sps.size() < 4 || pps.empty() || !std::ranges::equal(lengths, groups, {}, {}, &PictureGroup::size))
    fail("it did not give the pictures and keyframes that it was asked for");
  encoded.header = {1, sps[1], sps[2], sps[3], 0xff, 0xe1};
  append_unit(encoded.header, sps, 2);
  encoded.header.push_back(1);
  append_unit(encoded.header, pps, 2);
  return encoded;
}

class H264Encoder final : public Encoder {
 public:
  H264Encoder(const PictureFormat& wanted, Use use) : format_(wanted), shape_(shape_for(use)) {
    if (format_.colour.bit_depth > 8 && !has_ten_bits()) format_.colour.bit_depth = 8;
  }

  const PictureFormat& format() const override { return format_; }
  int group_length() const override { return shape_.length; }
  // Zero would be lossless, which has another header.
  double least_coarseness() const override { return 1 - 6 * (format_.colour.bit_depth - 8); }
  double likely_coarseness(double psnr) const override { return 25.5 + (40 - psnr) * 1.5; }

  Encoded encode(std::span<const PictureGroup> groups, double coarseness) const override {
    const std::string stream = program_ ? encode_by_program(groups, parameters(coarseness))
                                        : encode_by_library(groups, parameters(coarseness));
    return split_stream({reinterpret_cast<const std::uint8_t*>(stream.data()), stream.size()}, groups);
  }

  void decode(const Encoded& encoded, const Show& show) const override {
    const LogCapture quiet;
    VideoIndex index;
    describe(encoded.header, index);
    const std::string name = "the H.264 encoder's output";
    Decoder decoder(index.codec, name);
    decoder.restart(index.reorder_depth);
    PictureAdapter adapter;
    const auto show_ready = [&] {
      while (const auto picture = decoder.take()) {
        if (picture->concealed()) fail("what it gave is damaged");
        show(picture->packet, adapter.view(*picture->frame, index.trim, name));
      }
    };
    for (int packet = 0; packet < std::ssize(encoded.packets); ++packet) {
      poll_interrupt();
      if (!decoder.send(encoded.packets[packet], packet, /*key=*/false)) fail(decoder.complaint());
      show_ready();
    }
    decoder.drain();
    show_ready();
  }

  void describe(const Bytes& header, VideoIndex& index) const override {
    const Size coded = YuvPicture::plane_size(format_, 0);
    index.codec = {.codec_id = AV_CODEC_ID_H264,
                   .width = coded.width,
                   .height = coded.height,
                   .pixel_format = pixel_format_of(format_),
                   .profile = header.at(1),
                   .colour_range = format_.colour.full_range ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG,
                   .colour_matrix = matrix_of(format_.colour).tag,
                   .extradata = header};
    index.reorder_depth = shape_.b_pictures > 0 ? 1 : 0;
    index.stored_size = format_.size;
    index.trim = {0, coded.height - format_.size.height, 0, coded.width - format_.size.width};
    index.pixel_format = index.codec.pixel_format;
  }

 private:
  bool has_ten_bits() const {
    if (program_) return encoder_help(*program_).find("yuv420p10le") != std::string::npos;
    const LogCapture quiet;
    return open_library({16, 16}, parameters(20)) != nullptr;
  }

  std::string parameters(double coarseness) const {
    // Rate control goes coarser than it is told where pictures are busy, so the last resort does without.
    const std::string rate =
        coarseness > least_coarseness()
            ? fmt::format("crf={:.2f}", coarseness)
            : "qp=1:ipratio=1:pbratio=1:deadzone-inter=0:deadzone-intra=0:dct-decimate=0:"
              "fast-pskip=0";
    return fmt::format(
        "{}:keyint={}:bframes={}:scenecut=0:b-adapt=0:b-pyramid=none:open-gop=0:"
        "cabac=0:no-deblock=1:weightp=0:weightb=0:ref=1:"        // The least work for the decoder.
        "psy=0:aq-mode=0:"                                       // The least error for the bytes.
        "stitchable=1:force-cfr=1:threads=1:cpu-independent=1:"  // One header, and one result on any machine.
        "fullrange={}:colormatrix={}:chromaloc=1",
        rate, shape_.length, shape_.b_pictures, format_.colour.full_range ? "on" : "off",
        matrix_of(format_.colour).x264_name);
  }

  // Null if it refuses.
  OwnedCodec open_library(Size size, const std::string& parameters) const {
    OwnedCodec context(allocated(avcodec_alloc_context3(avcodec_find_encoder_by_name(kLibraryName))));
    context->width = size.width;
    context->height = size.height;
    context->pix_fmt = pixel_format_of(format_);
    context->time_base = {1, kNominalRate};
    context->framerate = {kNominalRate, 1};
    context->thread_count = 1;
    AVDictionary* options = nullptr;
    av_dict_set(&options, "preset", kPreset, 0);
    av_dict_set(&options, "forced-idr", "1", 0);
    av_dict_set(&options, "x264-params", parameters.c_str(), 0);
    if (avcodec_open2(context.get(), nullptr, &options) < 0) context.reset();
    av_dict_free(&options);
    return context;
  }

  std::string encode_by_library(std::span<const PictureGroup> groups, const std::string& parameters) const {
    const LogCapture log;
    const OwnedCodec context = open_library(YuvPicture::plane_size(format_, 0), parameters);
    if (!context) fail(log.cause_of(AVERROR(EINVAL)));
    std::string stream;
    const OwnedPacket packet = make_packet();
    const auto send = [&](const AVFrame* frame) {
      int status = avcodec_send_frame(context.get(), frame);
      while (status >= 0 && (status = avcodec_receive_packet(context.get(), packet.get())) >= 0) {
        stream += as_text(ByteView(packet->data, packet->size));
        poll_interrupt();
      }
      if (status != AVERROR(EAGAIN) && status != AVERROR_EOF) fail(log.cause_of(status));
    };
    const OwnedFrame frame = make_frame();
    frame->width = context->width;
    frame->height = context->height;
    frame->format = context->pix_fmt;
    frame->pts = 0;
    for (const PictureGroup& group : groups) {
      for (const YuvPicture* picture : group) {
        poll_interrupt();
        for (int c = 0; c < 3; ++c) {
          frame->data[c] = const_cast<std::uint8_t*>(picture->plane(c).data);
          frame->linesize[c] = static_cast<int>(picture->plane(c).stride_bytes);
        }
        frame->pict_type = picture == group.front() ? AV_PICTURE_TYPE_I : AV_PICTURE_TYPE_NONE;
        send(frame.get());
        ++frame->pts;
      }
    }
    send(nullptr);
    return stream;
  }

  std::string encode_by_program(std::span<const PictureGroup> groups, const std::string& parameters) const {
    std::vector<ByteView> pictures;
    std::vector<std::string> key_times;
    for (const PictureGroup& group : groups) {
      key_times.push_back(fmt::format("{}ms", pictures.size() * 1000 / kNominalRate));
      for (const YuvPicture* picture : group) pictures.push_back(picture->bytes());
    }
    const Size size = YuvPicture::plane_size(format_, 0);
    // clang-format off
    ProgramResult result = run_program({
        program_.value_or(""), "-nostdin", "-v", "error", "-filter_threads", "1",
        "-f", "rawvideo", "-pixel_format", av_get_pix_fmt_name(pixel_format_of(format_)),
        "-video_size", fmt::format("{}x{}", size.width, size.height),
        "-framerate", std::to_string(kNominalRate), "-threads", "1", "-i", "pipe:0",
        "-c:v", kLibraryName, "-threads", "1", "-preset", kPreset, "-x264-params", parameters,
        "-force_key_frames", fmt::to_string(fmt::join(key_times, ",")), "-forced-idr", "1",
        "-f", "h264", "pipe:1"}, pictures);
    // clang-format on
    if (!result.failure.empty())
      fail(fmt::format("the program '{}' {}", program_.value_or(""), result.failure));
    return std::move(result.output);
  }

  PictureFormat format_;
  GroupShape shape_;
  std::optional<std::string> program_ = choose_program();
};

}  // namespace

std::unique_ptr<Encoder> make_h264_encoder(const PictureFormat& wanted, Use use) {
  return std::make_unique<H264Encoder>(wanted, use);
}

std::string h264_encoder_name() {
  const std::optional<std::string> program = choose_program();
  if (!program) return "libx264";
  encoder_help(*program);
  return fmt::format("libx264, through the program '{}'", *program);
}

}  // namespace stoker
