// Which frames a clip takes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/random.h"
#include "sample/footage.h"
#include "stoker/fields.h"

namespace stoker {

/// The part of some footage that clips are taken from.
struct FrameWindow {
  /// The frames that begin from `start` on and before `end`; or, if there are none, the one shown at `start`.
  /// Throws DataError if the footage is over by then. A still image is there at any time.
  FrameWindow(const Footage& footage, std::optional<double> start, std::optional<double> end);

  double start = 0;
  /// No later than the footage's own.
  double end = 0;
  std::optional<double> asked_end;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

struct ChosenFrame {
  std::int64_t frame = kNoFrame;  ///< kNoFrame stands for zeros.
  bool padded = false;
};

/// The seconds that a clip stands for, from its window's start.
struct Span {
  double start = 0;
  double duration = 0;
};

struct ChosenClip {
  std::vector<ChosenFrame> frames;
  Span span;
};

std::vector<ChosenClip> choose_clips(const Frames& frames, const Footage& footage, const FrameWindow& window,
                                     Key key);

/// How many frames each clip has, or 0 if that depends on the video.
std::int64_t fixed_frame_count(const Frames& frames);
/// How many clips are asked for, if they get an axis.
std::optional<int> clip_count(const Frames& frames);
Pad pad_of(const Frames& frames);

}  // namespace stoker
