// Reading ahead of the kernel, whose own 128 KiB at a time would leave a far store idle.
//
// Note: runs. The reads of a file, from whichever process, are sorted into runs that each move forward.
// A run that has gone some way has blocks fetched ahead of it, several at once, and the further it has gone,
// the more. Any other read fetches just what it asks for. Nothing is kept: that is the page cache's job.
#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <span>
#include <unordered_set>

#include "base/buffer.h"
#include "mount/errands.h"
#include "mount/tree.h"

namespace stoker {

/// What the open files of a mount share. Like them, it belongs to the thread that serves.
class Prefetcher {
 public:
  Prefetcher(std::shared_ptr<const Tree> tree, Errands& errands, std::uint64_t memory_bytes);

  struct Buffer {
    std::shared_ptr<std::byte> memory;
    std::size_t size = 0;
  };
  /// For the start of a file, to be fetched by the request that opens it. Empty if memory is short.
  Buffer buffer_for_start(std::uint64_t file_size);

  std::uint64_t fetched_bytes() const { return fetched_bytes_; }

 private:
  friend class MountedFile;
  struct Block;
  struct Run {
    std::uint64_t next = 0;    // Where its last read ended.
    std::uint64_t length = 0;  // Of all its reads.
    bool from_start = false;
    Errands::Clock::time_point used;
    std::deque<std::shared_ptr<Block>> blocks;  // In order.
  };

  /// It counts as in use until its last owner lets go, who may be an errand that was given up.
  Buffer take(std::size_t size);
  bool make_room(std::size_t size);

  std::shared_ptr<const Tree> tree_;
  Errands& errands_;
  std::uint64_t memory_bytes_;
  std::shared_ptr<BufferPool> pool_;
  std::shared_ptr<std::atomic<std::uint64_t>> bytes_in_use_;
  std::unordered_set<Run*> sharers_;  // The runs among which the memory is divided.
  Errands::Clock::time_point swept_;
  std::uint64_t fetched_bytes_ = 0;
};

/// One version of a file, for all who have it open.
class MountedFile {
 public:
  /// `start` holds the file's first bytes, as far as the file goes.
  MountedFile(Prefetcher& shared, Tree::Opened opened, Prefetcher::Buffer start);
  ~MountedFile();
  MountedFile(const MountedFile&) = delete;
  MountedFile& operator=(const MountedFile&) = delete;

  /// The bytes last only for the call. They are short only where the file ends.
  using Done = std::function<void(std::span<const iovec> bytes, const std::exception_ptr& failure)>;
  /// Calls `done` once: now, or when an errand ends.
  void read(ByteRange range, Done done);

 private:
  using Block = Prefetcher::Block;
  using Run = Prefetcher::Run;

  Run& run_for(std::uint64_t offset);
  std::shared_ptr<Block> fetch(ByteRange range);
  void fetch_ahead(Run& run);

  Prefetcher& shared_;
  std::shared_ptr<const Tree::Opened> file_;
  std::list<Run> runs_;  // The last used comes first.
};

}  // namespace stoker
