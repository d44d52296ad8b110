// NVIDIA's hardware decoder, behind FFmpeg's own parsers, so that pictures come in the order and with the
// tags that they have on the CPU.
//
// Note: lanes. A lane is a stream and the decoders that put their pictures out on it. Kernels on the same
// stream read them, so a picture needs no wait before its memory is used for the next. Making or freeing a
// decoder can stop the whole device, so a lane keeps its last few, and an H.264 decoder serves any file whose
// surfaces are alike, whatever its crop, range or other parameters.
#pragma once

#include <array>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "device/gpu.h"
#include "media/video_index.h"

struct AVBufferRef;
struct AVFrame;

namespace stoker {

class Decoder;

/// Why NVDEC is not given this video, if it is not. The card may still refuse one that it is given.
std::optional<std::string> objection_to_nvdec(const VideoIndex& index);

/// A view of a picture that NVDEC has made. Throws DataError unless it is what the index expects.
Picture view_of_surface(const AVFrame& frame, const VideoIndex& index, const std::string& name);

/// For one thread at a time.
class NvdecLane {
 public:
  explicit NvdecLane(Gpu& gpu);
  ~NvdecLane();
  NvdecLane(const NvdecLane&) = delete;
  NvdecLane& operator=(const NvdecLane&) = delete;

  Stream& stream() { return stream_; }
  bool has_decoder_for(const CodecSetup& setup) const;
  std::size_t idle_count() const { return idle_.size(); }

  /// As borrow_decoder() and return_decoder().
  std::unique_ptr<Decoder> borrow(const CodecSetup& setup, const std::string& name);
  void give_back(std::unique_ptr<Decoder> decoder);

 private:
  Stream stream_;
  std::shared_ptr<AVBufferRef> device_;
  std::vector<std::unique_ptr<Decoder>> idle_;  // The one used last is first.
};

/// The lanes of one GPU. Any thread may use it.
class Nvdec {
 public:
  /// Throws DeviceError if the driver or FFmpeg lacks what it takes.
  static std::shared_ptr<Nvdec> create(Gpu& gpu);

  Gpu& gpu() const { return gpu_; }

  /// A lane until it is dropped, which must be before this is. Null if none comes free for anyone for so
  /// long, as when their threads are stuck on a store.
  std::shared_ptr<NvdecLane> lease(const CodecSetup& setup, double patience_seconds = 5);

  void note_fallback(std::string reason);
  std::string latest_fallback() const;

 private:
  explicit Nvdec(Gpu& gpu) : gpu_(gpu) {}

  Gpu& gpu_;
  mutable std::mutex mutex_;
  std::condition_variable lane_freed_;
  std::vector<std::unique_ptr<NvdecLane>> free_;
  std::size_t lanes_ = 0;
  double last_freed_at_ = 0;
  std::string latest_fallback_;
};

}  // namespace stoker
