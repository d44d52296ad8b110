// The stores of blobs that lie in memory.
#pragma once

#include <memory>
#include <string>

#include "stoker/dataset.h"

namespace stoker {

/// Each cell of a text column as a blob of those bytes.
std::shared_ptr<const Blobs> blobs_in_memory(Column cells);

/// Each cell of a text column as the path of a blob, so that one column can hold both paths and bytes.
std::shared_ptr<const Blobs> blobs_at_paths(Column paths);

std::string read_whole(const ByteSource& source);

}  // namespace stoker
