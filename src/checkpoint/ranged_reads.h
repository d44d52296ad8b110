// Bringing parts of stored tensors into memory, with many reads at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/layout.h"
#include "stoker/storage.h"

namespace stoker {

/// Runs of a file, and the dense memory that they go to.
struct Selection {
  std::shared_ptr<const ByteSource> source;
  std::uint64_t offset = 0;  ///< Of the first element.
  Runs runs;
  std::size_t size = 0;
  std::size_t item_bytes = 1;
  std::shared_ptr<std::byte> out;
  std::optional<int> gpu;  ///< Where `out` is, if not on the host.
};

/// Gives an `out` to those that have none, and fills them all. Each one's memory goes back to the system with
/// its own last owner.
void read_selections(std::vector<Selection>& selections);

}  // namespace stoker
