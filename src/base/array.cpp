#include "stoker/array.h"

#include <new>
#include <utility>

#include "base/buffer.h"

namespace stoker {

std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::kUint8:
    case DType::kInt8:
    case DType::kBool:
      return 1;
    case DType::kFloat16:
    case DType::kBFloat16:
    case DType::kInt16:
    case DType::kUint16:
      return 2;
    case DType::kFloat32:
    case DType::kInt32:
    case DType::kUint32:
      return 4;
    case DType::kInt64:
    case DType::kUint64:
    case DType::kFloat64:
    case DType::kComplex64:
      return 8;
    case DType::kComplex128:
      break;
  }
  return 16;
}

Array Array::allocate(DType dtype, Shape shape) {
  Array array{dtype, std::move(shape), nullptr};
  array.data = allocate_bytes(array.size_bytes());
  return array;
}

std::size_t Array::size_bytes() const {
  auto size = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(size, extent, &size)) throw std::bad_alloc();
  }
  return size;
}

}  // namespace stoker
