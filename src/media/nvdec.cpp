#include "media/nvdec.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/meter.h"
#include "base/threads.h"
#include "media/decoder.h"
#include "media/h264_sequence.h"
#include "media/picture_adapter.h"
#include "stoker/errors.h"

// FFmpeg's header takes these two from CUDA's, unless it is told that they are there.
#define CUDA_VERSION 11020
using CUcontext = stoker::cuda::Context;
using CUstream = stoker::cuda::Stream;
extern "C" {
#include <libavutil/hwcontext.h>
#include <libavutil/hwcontext_cuda.h>
}

namespace stoker {
namespace {

// The largest cards have seven engines, and each decoder holds a dozen surfaces or more.
constexpr std::size_t kMaxLanes = 8;

// NVDEC's pictures are bit for bit those of the CPU where the standard leaves no choice. It does for the
// rest.
constexpr std::array kExactCodecs{AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_AV1, AV_CODEC_ID_VP9,
                                  AV_CODEC_ID_VP8};

// Whether `used`, given the other's header, keeps its surfaces and has enough of them.
bool can_adopt(const Decoder& used, const CodecSetup& setup) {
  if (used.setup().codec_id != AV_CODEC_ID_H264 || setup.codec_id != AV_CODEC_ID_H264) return false;
  const std::optional<H264Sequence> first = read_h264_sequence(used.first_header());
  const std::optional<H264Sequence> next = read_h264_sequence(setup.extradata);
  return first && next && first->surfaces == next->surfaces &&
         next->references <= first->references + kSpareSurfaces / 2;
}

bool can_serve(const Decoder& used, const CodecSetup& setup) {
  return used.setup() == setup || can_adopt(used, setup);
}

std::shared_ptr<AVBufferRef> describe_to_ffmpeg(Stream& stream) {
  const LogCapture log;
  // Not by av_hwdevice_ctx_create(), which refuses a primary context that PyTorch has started.
  std::shared_ptr<AVBufferRef> device(av_hwdevice_ctx_alloc(AV_HWDEVICE_TYPE_CUDA),
                                      ReleaseByAddress<av_buffer_unref>{});
  if (!device) {
    throw DeviceError(
        "decoder='nvdec' needs an FFmpeg that was built with NVDEC, and this one was not; Stoker's wheel has "
        "one");
  }
  auto& context =
      *static_cast<AVCUDADeviceContext*>(reinterpret_cast<AVHWDeviceContext*>(device->data)->hwctx);
  context.cuda_ctx = stream.gpu().context();
  context.stream = stream.handle();
  if (const int status = av_hwdevice_ctx_init(device.get()); status < 0)
    throw DeviceError(
        fmt::format("FFmpeg cannot use NVIDIA's driver, which may be too old: {}", log.cause_of(status)));
  return device;
}

}  // namespace

std::optional<std::string> objection_to_nvdec(const VideoIndex& index) {
  const auto codec = static_cast<AVCodecID>(index.codec.codec_id);
  if (std::ranges::find(kExactCodecs, codec) == kExactCodecs.end())
    return fmt::format("its codec is {}", avcodec_get_name(codec));
  if (index.trust != Trust::kContainer) return "its frames can only be told apart by their checksums";
  // FFmpeg would ask the card for these too, but older versions then mistake the surfaces' layout.
  const AVPixFmtDescriptor* layout = av_pix_fmt_desc_get(static_cast<AVPixelFormat>(index.pixel_format));
  if (layout == nullptr || layout->nb_components != 3 || (layout->flags & AV_PIX_FMT_FLAG_RGB) != 0)
    return fmt::format("its pixel format is {}", layout != nullptr ? layout->name : "unknown");
  // FFmpeg tells the card that these are plain 4:2:0.
  if (codec == AV_CODEC_ID_H264 && has_exotic_h264_sequence(index.codec.extradata)) return kExoticH264;
  // The rest would also be found out later, but at the cost of making and freeing a decoder for each clip.
  if (index.codec.field_order > AV_FIELD_PROGRESSIVE) return "it is interlaced";
  const int height = index.stored_size.height + index.trim[0] + index.trim[1];
  const int width = index.stored_size.width + index.trim[2] + index.trim[3];
  if (layout->log2_chroma_w > 0 && (height % 2 == 1 || width % 2 == 1)) return "its height or width is odd";
  return std::nullopt;
}

Picture view_of_surface(const AVFrame& frame, const VideoIndex& index, const std::string& name) {
  if (frame.format != AV_PIX_FMT_CUDA) throw DataError(name, "FFmpeg decoded it without the card");
  const AVPixFmtDescriptor& source = *av_pix_fmt_desc_get(static_cast<AVPixelFormat>(index.pixel_format));
  const AVPixFmtDescriptor& surface =
      *av_pix_fmt_desc_get(reinterpret_cast<const AVHWFramesContext*>(frame.hw_frames_ctx->data)->sw_format);
  // Some versions of FFmpeg call any deep surface 16 bits.
  const int depth = source.comp[0].depth;
  const bool same_depth = surface.comp[0].depth == depth || (depth > 8 && surface.comp[0].depth == 16);
  if (!same_depth || surface.log2_chroma_h != source.log2_chroma_h ||
      surface.log2_chroma_w != source.log2_chroma_w)
    throw DataError(name, fmt::format("the card gives {} for its {}", surface.name, source.name));
  if (is_interlaced(frame)) throw DataError(name, "it is interlaced");
  if (av_frame_get_side_data(&frame, AV_FRAME_DATA_FILM_GRAIN_PARAMS) != nullptr)
    throw DataError(name, "it asks for film grain, which only the CPU adds");

  // Of a surface, FFmpeg crops only the bottom and the right.
  const int top = static_cast<int>(frame.crop_top) + index.trim[0];
  const int left = static_cast<int>(frame.crop_left) + index.trim[2];
  const Size size{frame.height - top - index.trim[1], frame.width - left - index.trim[3]};
  if (size != index.stored_size) throw DataError(name, "its pictures do not all have the size of its first");
  Picture picture{{size, surface.log2_chroma_h, surface.log2_chroma_w, yuv_colour_of(frame, depth)}};
  for (int c = 0; c < 3; ++c) {
    const AVComponentDescriptor& part = surface.comp[c];
    const std::ptrdiff_t stride = frame.linesize[part.plane];
    const int y = c == 0 ? top : top >> surface.log2_chroma_h;
    const int x = c == 0 ? left : left >> surface.log2_chroma_w;
    picture.planes[c] = {frame.data[part.plane] + y * stride + x * part.step + part.offset, stride,
                         part.step};
  }
  return picture;
}

NvdecLane::NvdecLane(Gpu& gpu) : stream_(gpu), device_(describe_to_ffmpeg(stream_)) {}

NvdecLane::~NvdecLane() {
  const LogCapture quiet;
  idle_.clear();
}

bool NvdecLane::has_decoder_for(const CodecSetup& setup) const {
  return std::ranges::any_of(idle_, [&](const auto& used) { return can_serve(*used, setup); });
}

std::unique_ptr<Decoder> NvdecLane::borrow(const CodecSetup& setup, const std::string& name) {
  const auto fit = std::ranges::find_if(idle_, [&](const auto& used) { return can_serve(*used, setup); });
  if (fit == idle_.end()) return std::make_unique<Decoder>(setup, name, device_.get());
  std::unique_ptr<Decoder> decoder = std::move(*fit);
  idle_.erase(fit);
  if (decoder->setup() != setup) {
    const std::optional<H264Sequence> sequence = read_h264_sequence(setup.extradata);
    decoder->adopt(setup, /*names_matrix=*/sequence && sequence->surfaces.colour_matrix);
  }
  return decoder;
}

void NvdecLane::give_back(std::unique_ptr<Decoder> decoder) { keep_idle(std::move(decoder), idle_); }

std::shared_ptr<Nvdec> Nvdec::create(Gpu& gpu) {
  // FFmpeg loads it for each decoder, and this keeps it loaded in between.
  if (::dlopen("libnvcuvid.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    throw DeviceError(
        fmt::format("decoder='nvdec' needs the driver's video library ({}). In a container, add 'video' to "
                    "NVIDIA_DRIVER_CAPABILITIES",
                    ::dlerror()));
  }
  std::shared_ptr<Nvdec> nvdec(new Nvdec(gpu), [](Nvdec* gone) {
    if (!gone->gpu_.inherited()) delete gone;
  });
  nvdec->free_.reserve(kMaxLanes);  // So that a lease can end without throwing.
  nvdec->free_.push_back(std::make_unique<NvdecLane>(gpu));
  nvdec->lanes_ = 1;
  return nvdec;
}

std::shared_ptr<NvdecLane> Nvdec::lease(const CodecSetup& setup, double patience_seconds) {
  std::unique_lock lock(mutex_);
  const auto available = [&] { return !free_.empty() || lanes_ < kMaxLanes; };
  // A long queue that moves is no reason to give up.
  const double start = steady_seconds();
  wait_interruptibly(lane_freed_, lock, [&] {
    return available() || steady_seconds() > std::max(start, last_freed_at_) + patience_seconds;
  });
  if (!available()) return nullptr;

  auto lane = std::ranges::find_if(free_, [&](const auto& one) { return one->has_decoder_for(setup); });
  if (lane == free_.end()) {
    // A decoder must be made, and best where it pushes out no other.
    lane = std::ranges::min_element(free_, {}, &NvdecLane::idle_count);
    if (lanes_ < kMaxLanes && (lane == free_.end() || (*lane)->idle_count() > 0)) {
      lane = free_.insert(free_.end(), std::make_unique<NvdecLane>(gpu_));
      ++lanes_;
    }
  }
  NvdecLane* leased = lane->release();
  free_.erase(lane);
  lock.unlock();
  return {leased, [this](NvdecLane* back) {
            const std::lock_guard relock(mutex_);
            free_.emplace_back(back);
            last_freed_at_ = steady_seconds();
            lane_freed_.notify_one();
          }};
}

void Nvdec::note_fallback(std::string reason) {
  const std::lock_guard lock(mutex_);
  latest_fallback_ = std::move(reason);
}

std::string Nvdec::latest_fallback() const {
  const std::lock_guard lock(mutex_);
  return latest_fallback_;
}

}  // namespace stoker
