// From the text in a cell to the place of its media.
#pragma once

#include <string>
#include <string_view>

namespace stoker {

/// A web address without its query, which is no part of a file's name. Any other location as it is.
std::string_view path_of(std::string_view location);

/// The folder that a file is in. A query stays behind, since a signature holds for one file.
std::string folder_of(std::string_view location);

/// A URL or an absolute path, so that a dataset outlives a change of working directory.
std::string absolute_root(const std::string& root);

/// Whether the cell is a path that needs a root.
bool is_relative(std::string_view cell);

/// `cell` resolved against `root`. If nothing is there and the cell may have been written on another system,
/// looks for the file under its other spellings. Throws DataError for a Windows path that it cannot place.
std::string locate_media(const std::string& root, std::string_view cell);

}  // namespace stoker
