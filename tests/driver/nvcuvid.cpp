// Stands in for libnvcuvid. FFmpeg's own NVDEC code drives it. It decodes nothing: it is shown videos
// beforehand, and looks a picture up by the bytes that it is given.
#include <ffnvcodec/dynlink_cuda.h>
// It needs the one above.
#include <ffnvcodec/dynlink_cuviddec.h>

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/pixdesc.h>
}

#include <string_view>

#include "controls.h"
#include "machine.h"

namespace {

using namespace pretend;
using Lock = std::lock_guard<std::recursive_mutex>;

struct Picture {
  std::string packet;
  std::shared_ptr<AVFrame> frame;
};

struct Decoder {
  CUVIDDECODECREATEINFO made;
  std::size_t pitch = 0;
  std::map<Address, bool> is_mapped;
  std::map<int, std::shared_ptr<AVFrame>> surfaces;

  bool is_deep() const { return made.bitDepthMinus8 > 0; }
  bool is_444() const { return made.ChromaFormat == cudaVideoChromaFormat_444; }
  std::size_t rows() const { return (made.ulTargetHeight + 1) / 2 * 2; }
  std::size_t output_bytes() const { return pitch * (is_444() ? 3 * rows() : rows() * 3 / 2); }
};

std::vector<Picture>& known_pictures() {
  static auto& pictures = *new std::vector<Picture>;
  return pictures;
}

// NV12, P016 or three full planes, with deep samples in the high bits.
void write_surface(const Decoder& decoder, const AVFrame& frame, std::byte* to) {
  const AVPixFmtDescriptor& layout = *av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format));
  const std::size_t bytes = decoder.is_deep() ? 2 : 1;
  for (int c = 0; c < 3; ++c) {
    const int shift = c == 0 || decoder.is_444() ? 0 : 1;
    const std::size_t step = shift == 0 ? bytes : 2 * bytes;
    std::byte* plane =
        to + decoder.pitch * decoder.rows() * (shift == 0 ? c : 1) + (shift == 1 && c == 2 ? bytes : 0);
    const int height = AV_CEIL_RSHIFT(std::min<int>(frame.height, decoder.made.ulTargetHeight), shift);
    const int width = AV_CEIL_RSHIFT(std::min<int>(frame.width, decoder.made.ulTargetWidth), shift);
    for (std::ptrdiff_t y = 0; y < height; ++y) {
      for (std::ptrdiff_t x = 0; x < width; ++x) {
        std::uint16_t sample = 0;
        std::memcpy(&sample, frame.data[c] + y * frame.linesize[c] + x * bytes, bytes);
        if (decoder.is_deep()) sample <<= 16 - layout.comp[0].depth;
        std::memcpy(plane + y * decoder.pitch + x * step, &sample, bytes);
      }
    }
  }
}

std::string_view telling_bytes(const Decoder& decoder, const CUVIDPICPARAMS& picture) {
  const std::string_view all(reinterpret_cast<const char*>(picture.pBitstreamData),
                             picture.nBitstreamDataLen);
  const cudaVideoCodec codec = decoder.made.CodecType;
  if (codec != cudaVideoCodec_H264 && codec != cudaVideoCodec_HEVC) return all;
  return all.substr(picture.pSliceDataOffsets[picture.nNumSlices - 1] +
                    3);  // The last slice, after its start code.
}

