// Writing tensors as safetensors files, from where they lie. They must not change meanwhile.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "stoker/checkpoint.h"

namespace stoker {

/// Throws std::invalid_argument for what the format cannot hold.
void check_storable(std::span<const NamedTensor> tensors, const TensorMetadata& metadata);

/// The file appears whole and durable, or not at all.
void write_tensor_file(const Storage& storage, const std::string& location,
                       std::span<const NamedTensor> tensors, const TensorMetadata& metadata);

class NextGeneration;

struct WrittenParts {
  std::vector<std::string> names;
  std::vector<std::size_t> part_of;  ///< For each tensor.
};
/// Writes the tensors as files of at most `shard_bytes`, several at once. A failure leaves none of them.
WrittenParts write_parts(const NextGeneration& generation, std::span<const NamedTensor> tensors,
                         const TensorMetadata& metadata, std::uint64_t shard_bytes);

/// Parts and their index, which replace those at `index` in one step. Of two writers, the later one stays.
void write_sharded(const std::shared_ptr<const Storage>& storage, const std::string& index,
                   std::span<const NamedTensor> tensors, const TensorMetadata& metadata,
                   std::uint64_t shard_bytes);

}  // namespace stoker
