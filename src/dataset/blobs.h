// What the stores of blobs share, and those that lie in memory.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset.h"
#include "stoker/errors.h"

namespace stoker {

/// From opening a stored cell that its row does not have.
class MissingCell : public DataError {
 public:
  using DataError::DataError;
};

/// Of a file's own name, which tells shards apart wherever they are moved to.
std::uint64_t name_digest(std::string_view location, std::uint64_t seed);

/// Each cell of a text column as a blob of those bytes.
std::shared_ptr<const Blobs> blobs_in_memory(Column cells);

/// `owner` keeps the cells alive.
std::shared_ptr<const Blobs> blobs_in_memory(std::vector<std::string_view> cells,
                                             std::shared_ptr<const void> owner);

/// Each cell of a text column as the path of a blob, so that one column can hold both paths and bytes.
std::shared_ptr<const Blobs> blobs_at_paths(Column paths);

/// Throws DataError unless the object still has the version at which its blobs were found.
std::shared_ptr<ByteSource> open_unchanged(const Storage& storage, const std::string& location,
                                           const std::string& version);

std::string read_whole(const ByteSource& source);

}  // namespace stoker
