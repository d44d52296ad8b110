// The answers to the kernel's requests.
//
// Note: versions. Each version of a file is an inode of its own, whose size and bytes never change. So the
// kernel may cache them for ever, and can never mix two versions. A name that is looked up again leads to
// the new inode, as after a rename. An open() that finds a newer version than its inode's answers ESTALE, at
// which the kernel looks the name up again and repeats the open(), unseen by the program.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "mount/errands.h"
#include "mount/fuse.h"
#include "mount/tree.h"
#include "stoker/mount.h"

namespace stoker {

/// For the one thread that serves.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  /// `errands` must outlive it, and hold none of its errands when it is destroyed.
  static std::unique_ptr<FileSystem> create(std::shared_ptr<const Tree> tree, Errands& errands,
                                            MountOptions options);

  /// A session whose requests come here, or null.
  virtual fuse_session* new_session(fuse_args& arguments) = 0;
  /// Whether the kernel has offered to send several lookups in one folder at once.
  virtual bool may_look_up_in_parallel() const = 0;
  /// A killed process cannot end until its request is answered. True if this should soon be called again.
  virtual bool release_the_killed() = 0;
  virtual MountCounts counts() const = 0;
};

}  // namespace stoker
