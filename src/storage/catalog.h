// What a file system asks of a store: one name at a time, a folder a page at a time, and files' times.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

struct FileFacts {
  std::uint64_t size = 0;
  std::string version;                   ///< As in ByteSource::Identity.
  std::optional<std::int64_t> modified;  ///< In Unix time.
};

struct FolderPage {
  struct File {
    std::string name;
    std::optional<FileFacts> facts;  ///< If they come at no cost.
  };
  /// Names are as the store has them, even "" and "..". A file may share one with a folder that
  /// is on the same page or a later one.
  std::vector<File> files;
  std::vector<std::string> folders;
  /// Null on the last page. Any thread may call it, more than once, for as long as the Catalog lives.
  std::function<FolderPage()> next;
};

/// A Storage may be one of these too, where that is cheaper or tells more than open() and list().
/// Any number of threads may use it at once. It throws as a Storage does.
class Catalog {
 public:
  virtual ~Catalog() = default;

  /// Nothing if there is no such file.
  virtual std::optional<FileFacts> find_file(const std::string& location) const = 0;
  virtual bool has_folder(const std::string& location) const = 0;
  /// A folder that is not there has one empty page.
  virtual FolderPage first_page(const std::string& location) const = 0;
};

/// The store to which `storage` passes `location`, or `storage` itself. It lives as long as `storage`.
const Storage& store_behind(const Storage& storage, const std::string& location);
const Storage& store_behind(const Storage&& storage, const std::string& location) = delete;

}  // namespace stoker
