#include "media/timeline.h"

#include <algorithm>
#include <vector>

namespace stoker {

std::int64_t typical_step(std::span<const Frame> frames, const Clock& clock) {
  std::vector<std::int64_t> steps;
  for (std::size_t i = 1; i < frames.size(); ++i) {
    if (frames[i - 1].ticks == kNoTime || frames[i].ticks == kNoTime) continue;
    const std::int64_t step = frames[i].ticks - frames[i - 1].ticks;
    if (step > 0 && step <= clock.max_step) steps.push_back(step);
  }
  if (steps.empty()) return clock.nominal_step;
  const auto middle = steps.begin() + static_cast<std::ptrdiff_t>((steps.size() - 1) / 2);
  std::nth_element(steps.begin(), middle, steps.end());
  return *middle;
}

std::int64_t count_flaws(std::span<const Frame> frames) {
  std::int64_t flaws = 0;
  std::int64_t previous = kNoTime;
  for (const Frame& frame : frames) {
    if (frame.ticks == kNoTime || frame.ticks < previous) ++flaws;
    if (frame.ticks != kNoTime) previous = frame.ticks;
  }
  return flaws;
}

void settle_times(VideoIndex& index, const Clock& clock, std::int64_t last_duration) {
  const std::int64_t step = typical_step(index.frames, clock);
  std::int64_t offset = kNoTime;  // From the file's clock to ours.
  std::int64_t previous = -step;
  for (Frame& frame : index.frames) {
    std::int64_t ticks = previous + step;
    if (frame.ticks != kNoTime) {
      const std::int64_t moved = offset == kNoTime ? -1 : frame.ticks + offset - previous;
      if (moved >= 0 && moved <= clock.max_step) ticks = previous + moved;
      if (offset == kNoTime) index.origin_ticks = frame.ticks - ticks;
      offset = ticks - frame.ticks;
    }
    frame.ticks = previous = ticks;
  }
  // Containers often give the last frame one tick, or half a frame for a field.
  const bool believable = 3 * last_duration >= 2 * step || (index.frames.size() == 1 && last_duration > 0);
  index.end_ticks = previous + (believable && last_duration <= clock.max_step ? last_duration : step);
}

}  // namespace stoker
