// What a file's name says it holds. Only for finding media: decoders go by content.
#pragma once

#include <string_view>

namespace stoker {

enum class MediaKind { kNone, kVideo, kGif, kImage, kAudio, kTensor };

/// What follows the last dot of the last part of `path`, or nothing.
std::string_view extension_of(std::string_view path);

MediaKind media_kind_of(std::string_view path);

inline bool names_media(std::string_view path) { return media_kind_of(path) != MediaKind::kNone; }

}  // namespace stoker
