#include "media/frame_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "media/packet_reader.h"
#include "stoker/errors.h"

namespace stoker {

std::vector<Run> plan_runs(const VideoIndex& index, std::span<const std::int64_t> frames) {
  std::vector<Run> runs;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const int packet = index.frames[frames[i]].packet;
    const int start = index.start_for(packet);
    if (runs.empty() || start > runs.back().last_packet + 1) {
      runs.push_back({start, packet, frames.subspan(i, 1)});
    } else {
      Run& run = runs.back();
      run = {std::min(run.first_packet, start),
             std::max(run.last_packet, packet),
             {run.frames.data(), run.frames.size() + 1}};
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
                                                 std::shared_ptr<const VideoIndex> index) {
  const auto make = index->trust == Trust::kContainer ? make_trusting_reader : make_verifying_reader;
  return make(std::move(source), std::move(index));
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
