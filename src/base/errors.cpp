#include "stoker/errors.h"

#include <fmt/core.h>

#include <utility>

namespace stoker {

DataError::DataError(std::string path, std::string reason, std::optional<std::int64_t> row)
    : Error(row ? fmt::format("{} (row {}): {}", path, *row, reason) : fmt::format("{}: {}", path, reason)),
      path_(std::move(path)),
      reason_(std::move(reason)),
      row_(row) {}

}  // namespace stoker
