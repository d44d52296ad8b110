// The image formats that FFmpeg decodes: telling them apart, and reading what surrounds their pixels.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "media/ffmpeg.h"
#include "media/image.h"
#include "media/image_file.h"

namespace stoker {

struct ImageOutline {
  /// What messages call the format.
  const char* format = "";
  AVCodecID codec = AV_CODEC_ID_NONE;
  /// Without a pixel format if only decoding tells the size.
  ImageHeader header;

  struct Piece {
    std::size_t offset = 0;
    std::size_t size = 0;
  };
  /// The decoder is given `start`, these parts of the file and `ending`. What it is spared cannot trouble it.
  std::vector<Piece> pieces;
  std::string start;
  std::string ending;

  /// Where the container knows better than the coded picture.
  std::optional<AVColorSpace> matrix;
  std::optional<AVColorRange> range;
};

/// Nothing for an animation, a stream of pictures or a format that is not known.
std::optional<ImageOutline> outline_image(ImageFile& file);

/// For a file that starts with an ftyp box. Nothing for a video or a sequence of images.
std::optional<ImageOutline> outline_avif(ImageFile& file);

}  // namespace stoker
