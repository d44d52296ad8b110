// Decoding chosen frames of an indexed video, and as little else as possible.
//
// Note: seeking. A frame needs the packets from a clean start up to its own. Frames whose needs touch form a
// run. Within a run, a packet that nothing refers to is left out unless its picture is wanted. After the last
// needed packet the decoder is drained rather than fed, so nothing later is decoded or even read.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "media/picture.h"
#include "media/video_index.h"
#include "stoker/storage.h"

namespace stoker {

class NvdecLane;

/// The codec tag of a pack's JPEG frames, "JFIF". Each is a whole image file, unlike those of Motion JPEG.
constexpr std::uint32_t kPackedJpegTag = 0x4649464a;

/// Packets that are decoded in one go.
struct Run {
  int first_packet = 0;
  int last_packet = 0;
  std::vector<std::int64_t> frames;
};

/// `frames` ascend without repeats, here and below. The runs are in the order of their packets, and each lies
/// in one of the index's streams.
std::vector<Run> plan_runs(const VideoIndex& index, std::span<const std::int64_t> frames);

/// Roughly how many microseconds of one core the frames take to decode. Only ratios matter.
double decode_cost(const VideoIndex& index, std::span<const std::int64_t> frames);

/// What decoding the frames is likely to read of the file.
std::vector<ByteRange> byte_ranges(const VideoIndex& index, std::span<const std::int64_t> frames);

/// For one thread at a time. Reads that follow on from each other share the decoder's progress.
class FrameReader {
 public:
  /// The picture lasts until the call returns.
  using Deliver = std::function<void(std::int64_t frame, const Picture& picture)>;

  /// With a `lane`, for a video to which NVDEC has no objection, the pictures are on the GPU and only that
  /// lane's stream may read them.
  static std::unique_ptr<FrameReader> create(std::shared_ptr<ByteSource> source,
                                             std::shared_ptr<const VideoIndex> index,
                                             NvdecLane* lane = nullptr);
  virtual ~FrameReader() = default;

  /// Delivers each frame once, in any order. Throws DataError if one needs a damaged packet, and what was
  /// delivered before that must not be used. The reader stays usable after any exception.
  virtual void read(std::span<const std::int64_t> frames, const Deliver& deliver) = 0;
  /// Says whether another read will go on from where the next one ends, which otherwise has to be guessed.
  virtual void expect_sequel(bool /*follows*/) {}
};

/// Each thread keeps its last few decoders. This is for threads that are too many for that.
void free_idle_decoders();

std::unique_ptr<FrameReader> make_trusting_reader(std::shared_ptr<ByteSource> source,
                                                  std::shared_ptr<const VideoIndex> index, NvdecLane* lane);
std::unique_ptr<FrameReader> make_verifying_reader(std::shared_ptr<ByteSource> source,
                                                   std::shared_ptr<const VideoIndex> index);

[[noreturn]] void fail_as_damaged(const ByteSource& source, const VideoIndex& index, std::int64_t frame,
                                  int packet, const std::string& detail = "");

}  // namespace stoker
