// Making one steady clock of the timestamps that files really have.
#pragma once

#include <cstdint>
#include <span>

#include "media/video_index.h"

namespace stoker {

constexpr std::int64_t kNoTime = INT64_MIN;

/// Timestamps beyond this are damage, and would overflow sums.
constexpr std::int64_t sane_time(std::int64_t ticks) {
  return ticks > -(std::int64_t{1} << 60) && ticks < std::int64_t{1} << 60 ? ticks : kNoTime;
}

struct Clock {
  /// The container's idea of a frame's length, for when the timestamps give none.
  std::int64_t nominal_step = 1;
  /// A longer step is a new clock, not a pause.
  std::int64_t max_step = std::int64_t{1} << 38;
};

/// The median step between frames.
std::int64_t typical_step(std::span<const Frame> frames, const Clock& clock);

/// How many frames have no time, or an earlier one than the frame before.
std::int64_t count_flaws(std::span<const Frame> frames);

/// Starts the frames' times at zero, fills in the missing ones, bridges jumps of the clock, and sets the end.
/// `last_duration` is the container's for the last frame, or 0.
void settle_times(VideoIndex& index, const Clock& clock, std::int64_t last_duration);

}  // namespace stoker
