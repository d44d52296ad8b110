// A folder of a store as a read-only file system, through FUSE. See docs/mount.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "stoker/storage.h"

namespace stoker {

struct MountOptions {
  /// How long the kernel may take a name for the same file or folder, before it asks again.
  std::chrono::duration<double> refresh{10};
  /// How long a request may wait for the store. It then fails with ETIMEDOUT.
  std::chrono::duration<double> timeout{60};
  /// For what is read ahead, of all files together.
  std::uint64_t memory_bytes = std::uint64_t{64} << 20;
  /// Whether other users than the one who mounts may read.
  bool allow_other = false;
  /// Is told the cause of each failure, in one line, on the thread that serves.
  std::function<void(const std::string& line)> log;
};

struct MountCounts {
  std::uint64_t served_bytes = 0;     ///< To the kernel, which serves what it has cached by itself.
  std::uint64_t fetched_bytes = 0;    ///< From the store.
  std::uint64_t failed_requests = 0;  ///< Answered with an error, other than ENOENT.
};

class Mount {
 public:
  /// Mounts the folder `location` on the empty directory `mount_point`. Programs that look there wait until
  /// serve() runs. Throws DataError if there is no such folder, and another Error if it cannot be mounted.
  Mount(std::shared_ptr<const Storage> storage, const std::string& location, const std::string& mount_point,
        MountOptions options = {});
  /// Unmounts. It waits neither for open files nor for the store.
  ~Mount();
  Mount(const Mount&) = delete;
  Mount& operator=(const Mount&) = delete;

  /// Answers requests until stop(), or until someone else unmounts. It returns unmounted, and runs only once.
  MountCounts serve();
  /// Any thread may call it, and so may a signal handler.
  void stop() noexcept;

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace stoker
