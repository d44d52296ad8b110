// Still images, told by their content.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "media/picture.h"
#include "stoker/storage.h"

namespace stoker {

struct ImageHeader {
  Size stored_size;
  Orientation orientation;
  int bit_depth = 8;
  std::string codec;
  std::string pixel_format;
  /// The file's bytes, if the probe has read them all and may keep them. Decoding from these saves a second
  /// fetch.
  std::shared_ptr<ByteSource> content;
};

/// Nothing if the content is no still image, as for a video or an animation. That costs one small read,
/// or the first frame of a video in an image's format.
/// Throws DataError for an image whose header is damaged.
std::optional<ImageHeader> probe_image(const std::shared_ptr<ByteSource>& source);

/// Says which part of a picture of this format will be read.
using NeededRegion = std::function<Region(const PictureFormat& format)>;

/// Delivers the picture at its whole stored size, though only the needed region may hold pixels. Those do not
/// depend on the region. The picture lasts until `deliver` returns. Throws DataError for a damaged image.
void decode_image(const std::shared_ptr<ByteSource>& source, const NeededRegion& needed,
                  const std::function<void(const Picture&)>& deliver);

}  // namespace stoker
