// The clips that were made ahead, in a disk cache's folder: each is written once, read once, and then gone.
//
// Note: shelves. The clips of one run's epoch lie on one shelf. A loader holds the shelves of the epochs that
// it is about to reach. Whatever a kill, a jump or a wrong guess has left on another is thus idle, and makes
// way, while a resumed run finds its shelves as they were. Nothing depends on the shelf but the room: a
// clip's key alone says what its bytes are, and each piece of it ends in a checksum of them and of the key.
#pragma once

#include <atomic>
#include <compare>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "storage/cache/cache_room.h"

namespace stoker {

struct ClipName {
  std::int64_t epoch = 0;
  std::uint64_t key_high = 0;
  std::uint64_t key_low = 0;
  /// Of the file: the sum of ClipFile::piece_size() for its pieces.
  std::uint64_t size = 0;

  auto operator<=>(const ClipName&) const = default;
};

class ClipStore;

/// One that has been taken out of the store.
class ClipFile {
 public:
  static std::uint64_t piece_size(std::size_t bytes) { return bytes + sizeof(std::uint64_t); }

  ClipFile(ClipName name, Descriptor file) : name_(name), file_(std::move(file)) {}

  /// False if the disk fails, or if the piece is not as it was written.
  bool read(std::uint64_t offset, std::span<std::byte> piece) const;

 private:
  ClipName name_;
  Descriptor file_;
};

/// One that is being written. It keeps no file open, since each thread may have dozens. The store must
/// outlive it.
class ClipDraft {
 public:
  ClipDraft(ClipDraft&& other) noexcept
      : ClipDraft(other.store_, other.name_, std::exchange(other.path_, {})) {}
  ClipDraft& operator=(ClipDraft&&) = delete;
  /// One that was not committed is removed.
  ~ClipDraft();

  // False if the disk fails.
  bool write(std::uint64_t offset, std::span<const std::byte> piece) const;
  /// Lets others find it.
  bool commit();

 private:
  friend class ClipStore;
  ClipDraft(ClipStore& store, ClipName name, std::string path)
      : store_(store), name_(name), path_(std::move(path)) {}

  ClipStore& store_;
  ClipName name_;
  std::string path_;  // Empty once it is committed.
};

/// Any thread may use it. Once it is made nothing fails: a full or damaged disk only loses clips.
class ClipStore {
 public:
  /// `run` is the same for the ranks of a job, and for its later lives. Throws StorageError if the folder
  /// cannot be made.
  ClipStore(const CacheOptions& options, std::uint64_t run, int rank, int world_size);

  /// Says which epoch is being delivered. It touches no disk.
  void stand_at(std::int64_t epoch) { epoch_ = epoch; }
  /// Holds nothing any more.
  void leave();
  /// Whether that rank, or else every rank, is alive and uses this folder.
  bool serves(std::optional<int> rank);

  bool has(const ClipName& name) const;
  /// The same, and has the kernel begin to read it.
  bool expect(const ClipName& name);
  /// Opens it for reading, and frees its room.
  std::optional<ClipFile> take(const ClipName& name);
  /// A draft for each of the first ones, as far as there is room.
  std::vector<ClipDraft> reserve(std::span<const ClipName> names);

  struct Room {
    /// Beyond this share of it, clips begin to be turned away.
    static constexpr double kAmpleShare = 0.75;

    double taken = 0;
    double whole = 0;  ///< All that clips could have.

    /// 0 while there is ample room for so many more bytes, rising to 1 as they take the rest.
    double pressure(double more) const;
  };
  /// Where room for `bytes` more is not ample, what is idle makes way, and the room is endless while any
  /// does.
  Room room_for(std::uint64_t bytes);

 private:
  friend class ClipDraft;
  std::uint64_t shelf_of(std::int64_t epoch) const;
  std::string path_of(const ClipName& name) const;
  void hold_shelves(bool anew = false);
  void note_removed(const ClipName& name);
  void bring_up_to_date(CacheRoom::Ledger& ledger);
  Room note_room(const CacheRoom::Ledger& ledger);

  const CacheRoom room_;
  const Holds holds_;
  const ForkWitness witness_;
  const int epochs_;
  const int rank_;
  const std::uint64_t first_shelf_;
  const std::uint64_t first_rank_;
  std::atomic<std::int64_t> epoch_ = 0;
  std::atomic<bool> untidy_ = false;
  std::vector<std::atomic<bool>> served_;

  std::mutex holding_;
  std::int64_t held_epoch_ = -1;
  bool left_ = false;

  std::mutex mutex_;
  /// By shelf. The ledger hears of them when it is next opened, which spares a lock for each.
  std::map<std::uint64_t, std::uint64_t> removed_;
  Room last_room_;
};

}  // namespace stoker
