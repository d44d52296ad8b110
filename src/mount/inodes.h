#pragma once

#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>

#include "mount/fuse.h"
#include "mount/open_file.h"

namespace stoker {

/// The items that the kernel knows of. A number is a hash, and so the same in every mount of the folder.
class Inodes {
 public:
  struct Inode {
    Item item;
    std::uint64_t lookups = 0;  // Those that the kernel has not forgotten.
    int handles = 0;
    bool was_opened = false;
    std::unique_ptr<MountedFile> open;
  };

  Inodes() { inodes_[FUSE_ROOT_ID].lookups = 1; }

  Inode& at(fuse_ino_t number) { return inodes_.at(number); }

  fuse_ino_t number_of(const Item& item) const {
    if (item.path.empty()) return FUSE_ROOT_ID;
    const std::string& version = item.file ? item.file->version : item.path;
    const std::uint64_t seed =
        XXH3_64bits_withSeed(version.data(), version.size(), item.file ? item.file->size : 0);
    // Few enough bits for programs that keep it in a double.
    fuse_ino_t number = (XXH3_64bits_withSeed(item.path.data(), item.path.size(), seed) >> 12) + 2;
    for (;; ++number) {
      const auto taken = inodes_.find(number);
      if (taken == inodes_.end()) return number;
      const Item& other = taken->second.item;
      if (other.path == item.path && (!item.file || (other.file && is_same_version(*other.file, *item.file))))
        return number;
    }
  }

  fuse_ino_t remember(const Item& item) {
    const fuse_ino_t number = number_of(item);
    Inode& inode = inodes_[number];
    if (inode.lookups++ == 0) inode.item = item;
    return number;
  }

  void forget(fuse_ino_t number, std::uint64_t lookups) {
    const auto found = inodes_.find(number);
    if (found == inodes_.end() || number == FUSE_ROOT_ID) return;
    found->second.lookups -= std::min(lookups, found->second.lookups);
    if (found->second.lookups == 0 && found->second.handles == 0) inodes_.erase(found);
  }

 private:
  std::unordered_map<fuse_ino_t, Inode> inodes_;
};

}  // namespace stoker
