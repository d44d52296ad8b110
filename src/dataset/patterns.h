// One location that stands for many files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

/// Whether it has braces, or wildcards where folders can be listed.
bool is_pattern(std::string_view location);

/// `{000..099}` and `{a,b}` stand for each in turn, whether it exists or not. `*`, `?`, `[a-z]` and `**`
/// stand for the files that match, in sorted order, without hidden ones. Throws DataError if only some of the
/// choices before the first wildcard have matches.
std::vector<std::string> expand_pattern(const std::string& pattern, const Storage& storage);

/// The folder above the first part that varies.
std::string pattern_folder(std::string_view pattern);

}  // namespace stoker
