// From the text in a cell to the place of its media.
#pragma once

#include <string>
#include <string_view>

namespace stoker {

/// An absolute path or a URL, so that a dataset outlives a change of working directory.
std::string absolute_root(const std::string& root);

/// `cell` resolved against `root`.
std::string locate_media(const std::string& root, std::string_view cell);

}  // namespace stoker
