#include "media/frame_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "media/image.h"
#include "media/packet_reader.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

std::map<int, std::vector<std::int64_t>> by_stream(const VideoIndex& index,
                                                   std::span<const std::int64_t> frames) {
  std::map<int, std::vector<std::int64_t>> streams;
  for (const std::int64_t frame : frames) streams[static_cast<int>(frame % index.streams)].push_back(frame);
  return streams;
}

// Gives each stream a reader of its own, so that someone who reads frame by frame goes on in all of them.
class StreamsReader final : public FrameReader {
 public:
  StreamsReader(std::shared_ptr<ByteSource> source, std::shared_ptr<const VideoIndex> index, NvdecLane* lane)
      : source_(std::move(source)), index_(std::move(index)), lane_(lane) {}

  void read(std::span<const std::int64_t> frames, const Deliver& deliver) override {
    const std::optional<bool> sequel = std::exchange(sequel_, std::nullopt);
    for (const auto& [stream, own] : by_stream(*index_, frames)) {
      std::unique_ptr<FrameReader>& reader = readers_[stream];
      if (!reader) reader = make_trusting_reader(source_, index_, lane_);
      if (sequel) reader->expect_sequel(*sequel);
      reader->read(own, deliver);
    }
  }

  void expect_sequel(bool follows) override { sequel_ = follows; }

 private:
  std::shared_ptr<ByteSource> source_;
  std::shared_ptr<const VideoIndex> index_;
  NvdecLane* lane_;
  std::map<int, std::unique_ptr<FrameReader>> readers_;
  std::optional<bool> sequel_;
};

// libjpeg-turbo takes a quarter less time than FFmpeg's decoder, and gives the same pixels in any version.
class JpegReader final : public FrameReader {
 public:
  JpegReader(std::shared_ptr<ByteSource> source, std::shared_ptr<const VideoIndex> index)
      : source_(std::move(source)),
        index_(std::move(index)),
        packets_(make_packet_reader(source_, *index_)) {}

  void read(std::span<const std::int64_t> frames, const Deliver& deliver) override {
    for (const Run& run : plan_runs(*index_, frames)) {
      for (const std::int64_t frame : run.frames) {
        const ByteView jpeg = packets_->read(index_->frames[frame].packet, run.last_packet).bytes;
        decode_image(
            memory_source(std::as_bytes(jpeg), nullptr, source_->name()),
            [](const PictureFormat& format) {
              return Region{0, 0, format.size.height, format.size.width};
            },
            [&](const Picture& picture) { deliver(frame, picture); });
      }
    }
  }

 private:
  std::shared_ptr<ByteSource> source_;
  std::shared_ptr<const VideoIndex> index_;
  std::unique_ptr<PacketReader> packets_;
};

}  // namespace

std::vector<Run> plan_runs(const VideoIndex& index, std::span<const std::int64_t> frames) {
  std::vector<Run> runs;
  for (const auto& [stream, own] : by_stream(index, frames)) {
    for (const std::int64_t frame : own) {
      const int packet = index.frames[frame].packet;
      const int start = index.start_for(packet);
      if (frame == own.front() || start > runs.back().last_packet + 1) runs.push_back({start, packet});
      Run& run = runs.back();
      run.first_packet = std::min(run.first_packet, start);
      run.last_packet = std::max(run.last_packet, packet);
      run.frames.push_back(frame);
    }
  }
  return runs;
}

double decode_cost(const VideoIndex& index, std::span<const std::int64_t> frames) {
  // Entropy decoding goes by the bytes, and prediction and filtering by the pixels.
  constexpr double kPerByte = 0.06;
  constexpr double kPerPixel = 0.0008;
  const double per_picture = kPerPixel * index.stored_size.height * index.stored_size.width;
  double cost = 0;
  for (const Run& run : plan_runs(index, frames)) {
    for (int i = run.first_packet; i <= run.last_packet; ++i)
      cost += per_picture + kPerByte * index.packets[i].size;
  }
  return cost;
}

std::vector<ByteRange> byte_ranges(const VideoIndex& index, std::span<const std::int64_t> frames) {
  // A reader that goes by checksums shows its decoder the first key, and feeds it until the pictures come
  // out.
  const bool verifying = index.trust == Trust::kChecksums;
  const int beyond = verifying ? 2 * index.reorder_depth + 4 : 0;
  std::vector<ByteRange> ranges;
  if (verifying && !frames.empty()) add_packet_ranges(index, 0, 0, ranges);
  for (const Run& run : plan_runs(index, frames))
    add_packet_ranges(index, run.first_packet, run.last_packet + beyond, ranges);
  return ranges;
}

std::unique_ptr<FrameReader> FrameReader::create(std::shared_ptr<ByteSource> source,
                                                 std::shared_ptr<const VideoIndex> index, NvdecLane* lane) {
  if (index->codec.codec_tag == kPackedJpegTag && index->trust == Trust::kContainer)
    return std::make_unique<JpegReader>(std::move(source), std::move(index));
  if (index->streams > 1) return std::make_unique<StreamsReader>(std::move(source), std::move(index), lane);
  if (index->trust == Trust::kContainer)
    return make_trusting_reader(std::move(source), std::move(index), lane);
  return make_verifying_reader(std::move(source), std::move(index));
}

void fail_as_damaged(const ByteSource& source, const VideoIndex& index, std::int64_t frame, int packet,
                     const std::string& detail) {
  const std::int64_t offset = index.packets[packet].offset;
  throw DataError(source.name(), fmt::format("frame {} cannot be decoded: the video is damaged {}{}", frame,
                                             offset >= 0 ? fmt::format("near byte {}", offset)
                                                         : fmt::format("at packet {}", packet),
                                             detail.empty() ? "" : " (" + detail + ")"));
}

}  // namespace stoker
