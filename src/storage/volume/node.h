// One node of a volume: a folder or a bucket, and the proof that it is the right one.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stoker/stores.h"
#include "storage/volume/format.h"

namespace stoker::volume {

struct ChunkPlace {
  std::string part_key;
  std::uint64_t stripe = 0;
  std::uint64_t offset = 0;  ///< Striping::offset_of() the stripe.
};

/// Objects by key. Any number of threads may call. Calls throw StorageError, and may block for ever.
class NodeStore {
 public:
  virtual ~NodeStore() = default;

  /// A bucket has an object for each chunk, and a folder one file for each part.
  virtual bool is_bucket() const = 0;

  struct Small {
    std::string bytes;
    std::string version;
  };
  virtual std::optional<Small> fetch(const std::string& key) const = 0;
  /// Durably replaces the object if it is still `before`, and returns its new version.
  virtual std::optional<std::string> replace_if(const std::string& key,
                                                const std::optional<std::string>& before,
                                                const std::string& bytes) const = 0;
  virtual void remove(const std::string& key) const = 0;
  /// `folder` is empty, or ends in a slash.
  virtual std::vector<Storage::Entry> list(const std::string& folder) const = 0;

  /// Returns the count, which is short or 0 if the chunk is.
  virtual std::size_t read_chunk(const ChunkPlace& place, std::uint64_t offset,
                                 std::span<std::byte> out) const = 0;
  virtual void write_chunk(const ChunkPlace& place, std::span<const std::byte> bytes) const = 0;
  /// Makes the chunks that were written durable.
  virtual void sync_part(const std::string& /*part_key*/) const {}
  /// Returns the size of whatever there is of a part.
  virtual std::uint64_t sweep_part(const std::string& part_key, bool remove) const = 0;

  struct Space {
    std::uint64_t free_bytes = 0;
    std::uint64_t total_bytes = 0;
  };
  virtual std::optional<Space> space() const { return std::nullopt; }
  /// Throws unless that much fits beside a reserve. Removing a file takes a little room, too.
  void require_room(std::uint64_t bytes) const;
};

/// Throws std::invalid_argument if `location` names no node.
std::unique_ptr<const NodeStore> open_node_store(const std::string& location, const StorageOptions& options);

/// The key of the object that holds a chunk in a bucket.
std::string chunk_key(const std::string& part_key, std::uint64_t stripe);

class Node {
 public:
  /// `location` is the spec's, made absolute.
  Node(std::shared_ptr<const Spec> spec, int number, std::string location, const StorageOptions& options);

  const Spec& spec() const { return *spec_; }
  const std::string& location() const { return location_; }
  bool is_bucket() const { return store_->is_bucket(); }

  /// For reads whose answer proves itself. Throws StorageError unless the marker was right a short while ago.
  const NodeStore& store() const;
  /// For writes, and for answers that an empty mount point would give too.
  const NodeStore& store_checked_now() const;
  const NodeStore& store_unchecked() const { return *store_; }

 private:
  void check() const;

  std::shared_ptr<const Spec> spec_;
  int number_;
  std::string location_;
  std::unique_ptr<const NodeStore> store_;
  mutable std::atomic<double> trusted_until_ = 0;
  mutable std::atomic<std::size_t> marker_hash_ = 0;
};

}  // namespace stoker::volume
