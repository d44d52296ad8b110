#pragma once

#include "media/video_index.h"
#include "stoker/video_reader.h"

namespace stoker {

VideoInfo describe(const VideoIndex& index);

}  // namespace stoker
