#include "base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

namespace stoker {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::align_val_t kAlignment{64};

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(std::size_t size) {
  if (size < 2 * kHugePage) {
    return {static_cast<std::byte*>(::operator new(size, kAlignment)),
            [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
  }
  const std::size_t mapped = size + kHugePage;
  void* base = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  std::byte* aligned = static_cast<std::byte*>(base) + -reinterpret_cast<std::uintptr_t>(base) % kHugePage;
  ::madvise(aligned, size, MADV_HUGEPAGE);
  return {aligned, [base, mapped](std::byte*) { ::munmap(base, mapped); }};
}

BufferPool::BufferPool(std::size_t spare_blocks) : spare_blocks_(spare_blocks) {
  spare_.reserve(spare_blocks + 1);  // So that giving back cannot throw.
}

std::shared_ptr<BufferPool> BufferPool::create(std::size_t spare_blocks) {
  return std::shared_ptr<BufferPool>(new BufferPool(spare_blocks));
}

std::shared_ptr<std::byte> BufferPool::take(std::size_t size) {
  Block block;
  {
    const std::lock_guard lock(mutex_);
    const auto fit = std::find_if(spare_.rbegin(), spare_.rend(), [size](const Block& spare) {
      return spare.size >= size && spare.size - size <= size / 4;
    });
    if (fit != spare_.rend()) {
      block = std::move(*fit);
      spare_.erase(std::next(fit).base());
    }
  }
  if (!block.memory) block = {allocate_bytes(size), size};
  std::byte* memory = block.memory.get();
  return {memory, [pool = weak_from_this(), block = std::move(block)](std::byte*) mutable {
            if (const auto alive = pool.lock()) alive->give_back(std::move(block));
          }};
}

void BufferPool::give_back(Block block) {
  if (witness_.forked()) return;
  Block evicted;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  spare_.push_back(std::move(block));
  if (spare_.size() > spare_blocks_) {
    evicted = std::move(spare_.front());
    spare_.erase(spare_.begin());
  }
}

}  // namespace stoker