CUresult result(int code) { return static_cast<CUresult>(code); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void double_learn_video(const char* path) {
  AVFormatContext* file = nullptr;
  if (avformat_open_input(&file, path, nullptr, nullptr) < 0) return;
  avformat_find_stream_info(file, nullptr);
  const AVCodec* codec = nullptr;
  const int stream = av_find_best_stream(file, AVMEDIA_TYPE_VIDEO, -1, -1, &codec, 0);
  std::vector<Picture> pictures;
  if (stream >= 0) {
    AVCodecContext* context = avcodec_alloc_context3(codec);
    avcodec_parameters_to_context(context, file->streams[stream]->codecpar);
    context->apply_cropping = 0;
    context->thread_count = 1;
    avcodec_open2(context, codec, nullptr);
    AVPacket* packet = av_packet_alloc();
    for (bool more = true; more; av_packet_unref(packet)) {
      more = av_read_frame(file, packet) >= 0;
      if (more && packet->stream_index != stream) continue;
      packet->pts = std::ssize(pictures);
      packet->flags &= ~AV_PKT_FLAG_DISCARD;
      if (more) pictures.push_back({{packet->data, packet->data + packet->size}, nullptr});
      avcodec_send_packet(context, more ? packet : nullptr);
      for (;;) {
        const std::shared_ptr<AVFrame> frame(av_frame_alloc(), [](AVFrame* gone) { av_frame_free(&gone); });
        if (avcodec_receive_frame(context, frame.get()) < 0) break;
        if (frame->pts >= 0 && frame->pts < std::ssize(pictures)) pictures[frame->pts].frame = frame;
      }
    }
    av_packet_free(&packet);
    avcodec_free_context(&context);
  }
  avformat_close_input(&file);
  const Lock lock(machine().mutex);
  known_pictures().insert(known_pictures().begin(), pictures.begin(), pictures.end());
}

// As NVIDIA lists them for Hopper.
CUresult cuvidGetDecoderCaps(CUVIDDECODECAPS* caps) {
  const Lock lock(machine().mutex);
  const bool is_420 = caps->eChromaFormat == cudaVideoChromaFormat_420;
  const bool is_plain = is_420 && caps->nBitDepthMinus8 == 0;
  const auto allow = [&](bool supported, int width, int height) {
    caps->bIsSupported = supported ? 1 : 0;
    caps->nMinWidth = width;
    caps->nMinHeight = height;
    caps->nMaxWidth = caps->nMaxHeight = 4096;
    caps->nMaxMBCount = 65536;
  };
  if (caps->eCodecType == cudaVideoCodec_H264 || caps->eCodecType == cudaVideoCodec_VP8)
    allow(is_plain, 48, 16);
  if (caps->eCodecType == cudaVideoCodec_HEVC)
    allow(is_420 || caps->eChromaFormat == cudaVideoChromaFormat_444, 144, 144);
  if (caps->eCodecType == cudaVideoCodec_VP9 || caps->eCodecType == cudaVideoCodec_AV1)
    allow(is_420, 128, 128);
  return result(need_context(__func__));
}

CUresult cuvidCreateDecoder(CUvideodecoder* handle, CUVIDDECODECREATEINFO* wish) {
  const Lock lock(machine().mutex);
  if (wish->ulNumDecodeSurfaces > 32) return result(kInvalidValue);
  auto* decoder = new Decoder{*wish};
  decoder->pitch = (wish->ulTargetWidth * (decoder->is_deep() ? 2 : 1) + 511) / 512 * 512;
  ++machine().counts["decoders_made"];
  return *handle = decoder, result(need_context(__func__));
}

CUresult cuvidDestroyDecoder(CUvideodecoder handle) {
  const Lock lock(machine().mutex);
  const std::unique_ptr<Decoder> decoder(static_cast<Decoder*>(handle));
  machine().synchronise_device();
  for (const auto& [output, mapped] : decoder->is_mapped) machine().free(output);
  return result(need_context(__func__));
}

CUresult cuvidDecodePicture(CUvideodecoder handle, CUVIDPICPARAMS* picture) {
  const Lock lock(machine().mutex);
  Decoder& decoder = *static_cast<Decoder*>(handle);
  if (picture->CurrPicIdx < 0 || picture->CurrPicIdx >= static_cast<int>(decoder.made.ulNumDecodeSurfaces))
    return result(machine().complain("a surface that the decoder lacks"));
  if (decoder.made.CodecType == cudaVideoCodec_H264 &&
      (16U * picture->PicWidthInMbs != decoder.made.ulWidth ||
       16U * picture->FrameHeightInMbs != decoder.made.ulHeight))
    return result(machine().complain("a picture of another size than its decoder's"));
  const std::string_view bytes = telling_bytes(decoder, *picture);
  const auto known = std::ranges::find_if(known_pictures(), [&](const Picture& one) {
    return one.packet.size() >= bytes.size() && one.packet.find(bytes) != std::string::npos;
  });
  if (known == known_pictures().end()) return result(kNotSupported);
  decoder.surfaces[picture->CurrPicIdx] = known->frame;
  return result(need_context(__func__));
}

CUresult cuvidMapVideoFrame64(CUvideodecoder handle, int surface, Address* address, unsigned* pitch,
                              CUVIDPROCPARAMS* processing) {
  const Lock lock(machine().mutex);
  Decoder& decoder = *static_cast<Decoder*>(handle);
  const auto unmapped =
      std::ranges::find(decoder.is_mapped, false, [](const auto& entry) { return entry.second; });
  if (unmapped == decoder.is_mapped.end() && decoder.is_mapped.size() == decoder.made.ulNumOutputSurfaces)
    return result(machine().complain("more surfaces are mapped than the decoder has"));
  *address = unmapped != decoder.is_mapped.end()
                 ? unmapped->first
                 : machine().allocate(decoder.output_bytes(), Region::Life::kLive);
  decoder.is_mapped[*address] = true;
  const auto put_out = [&decoder, output = *address, frame = decoder.surfaces[surface]] {
    std::byte* to = machine().touch(output, decoder.output_bytes(), "the decoder");
    std::memset(to, 0xee, decoder.output_bytes());
    if (frame) write_surface(decoder, *frame, to);
  };
  machine().push(processing->output_stream, {.run = put_out, .decodes = true});
  *pitch = static_cast<unsigned>(decoder.pitch);
  return result(need_context(__func__));
}

CUresult cuvidUnmapVideoFrame64(CUvideodecoder handle, Address output) {
  const Lock lock(machine().mutex);
  static_cast<Decoder*>(handle)->is_mapped.at(output) = false;
  return result(need_context(__func__));
}
}
// NOLINTEND(readability-identifier-naming)
