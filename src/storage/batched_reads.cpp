#include "storage/batched_reads.h"

#include <fmt/core.h>
#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/buffer.h"
#include "stoker/interrupt.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

using Read = ByteSource::Read;

constexpr std::size_t kDepth = 16;
constexpr std::size_t kPieceBytes = 1 << 20;
// Of offsets, lengths and memory with O_DIRECT: enough for every logical block size in use.
constexpr std::size_t kAlignment = 4096;
constexpr std::size_t kSpareRings = 2;

std::uint64_t aligned_up(std::uint64_t number) { return (number + kAlignment - 1) / kAlignment * kAlignment; }

// One request to the kernel.
class Piece {
 public:
  // Takes the first bytes of `rest`.
  void take(Read& rest, bool direct) {
    const std::size_t skip = direct ? rest.offset % kAlignment : 0;
    const bool in_step = (reinterpret_cast<std::uintptr_t>(rest.out.data()) - rest.offset) % kAlignment == 0;
    std::size_t size = std::min(rest.out.size(), kPieceBytes - skip);
    const bool in_place = !direct || (in_step && skip == 0 && size >= kAlignment);
    if (direct && in_place) size -= size % kAlignment;
    wanted_ = {rest.offset, rest.out.first(size)};
    rest = {rest.offset + size, rest.out.subspan(size)};
    asked_ = in_place ? wanted_ : Read{wanted_.offset - skip, bounce_buffer(aligned_up(skip + size))};
    direct_ = direct;
  }

  const Read& asked() const { return asked_; }

  // Reads what the kernel's first `count` bytes left out, if anything. False at the end of the file.
  bool finish(int file, std::size_t count, const std::string& name) const {
    const std::size_t skip = wanted_.offset - asked_.offset;
    while (count < skip + wanted_.out.size()) {
      const std::size_t from = direct_ ? count - count % kAlignment : count;
      const ssize_t more = ::pread(file, asked_.out.data() + from, asked_.out.size() - from,
                                   static_cast<off_t>(asked_.offset + from));
      if (more < 0 && errno == EINTR) {
        poll_interrupt();
      } else if (more < 0) {
        throw StorageError(fmt::format("{}: reading at byte {} failed: {}", name, asked_.offset + from,
                                       std::generic_category().message(errno)));
      } else if (from + more <= count) {
        return false;
      } else {
        count = from + more;
      }
    }
    if (asked_.out.data() != wanted_.out.data())
      std::memcpy(wanted_.out.data(), asked_.out.data() + skip, wanted_.out.size());
    return true;
  }

 private:
  std::span<std::byte> bounce_buffer(std::size_t size) {
    if (size > capacity_) {
      bounce_ = allocate_bytes(size + kAlignment);
      capacity_ = size;
    }
    return {bounce_.get() + -reinterpret_cast<std::uintptr_t>(bounce_.get()) % kAlignment, size};
  }

  Read wanted_;
  Read asked_;
  bool direct_ = false;
  std::shared_ptr<std::byte> bounce_;
  std::size_t capacity_ = 0;
};

// Cuts reads into pieces.
class Pieces {
 public:
  Pieces(std::span<const Read> reads, bool direct) : reads_(reads), direct_(direct) {}

  bool next(Piece& piece) {
    for (; rest_.out.empty() && !reads_.empty(); reads_ = reads_.subspan(1)) rest_ = reads_.front();
    if (rest_.out.empty()) return false;
    piece.take(rest_, direct_);
    return true;
  }

 private:
  std::span<const Read> reads_;
  Read rest_;
  bool direct_;
};

class Ring {
 public:
  Ring() : status_(io_uring_queue_init(kDepth, &ring_, 0)) {
    for (Piece& piece : pieces_) idle_.push_back(&piece);
  }
  ~Ring() {
    if (status_ < 0) return;
    // The kernel writes into the caller's memory for as long as a read is in flight.
    for (io_uring_cqe* done = nullptr; in_flight() > io_uring_sq_ready(&ring_);) {
      const int status = io_uring_wait_cqe(&ring_, &done);
      if (status == 0) collect(*done);
      if (status < 0 && status != -EINTR) break;
    }
    io_uring_queue_exit(&ring_);
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  int status() const { return status_; }

  enum class Outcome { kDone, kEndOfFile, kRefused };
  // After any other outcome than kDone, or an exception, the ring must be destroyed.
  Outcome read(int file, Pieces pieces, const std::string& name) {
    for (;;) {
      for (; !idle_.empty() && pieces.next(*idle_.back()); idle_.pop_back()) {
        const Read& asked = idle_.back()->asked();
        io_uring_sqe* request = io_uring_get_sqe(&ring_);
        io_uring_prep_read(request, file, asked.out.data(), asked.out.size(), asked.offset);
        io_uring_sqe_set_data(request, idle_.back());
      }
      if (in_flight() == 0) return Outcome::kDone;
      const int status = io_uring_submit_and_wait(&ring_, 1);
      if (status < 0 && status != -EINTR) return Outcome::kRefused;
      poll_interrupt();
      if (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0) {
        // A read that failed is made again by pread(), which is judged by its own error.
        const std::size_t count = std::max(done->res, 0);
        if (!collect(*done).finish(file, count, name)) return Outcome::kEndOfFile;
      }
    }
  }

 private:
  std::size_t in_flight() const { return kDepth - idle_.size(); }

  Piece& collect(io_uring_cqe& done) {
    idle_.push_back(static_cast<Piece*>(io_uring_cqe_get_data(&done)));
    io_uring_cqe_seen(&ring_, &done);
    return *idle_.back();
  }

  io_uring ring_{};
  int status_;
  std::array<Piece, kDepth> pieces_;
  std::vector<Piece*> idle_;
};

class RingPool {
 public:
  std::unique_ptr<Ring> take() {
    if (forbidden_) return nullptr;
    if (const std::lock_guard lock(mutex_); !spare_.empty()) {
      std::unique_ptr<Ring> ring = std::move(spare_.back());
      spare_.pop_back();
      return ring;
    }
    auto ring = std::make_unique<Ring>();
    // A lack of memory or of descriptors may pass.
    if (ring->status() == -EPERM || ring->status() == -ENOSYS || ring->status() == -EACCES) forbidden_ = true;
    return ring->status() < 0 ? nullptr : std::move(ring);
  }

  void give_back(std::unique_ptr<Ring> ring) {
    const std::lock_guard lock(mutex_);
    if (spare_.size() < kSpareRings) spare_.push_back(std::move(ring));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Ring>> spare_;
  std::atomic<bool> forbidden_ = false;
};

}  // namespace

bool read_batch(int file, bool direct, std::span<const Read> reads, const std::string& name) {
  if (reads.size() > 1 || (reads.size() == 1 && reads[0].out.size() > kPieceBytes)) {
    auto& pool = process_wide<RingPool>();
    if (std::unique_ptr<Ring> ring = pool.take()) {
      const Ring::Outcome outcome = ring->read(file, {reads, direct}, name);
      if (outcome == Ring::Outcome::kDone) pool.give_back(std::move(ring));
      if (outcome != Ring::Outcome::kRefused) return outcome == Ring::Outcome::kDone;
    }
  }
  Pieces pieces(reads, direct);
  for (Piece piece; pieces.next(piece); poll_interrupt()) {
    if (!piece.finish(file, 0, name)) return false;
  }
  return true;
}

bool has_io_uring() { return process_wide<RingPool>().take() != nullptr; }

}  // namespace stoker
