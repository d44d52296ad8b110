// Which frames a clip takes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/random.h"
#include "media/video_index.h"
#include "stoker/fields.h"

namespace stoker {

struct ChosenFrame {
  std::int64_t frame = kNoFrame;  ///< kNoFrame stands for zeros.
  bool padded = false;
};

/// `name` is the file's, for the DataError that Pad::kError gives.
std::vector<ChosenFrame> choose_frames(const Frames& frames, const VideoIndex& index, Key key,
                                       const std::string& name);

/// How many frames are chosen from any video, or 0 if that depends on the video.
std::int64_t fixed_frame_count(const Frames& frames);

}  // namespace stoker
