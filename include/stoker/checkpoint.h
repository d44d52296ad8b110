// Loading and saving named tensors, as plain safetensors files. See docs/checkpoints.md.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "stoker/array.h"
#include "stoker/storage.h"

namespace stoker {

using TensorMetadata = std::map<std::string, std::string>;

/// Copies share the memory.
struct NamedTensor {
  std::string name;
  /// As safetensors calls it: "F32", "BF16", "F8_E4M3" and so on.
  std::string dtype;
  /// For the types of fewer than 8 bits, the last axis counts bytes.
  Shape shape;
  /// The first element. Stoker holds on to it for as long as it may touch the memory.
  std::shared_ptr<std::byte> data;
  /// The bytes between neighbours along each axis. Empty if it is dense and row-major.
  std::vector<std::int64_t> strides;
  /// The CUDA device that `data` points into, if any. It is then dense, and no stream is still writing it.
  std::optional<int> gpu;

  /// Of the elements, without gaps. Throws std::invalid_argument for an unknown dtype or an impossible shape.
  std::size_t size_bytes() const;
};

/// A tensor to load, or a part of one.
struct TensorRequest {
  struct Axis {
    std::int64_t start = 0;
    std::int64_t count = 0;
    std::int64_t step = 1;
  };

  std::string name;
  /// What to take along the first axes. The others are taken whole.
  std::vector<Axis> slice;
  /// Room for the result, dense and row-major. By default it gets memory of its own.
  std::shared_ptr<std::byte> destination;
  /// The CUDA device that the result goes to. No stream may still be using a `destination` there.
  std::optional<int> gpu;
};

/// One file, or the shards of a model. A shard is opened when it is first needed. One thread at a time may
/// use it. Throws DataError for what is missing or damaged, and StorageError if the store fails.
class TensorReader {
 public:
  /// A safetensors file, an index (*.json), or a folder with either. Without `storage`, the default one with
  /// LocalReads::kBulk.
  explicit TensorReader(const std::string& location, std::shared_ptr<const Storage> storage = nullptr);
  /// The location of each tensor's file, by the tensor's name.
  TensorReader(const std::map<std::string, std::string>& files, std::shared_ptr<const Storage> storage);
  ~TensorReader();
  TensorReader(const TensorReader&) = delete;
  TensorReader& operator=(const TensorReader&) = delete;

  /// Sorted.
  std::vector<std::string> names() const;
  /// Without their data.
  std::vector<NamedTensor> describe(std::span<const std::string> names);
  /// Of all the files together.
  TensorMetadata metadata();

  /// Reads in parallel. Throws std::out_of_range for a slice that leaves its tensor.
  std::vector<NamedTensor> load(std::span<const TensorRequest> requests);

  /// Whether a save has taken the place of what was opened. A new reader then mends a DataError.
  bool was_replaced() const;

 private:
  class Files;
  std::unique_ptr<Files> files_;
};

struct SaveOptions {
  TensorMetadata metadata;
  /// Makes files of at most this size, unless one tensor is larger, and an index. The location is then a
  /// folder, or a name that ends in ".safetensors.index.json".
  std::optional<std::uint64_t> shard_bytes;
  /// Without it, the default one with LocalReads::kBulk.
  std::shared_ptr<const Storage> storage;
};

/// A save that has begun. Any thread may use it, and dropping it does not stop the save.
class Saving {
 public:
  /// Returns when the tensors are durable and visible. Throws what the save failed with.
  void wait() const;
  /// Whether it has ended, well or badly, within `timeout`.
  bool has_ended(std::chrono::duration<double> timeout = {}) const;

 private:
  friend class TensorSaver;
  struct State;
  explicit Saving(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Saves in the background, one after the other. It keeps the memory of its snapshots for the next ones.
/// Any thread may use it.
class TensorSaver {
 public:
  /// With `print_failures`, each is printed on standard error when it happens, in case nobody waits for it.
  explicit TensorSaver(bool print_failures = true);
  /// Waits for the saves that have not ended.
  ~TensorSaver();
  TensorSaver(const TensorSaver&) = delete;
  TensorSaver& operator=(const TensorSaver&) = delete;

  /// Returns when the tensors have been copied, and may be changed. Until the commit, readers see what was
  /// at `location` before. It first waits for earlier saves, if the snapshots would otherwise take more than
  /// twice the largest of them. Throws std::invalid_argument for what safetensors cannot hold.
  Saving save(const std::string& location, std::span<const NamedTensor> tensors, SaveOptions options = {});

  /// The copy alone: dense tensors, in the same order. Those that are the same view of the same memory share
  /// one copy. It is in the host's memory, which is pinned if any of them is on a GPU.
  std::vector<NamedTensor> snapshot(std::span<const NamedTensor> tensors);

 private:
  class Queue;
  struct Parts;
  std::unique_ptr<Parts> parts_;
  bool print_failures_;
};

}  // namespace stoker
