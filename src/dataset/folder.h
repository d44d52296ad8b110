#pragma once

#include <string>

#include "stoker/dataset.h"

namespace stoker {

/// A row for each media file below `folder`, or the rows of its metadata files. Opens no media file.
NamedColumns read_folder(const std::string& folder, const OpenOptions& options);

}  // namespace stoker
