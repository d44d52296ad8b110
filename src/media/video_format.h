// What a video's pictures are like: their codec, size, orientation and colour.
#pragma once

#include <string>

#include "media/decoder.h"
#include "media/video_index.h"

namespace stoker {

/// Records what the container says of them. Throws DataError past the limits.
void describe_stream(const AVStream& stream, VideoIndex& index, const std::string& name);

/// Records the size, format and orientation of the video's first picture. Throws DataError past the limits.
void describe_first_picture(const DecodedPicture& picture, VideoIndex& index, const std::string& name);

}  // namespace stoker
