// Large blocks of memory, and their reuse.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"

namespace stoker {

/// Uninitialised and aligned to 64 bytes. Large blocks ask for huge pages.
std::shared_ptr<std::byte> allocate_bytes(std::size_t size);

/// Hands out blocks that come back when their last owner lets go, since touching fresh pages costs more
/// than filling them. Any thread may use it, and blocks may outlive it.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  /// At most `spare_blocks` unused blocks are kept.
  static std::shared_ptr<BufferPool> create(std::size_t spare_blocks);

  std::shared_ptr<std::byte> take(std::size_t size);

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    std::size_t size = 0;
  };

  explicit BufferPool(std::size_t spare_blocks);
  void give_back(Block block);

  const std::size_t spare_blocks_;
  const ForkWitness witness_;
  std::mutex mutex_;
  std::vector<Block> spare_;  // Oldest first.
};

}  // namespace stoker
