#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace stoker {

enum class DType {
  kUint8,
  kFloat32,
  kFloat16,
  kBFloat16,
  kBool,
  kInt64,
  kFloat64,
  kInt8,
  kInt16,
  kInt32,
  kUint16,
  kUint32,
  kUint64,
  kComplex64,
  kComplex128
};

std::size_t size_of(DType dtype);

using Shape = std::vector<std::int64_t>;

/// A dense, row-major array. Copies share the memory, which lives until the last of them goes.
struct Array {
  DType dtype = DType::kUint8;
  Shape shape;
  std::shared_ptr<std::byte> data;
  /// The CUDA device that `data` points into, if it is not in the host's memory. See gpu.h.
  std::optional<int> gpu;

  /// Uninitialised, and aligned to 64 bytes.
  static Array allocate(DType dtype, Shape shape);

  std::size_t size_bytes() const;

  template <typename T>
  std::span<T> values() const {
    return {reinterpret_cast<T*>(data.get()), size_bytes() / sizeof(T)};
  }
};

}  // namespace stoker
