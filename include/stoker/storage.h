// Bytes by range: the one way in which Stoker reads data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace stoker {

/// One open object. Any number of threads may use it at once.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// What messages call it.
  virtual const std::string& name() const = 0;
  virtual std::uint64_t size() const = 0;

  struct Identity {
    std::string location;  ///< The same in every process. Empty if nothing may be cached about the object.
    std::string version;   ///< Changes when the bytes do.
  };
  virtual Identity identity() const { return {}; }

  /// Fills `out` and returns the count, which is short only where the object ends.
  /// Throws StorageError if the read fails.
  virtual std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

/// Opens objects by location. Any number of threads may use it at once.
class Storage {
 public:
  virtual ~Storage() = default;

  /// Throws DataError if there is no such object or it may not be read, and StorageError if the store fails.
  virtual std::shared_ptr<ByteSource> open(const std::string& location) const = 0;

  struct Entry {
    std::string name;  ///< Within the folder.
    bool is_folder = false;
  };
  /// What lies directly in a folder, in any order; or nothing if `location` is no folder.
  virtual std::optional<std::vector<Entry>> list(const std::string& /*location*/) const {
    return std::nullopt;
  }
};

/// One piece of media that a cell of a dataset names or holds.
struct Media {
  /// A path or a URL. With an `opener`, only what messages call it.
  std::string location;
  /// For bytes that are no object of their own, such as a cell's. Any thread may call it.
  std::function<std::shared_ptr<ByteSource>(const Storage& storage)> opener;

  std::shared_ptr<ByteSource> open(const Storage& storage) const {
    return opener ? opener(storage) : storage.open(location);
  }
};

/// Local files, by path or file:// URL.
std::shared_ptr<const Storage> default_storage();

/// Serves `bytes` without a copy. `owner` keeps them alive.
std::shared_ptr<ByteSource> memory_source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                                          std::string name = "<bytes>");

}  // namespace stoker
