// What a file's name says it holds. Only for finding media: decoders go by content.
#pragma once

#include <string_view>

namespace stoker {

enum class MediaKind { kNone, kVideo, kGif, kImage, kAudio, kTensor };

/// What follows the last dot of the last part of `path`, or nothing.
std::string_view extension_of(std::string_view path);

MediaKind media_kind_of(std::string_view path);

inline bool names_media(std::string_view path) { return media_kind_of(path) != MediaKind::kNone; }

/// "tar", "parquet" or "arrow" for a file that holds many rows; otherwise nothing.
std::string_view shard_format_of(std::string_view path);

/// Whether a file or folder is one that operating systems and file servers leave behind.
bool is_hidden(std::string_view name);

/// Like "train" or "val".
bool names_split(std::string_view name);

}  // namespace stoker
