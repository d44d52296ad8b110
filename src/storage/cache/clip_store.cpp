#include "storage/cache/clip_store.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <random>
#include <utility>

#include "base/random.h"

namespace stoker {
namespace {

// A held number is 30 bits for the run, and 32 for an epoch or a rank.
constexpr std::uint64_t kEpochCount = std::uint64_t{1} << 31;
// The lock is held meanwhile.
constexpr std::uint64_t kTidiedBytes = 64 << 20;

std::uint64_t numbers_of(Key run) { return run.bits() >> 34 << 32; }

std::uint64_t unique_number() {
  thread_local std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

}  // namespace

bool ClipFile::read(std::uint64_t offset, std::span<std::byte> piece) const {
  std::uint64_t sum = 0;
  const std::array<iovec, 2> parts{{{piece.data(), piece.size()}, {&sum, sizeof sum}}};
  return std::cmp_equal(::preadv(file_.get(), parts.data(), 2, static_cast<off_t>(offset)),
                        piece_size(piece.size())) &&
         sum == checksum_of_piece(name_.key_high, name_.key_low, offset, piece);
}

ClipDraft::~ClipDraft() {
  if (path_.empty()) return;
  ::unlink(path_.c_str());
  store_.note_removed(name_);
}

bool ClipDraft::write(std::uint64_t offset, std::span<const std::byte> piece) const {
  std::uint64_t sum = checksum_of_piece(name_.key_high, name_.key_low, offset, piece);
  const std::array<iovec, 2> parts{
      {{const_cast<std::byte*>(piece.data()), piece.size()}, {&sum, sizeof sum}}};
  const Descriptor file(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  return std::cmp_equal(::pwritev(file.get(), parts.data(), 2, static_cast<off_t>(offset)),
                        ClipFile::piece_size(piece.size()));
}

bool ClipDraft::commit() {
  if (::rename(path_.c_str(), store_.path_of(name_).c_str()) != 0) return false;
  path_.clear();
  return true;
}

ClipStore::ClipStore(const CacheOptions& options, std::uint64_t run, int rank, int world_size)
    : room_(options),
      holds_(room_.open_holds()),
      epochs_(options.epochs),
      rank_(rank),
      first_shelf_(numbers_of(Key(run))),
      first_rank_(numbers_of(Key(run).with(world_size)) + kEpochCount),
      served_(world_size) {
  served_[rank] = true;
  holds_.take(first_rank_ + rank, 1);
}

std::uint64_t ClipStore::shelf_of(std::int64_t epoch) const { return first_shelf_ + epoch % kEpochCount; }

std::string ClipStore::path_of(const ClipName& name) const {
  return fmt::format("{}/{:016x}{:016x}", room_.shelf_path(shelf_of(name.epoch)), name.key_high,
                     name.key_low);
}

// Twice as far as a pass reaches, since samples of the next epochs are made before this one ends.
void ClipStore::hold_shelves(bool anew) {
  const std::lock_guard lock(holding_);
  const std::int64_t epoch = epoch_;
  if (left_ || (std::exchange(held_epoch_, epoch) == epoch && !anew)) return;
  if (anew) holds_.take(first_rank_ + rank_, 1);
  const std::uint64_t first = shelf_of(epoch);
  const std::uint64_t end = std::min(first + 2 * epochs_, first_shelf_ + kEpochCount);
  holds_.take(first, end - first);
  holds_.drop(first_shelf_, first - first_shelf_);
  holds_.drop(end, first_shelf_ + kEpochCount - end);
  untidy_ = true;
}

void ClipStore::leave() {
  if (witness_.forked()) return;  // The locks are the parent's too.
  // A thread that is stuck on the disk must not hold up the caller.
  const std::unique_lock lock(holding_, std::try_to_lock);
  if (lock) left_ = true;
  holds_.drop(first_shelf_, kEpochCount);
  holds_.drop(first_rank_, served_.size());
}

bool ClipStore::serves(std::optional<int> rank) {
  const auto is_here = [&](int one) {
    if (!served_[one] && holds_.is_held(first_rank_ + one)) served_[one] = true;
    return served_[one].load();
  };
  if (rank) return is_here(*rank);
  for (int one = 0; one < std::ssize(served_); ++one) {
    if (!is_here(one)) return false;
  }
  return true;
}

bool ClipStore::has(const ClipName& name) const { return ::access(path_of(name).c_str(), F_OK) == 0; }

bool ClipStore::expect(const ClipName& name) {
  hold_shelves();
  const Descriptor file(::open(path_of(name).c_str(), O_RDONLY | O_CLOEXEC));
  if (file) ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_WILLNEED);
  return bool(file);
}

std::optional<ClipFile> ClipStore::take(const ClipName& name) {
  const std::string path = path_of(name);
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  if (::unlink(path.c_str()) == 0) note_removed(name);
  return ClipFile(name, std::move(file));
}

void ClipStore::note_removed(const ClipName& name) {
  const std::lock_guard lock(mutex_);
  removed_[shelf_of(name.epoch)] += CacheRoom::footprint(name.size);
  last_room_.taken -= static_cast<double>(CacheRoom::footprint(name.size));
}

void ClipStore::bring_up_to_date(CacheRoom::Ledger& ledger) {
  hold_shelves(holds_.renew());
  std::unique_lock lock(mutex_);
  for (const auto& [shelf, bytes] : std::exchange(removed_, {})) ledger.forget_clips(shelf, bytes);
  lock.unlock();
  if (untidy_.exchange(false) && ledger.evict_clips(kTidiedBytes, first_shelf_, shelf_of(epoch_)))
    untidy_ = true;
}

ClipStore::Room ClipStore::note_room(const CacheRoom::Ledger& ledger) {
  const auto taken = static_cast<double>(ledger.clip_bytes());
  const Room room{taken, taken + static_cast<double>(ledger.free_bytes())};
  const std::lock_guard lock(mutex_);
  return last_room_ = room;
}

double ClipStore::Room::pressure(double more) const {
  const double share = (taken + more) / std::max(whole, 1.0);
  return std::clamp((share - kAmpleShare) / (1 - kAmpleShare), 0.0, 1.0);
}

ClipStore::Room ClipStore::room_for(std::uint64_t bytes) {
  const auto is_ample = [&](Room room) { return room.pressure(static_cast<double>(bytes)) == 0; };
  if (const std::lock_guard lock(mutex_); is_ample(last_room_)) return last_room_;
  CacheRoom::Ledger ledger(room_);
  if (!ledger) return {};
  bring_up_to_date(ledger);
  Room room = note_room(ledger);
  if (!is_ample(room) && ledger.evict(std::min(bytes, kTidiedBytes))) room.whole = INFINITY;
  return ledger.save() ? room : Room{};
}

std::vector<ClipDraft> ClipStore::reserve(std::span<const ClipName> names) {
  std::vector<ClipDraft> drafts;
  CacheRoom::Ledger ledger(room_);
  if (!ledger) return drafts;
  bring_up_to_date(ledger);
  std::size_t count = 0;
  while (count < names.size() && ledger.add_clip(shelf_of(names[count].epoch), names[count].size)) ++count;
  note_room(ledger);
  if (!ledger.save()) return drafts;
  drafts.reserve(count);
  for (const ClipName& name : names.first(count))
    drafts.push_back({*this, name, fmt::format("{}.{:016x}", path_of(name), unique_number())});
  return drafts;
}

}  // namespace stoker
