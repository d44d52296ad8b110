// Where a tensor's bytes lie, in memory and in a file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "stoker/checkpoint.h"

namespace stoker {

/// What O_DIRECT wants of offsets, lengths and memory.
constexpr std::size_t kPageBytes = 4096;

/// Nothing for a name that safetensors does not have.
std::optional<int> bits_of(std::string_view dtype);
/// The bytes of one step along the last axis of a NamedTensor's shape.
std::size_t item_bytes(std::string_view dtype);

/// The strides of a dense, row-major tensor.
std::vector<std::int64_t> dense_strides(const Shape& shape, std::size_t item_bytes);

/// The elements of a strided tensor in row-major order, as runs of equal length that lie together.
class Runs {
 public:
  Runs(const Shape& shape, std::span<const std::int64_t> strides, std::size_t item_bytes);
  explicit Runs(const NamedTensor& tensor);

  std::size_t run_bytes() const { return run_bytes_; }
  bool is_dense() const { return axes_.empty(); }

  /// For bytes [begin, end) of the dense order, calls visit(offset from the first element, size).
  template <typename Visit>
  void each(std::size_t begin, std::size_t end, Visit visit) const {
    if (begin >= end) return;
    std::vector<std::int64_t> place(axes_.size());
    std::int64_t offset = 0;
    for (std::size_t axis = 0, rest = begin / run_bytes_; axis < axes_.size(); rest /= axes_[axis++].count) {
      place[axis] = static_cast<std::int64_t>(rest % axes_[axis].count);
      offset += place[axis] * axes_[axis].stride;
    }
    for (std::size_t skip = begin % run_bytes_; begin < end; skip = 0) {
      const std::size_t size = std::min(run_bytes_ - skip, end - begin);
      visit(offset + static_cast<std::int64_t>(skip), size);
      begin += size;
      for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
        offset += axes_[axis].stride;
        if (++place[axis] < axes_[axis].count) break;
        offset -= axes_[axis].count * axes_[axis].stride;
        place[axis] = 0;
      }
    }
  }

  /// Fills `out` with the bytes from `begin` on, of the tensor whose first element is at `first`.
  void gather(const std::byte* first, std::size_t begin, std::span<std::byte> out) const;

 private:
  struct Axis {
    std::int64_t count;
    std::int64_t stride;
  };
  std::size_t run_bytes_;
  std::vector<Axis> axes_;  // The innermost first.
};

/// The order of the tensors' bytes, in a file and in a snapshot. The format allows no padding, so those with
/// the roundest sizes come first, which leaves each as well aligned as it can be.
std::vector<std::size_t> stored_order(std::span<const NamedTensor> tensors);

/// Threads for copying memory: this rank's share of the cores, up to what saturates a memory bus.
int copying_threads();

/// The default storage, with LocalReads::kBulk, in place of none.
std::shared_ptr<const Storage> or_bulk_storage(std::shared_ptr<const Storage> storage);

}  // namespace stoker
