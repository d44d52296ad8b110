// An index as bytes, for the cache. Not a stored format: a cache that does not parse is rebuilt.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "media/audio_index.h"
#include "media/video_index.h"

namespace stoker {

/// `key` names all that the index depends on. It is stored too, so that a wrong file is never believed.
std::string encode_index(const VideoIndex& index, std::string_view key);
std::string encode_index(const AudioIndex& index, std::string_view key);

/// Nothing unless the bytes are whole, were made for `key`, and describe an index that is safe to use.
template <typename Index = VideoIndex>
std::optional<Index> decode_index(std::string_view bytes, std::string_view key);

}  // namespace stoker
