// Telling URLs from paths.
#pragma once

#include <string>
#include <string_view>

namespace stoker {

/// True for "scheme://...". A colon alone, as in "take:1.mp4" or "C:\clips", makes no URL.
bool is_url(std::string_view location);

/// The path that a path or a file:// URL names. Throws std::invalid_argument for any other URL.
std::string local_path(std::string_view location);

}  // namespace stoker
