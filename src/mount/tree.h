// A store's keys as a tree of names.
//
// Note: awkward keys. A store may hold what no file system can: "a//b", "a/../b", or both "a" and "a/b".
// A folder whose name is empty, dots or a file's is shown with "%2F" after it, and a file whose name is dots
// with "%2E" for each. An empty file with a folder's name is some tool's mark for that folder, and is hidden.
// A key that really has one of those spellings comes first.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "storage/catalog.h"

namespace stoker {

/// The longest name that every kernel's FUSE takes, and the longest key of S3's.
constexpr std::size_t kMaxNameBytes = 1024;

/// The file is no longer the version that was asked for.
class StaleFile : public StorageError {
 public:
  using StorageError::StorageError;
};

/// A file of one version, or a folder.
struct Item {
  std::string path;  ///< Below the root. A folder's ends in a slash, but the root's is empty.
  std::optional<FileFacts> file;

  bool is_folder() const { return path.empty() || path.ends_with('/'); }
};

bool is_same_version(const FileFacts& a, const FileFacts& b);

/// Its calls wait for the store. Any number of threads may make them at once.
class Tree {
 public:
  Tree(std::shared_ptr<const Storage> storage, std::string root);

  /// For messages.
  std::string name_of(const std::string& path) const;

  /// Throws DataError unless the root is a folder.
  void check_root() const;
  std::optional<Item> find(const std::string& folder, const std::string& name) const;
  FolderPage first_page(const std::string& folder) const;

  struct Opened {
    Item item;  ///< What is there now, which may be another version.
    std::shared_ptr<ByteSource> source;
  };
  /// Also fills `first`, as far as the file goes. Throws StaleFile if the file is gone.
  Opened open(const Item& item, std::span<std::byte> first) const;
  /// Fills `out`. Throws StaleFile if it cannot, because the file has been replaced or removed.
  void read(const Item& item, const ByteSource& source, std::uint64_t offset, std::span<std::byte> out) const;

 private:
  std::string location_of(const std::string& path) const;
  std::optional<Item> find_as_spelt(const std::string& path) const;
  bool lists_folder(const std::string& folder, const std::string& name) const;
  void throw_if_stale(const Item& item) const;

  std::shared_ptr<const Storage> storage_;
  std::string root_;
  const Storage& store_;
  std::shared_ptr<const Catalog> catalog_;
};

/// One pass over a folder, which grows by a page at a time. Entries keep their places.
class Listing {
 public:
  struct Entry {
    std::string name;
    Item item;  ///< A file's facts are missing if the store does not list them.
    std::chrono::steady_clock::time_point seen;
  };

  explicit Listing(std::string folder) : folder_(std::move(folder)) {}

  const std::string& folder() const { return folder_; }
  const std::deque<Entry>& entries() const { return entries_; }
  std::size_t pages() const { return pages_; }
  /// FolderPage::next of the last page that was added.
  const std::function<FolderPage()>& next() const { return next_; }

  /// Returns the paths that it leaves out, since no name can stand for them.
  std::vector<std::string> add(FolderPage page, std::chrono::steady_clock::time_point seen);

 private:
  std::string folder_;
  std::size_t pages_ = 0;
  std::function<FolderPage()> next_;
  std::deque<Entry> entries_;
  std::unordered_set<std::string_view> names_;  // Those of `entries_`.
  std::vector<Entry> last_;                     // They get their names only if nothing else has them.
};

}  // namespace stoker
