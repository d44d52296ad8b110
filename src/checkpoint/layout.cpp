#include "checkpoint/layout.h"

#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "base/machine.h"
#include "media/tensor.h"
#include "stoker/stores.h"

namespace stoker {
namespace {

static_assert(std::endian::native == std::endian::little,
              "safetensors files are read and written as they lie");

constexpr std::pair<std::string_view, int> kBits[] = {
    {"BOOL", 8},    {"U8", 8},      {"I8", 8},      {"U16", 16},    {"I16", 16},        {"U32", 32},
    {"I32", 32},    {"U64", 64},    {"I64", 64},    {"F16", 16},    {"BF16", 16},       {"F32", 32},
    {"F64", 64},    {"C64", 64},    {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
    {"F8_E8M0", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4}};

}  // namespace

std::optional<int> bits_of(std::string_view dtype) {
  for (const auto& [name, bits] : kBits) {
    if (name == dtype) return bits;
  }
  return std::nullopt;
}

std::size_t item_bytes(std::string_view dtype) {
  const std::optional<int> bits = bits_of(dtype);
  if (!bits) throw std::invalid_argument(fmt::format("safetensors has no dtype {}", in_quotes(dtype)));
  return std::max(1, *bits / 8);
}

std::size_t NamedTensor::size_bytes() const {
  auto size = static_cast<std::int64_t>(item_bytes(dtype));
  bool empty = false;
  for (const std::int64_t extent : shape) {
    empty = empty || extent == 0;
    if (extent < 0 || __builtin_mul_overflow(size, std::max<std::int64_t>(extent, 1), &size))
      throw std::invalid_argument(fmt::format("the shape of {} is impossible", in_quotes(name)));
  }
  return empty ? 0 : size;
}

std::vector<std::int64_t> dense_strides(const Shape& shape, std::size_t item_bytes) {
  std::vector<std::int64_t> strides(shape.size());
  auto stride = static_cast<std::int64_t>(item_bytes);
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

Runs::Runs(const Shape& shape, std::span<const std::int64_t> strides, std::size_t item_bytes)
    : run_bytes_(item_bytes) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (axes_.empty() && (strides.empty() || std::cmp_equal(strides[axis], run_bytes_))) {
      run_bytes_ *= shape[axis];
    } else if (!axes_.empty() && strides[axis] == axes_.back().count * axes_.back().stride) {
      axes_.back().count *= shape[axis];
    } else {
      axes_.push_back({shape[axis], strides[axis]});
    }
  }
}

Runs::Runs(const NamedTensor& tensor) : Runs(tensor.shape, tensor.strides, item_bytes(tensor.dtype)) {}

void Runs::gather(const std::byte* first, std::size_t begin, std::span<std::byte> out) const {
  each(begin, begin + out.size(), [first, next = out.data()](std::int64_t offset, std::size_t size) mutable {
    // A transposed tensor has a run for each element, and a copy of a known size is no call.
    if (size == 2) {
      std::memcpy(next, first + offset, 2);
    } else if (size == 4) {
      std::memcpy(next, first + offset, 4);
    } else {
      std::memcpy(next, first + offset, size);
    }
    next += size;
  });
}

std::vector<std::size_t> stored_order(std::span<const NamedTensor> tensors) {
  std::vector<int> roundness;
  roundness.reserve(tensors.size());
  for (const NamedTensor& tensor : tensors)
    roundness.push_back(std::countr_zero(tensor.size_bytes() | kPageBytes));
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    // By name, so that the order is the same whichever way the tensors are given.
    return roundness[a] != roundness[b] ? roundness[a] > roundness[b] : tensors[a].name < tensors[b].name;
  });
  return order;
}

int copying_threads() { return std::min(share_of_cores(read_rank_limits()), 16); }

std::shared_ptr<const Storage> or_bulk_storage(std::shared_ptr<const Storage> storage) {
  return storage ? std::move(storage) : make_storage({.local_reads = LocalReads::kBulk});
}

}  // namespace stoker
