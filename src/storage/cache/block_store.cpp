#include "storage/cache/block_store.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/buffer.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kPageBytes = 64 << 10;
constexpr std::size_t kStoredPageBytes = kPageBytes + sizeof(std::uint64_t);
constexpr std::chrono::nanoseconds kTouchInterval = 1min;
constexpr std::chrono::nanoseconds kFullInterval = 1min;

std::int64_t now_ns() { return nanoseconds(std::chrono::system_clock::now()); }

// The file system's own idea of now lags, and could put a use before the start of its run.
std::array<timespec, 2> used_now() {
  const std::int64_t now = now_ns();
  return {{{0, UTIME_OMIT}, {now / 1'000'000'000, now % 1'000'000'000}}};
}

std::size_t stored_size(std::size_t size) {
  return size + (size + kPageBytes - 1) / kPageBytes * sizeof(std::uint64_t);
}

int shard_of(const Block& block) { return CacheRoom::shard_of(block.key_high); }

}  // namespace

std::string BlockStore::path_of(const Block& block) const {
  return fmt::format("{}/{:016x}{:016x}", room_.shard_path(shard_of(block)), block.key_high, block.key_low);
}

bool BlockStore::is_due_for_touch(const timespec& used) const {
  return nanoseconds(used) < std::max(room_.run_start_ns(), now_ns() - kTouchInterval.count());
}

bool BlockStore::read(const Block& block, std::size_t offset, std::span<std::byte> out) const {
  const Descriptor file(::open(path_of(block).c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return false;
  const std::size_t first = offset / kPageBytes;
  const std::size_t end = (offset + out.size() + kPageBytes - 1) / kPageBytes;
  const std::size_t size =
      std::min(end * kStoredPageBytes, stored_size(block.size)) - first * kStoredPageBytes;
  const std::shared_ptr<std::byte> pages = allocate_bytes(size);
  if (!std::cmp_equal(::pread(file.get(), pages.get(), size, static_cast<off_t>(first * kStoredPageBytes)),
                      size))
    return false;
  for (std::size_t page = first; page < end; ++page) {
    const std::span bytes(pages.get() + (page - first) * kStoredPageBytes,
                          std::min(kPageBytes, block.size - page * kPageBytes));
    const std::uint64_t right = checksum_of_piece(block.key_high, block.key_low, page, bytes);
    if (std::memcmp(bytes.data() + bytes.size(), &right, sizeof right) != 0) return false;
    const auto wanted = bytes.subspan(page == first ? offset % kPageBytes : 0);
    const std::size_t count = std::min(wanted.size(), out.size());
    std::memcpy(out.data(), wanted.data(), count);
    out = out.subspan(count);
  }
  if (is_due_for_touch(status.st_mtim)) ::futimens(file.get(), used_now().data());
  return true;
}

bool BlockStore::touch(const Block& block) const {
  const std::string path = path_of(block);
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !std::cmp_equal(status.st_size, stored_size(block.size)))
    return false;
  if (is_due_for_touch(status.st_mtim)) ::utimensat(AT_FDCWD, path.c_str(), used_now().data(), 0);
  return true;
}

void BlockStore::store(const Block& block, std::span<const std::byte> bytes) const {
  const std::string path = path_of(block);
  const Descriptor file = reserve(block, path);
  if (!file) return note_full();
  const std::shared_ptr<std::byte> pages = allocate_bytes(stored_size(block.size));
  for (std::size_t page = 0; page * kPageBytes < bytes.size(); ++page) {
    const auto part =
        bytes.subspan(page * kPageBytes, std::min(kPageBytes, bytes.size() - page * kPageBytes));
    const std::uint64_t sum = checksum_of_piece(block.key_high, block.key_low, page, part);
    std::memcpy(std::copy(part.begin(), part.end(), pages.get() + page * kStoredPageBytes), &sum, sizeof sum);
  }
  if (write_fully(file.get(), 0, {pages.get(), stored_size(block.size)})) {
    ::futimens(file.get(), used_now().data());
  } else {
    ::unlink(path.c_str());
    note_full();
  }
}

Descriptor BlockStore::reserve(const Block& block, const std::string& path) const {
  if (touch(block)) return Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  CacheRoom::Ledger ledger(room_);
  if (!ledger) return Descriptor();
  if (touch(block)) return Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  const bool fits = ledger.add_block(shard_of(block), stored_size(block.size));
  if (!ledger.save() || !fits) return Descriptor();
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(stored_size(block.size))) != 0) return Descriptor();
  return file;
}

void BlockStore::note_full() const { full_until_ns_ = now_ns() + kFullInterval.count(); }

bool BlockStore::is_full() const { return now_ns() < full_until_ns_; }

}  // namespace stoker
