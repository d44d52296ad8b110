#include "sample/clip.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "stoker/interrupt.h"
#include "transform/clip_writer.h"

namespace stoker {

Shape ClipPlan::shape() const { return clip_shape(std::ssize(frames), geometry.size(), output.layout); }

std::size_t ClipPlan::size_bytes() const { return Array{output.dtype, shape()}.size_bytes(); }

std::vector<std::int64_t> ClipPlan::distinct_frames() const {
  std::vector<std::int64_t> distinct;
  for (const ChosenFrame& chosen : frames) {
    if (chosen.frame != kNoFrame) distinct.push_back(chosen.frame);
  }
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  return distinct;
}

ClipPlan plan_clip(const Video& video, std::shared_ptr<const VideoIndex> index, Key key,
                   const std::string& name) {
  auto frames = choose_frames(video.frames, *index, key.with("frames"), name);
  Geometry geometry = draw_geometry(index->upright_size(), video.ops, key.with("ops"), name);
  return {std::move(index), std::move(frames), std::move(geometry), video.output};
}

Shape fixed_clip_shape(const Video& video) {
  Size size;
  for (const Op& op : video.ops) {
    if (const auto* resize = std::get_if<Resize>(&op)) size = resize->size.value_or(Size{});
    if (const auto* crop = std::get_if<Crop>(&op)) size = crop->size;
    if (const auto* crop = std::get_if<RandomResizedCrop>(&op)) size = crop->size;
  }
  return clip_shape(fixed_frame_count(video.frames), size, video.output.layout);
}

void read_clips(FrameReader& reader, std::span<const ClipTarget> targets) {
  struct Use {
    std::int64_t frame;
    std::size_t writer;
    std::int64_t position;
  };
  std::vector<ClipWriter> writers;
  std::vector<Use> uses;
  writers.reserve(targets.size());
  for (const auto& [plan, memory] : targets) {
    writers.emplace_back(plan->index->orientation, plan->geometry, plan->output, std::ssize(plan->frames),
                         memory);
    for (std::int64_t position = 0; position < std::ssize(plan->frames); ++position) {
      const std::int64_t frame = plan->frames[position].frame;
      if (frame == kNoFrame) writers.back().write_zeros(position);
      if (frame != kNoFrame) uses.push_back({frame, writers.size() - 1, position});
    }
  }
  const auto by_frame = [](const Use& a, const Use& b) { return a.frame < b.frame; };
  std::sort(uses.begin(), uses.end(), by_frame);
  std::vector<std::int64_t> frames;
  for (const Use& use : uses) {
    if (frames.empty() || frames.back() != use.frame) frames.push_back(use.frame);
  }
  reader.read(frames, [&](std::int64_t frame, const Picture& picture) {
    const auto [first, last] = std::equal_range(uses.begin(), uses.end(), Use{frame}, by_frame);
    for (auto use = first; use != last; ++use) {
      poll_interrupt();
      writers[use->writer].write(use->position, picture);
    }
  });
}

}  // namespace stoker
