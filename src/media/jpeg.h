// JPEG: its markers, read here, and its pixels, from libjpeg-turbo.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "media/image.h"
#include "media/image_file.h"

namespace stoker {

/// What a walk over the markers tells.
struct JpegOutline {
  ImageHeader header;
  /// Lossless, JPEG-LS or deeper than 8 bits: FFmpeg's job.
  bool exotic = false;
  /// Of the image, without what follows it in the file.
  std::size_t bytes = 0;
  bool has_end_marker = false;
  /// The markers give no reason to expect damage.
  bool tidy = true;
  /// The data has a long run of zeros, which is either a flat area or a piece that was never written.
  bool has_zero_run = false;
};

/// Nothing for a Motion JPEG stream.
std::optional<JpegOutline> outline_jpeg(ImageFile& file);

void decode_jpeg(ImageFile& file, const JpegOutline& outline, const NeededRegion& needed,
                 const std::function<void(const Picture&)>& deliver);

}  // namespace stoker
