// Arrays stored as npy, npz or safetensors, told by their content. Nothing is ever unpickled.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "stoker/array.h"
#include "stoker/storage.h"

namespace stoker {

struct StoredTensor {
  DType dtype = DType::kUint8;
  Shape shape;
};

/// Reads headers only. Without a `key`, the file must hold one array. Throws DataError.
StoredTensor find_tensor(const ByteSource& source, const std::optional<std::string>& key);

/// Fills `out` with the values, row-major and in this machine's byte order. Throws DataError.
void read_tensor(const ByteSource& source, const StoredTensor& tensor, std::byte* out);

}  // namespace stoker
