#include "storage/http/http_source.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "base/buffer.h"
#include "base/threads.h"
#include "base/whole_number.h"
#include "storage/backends.h"
#include "storage/local_file.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

using Read = ByteSource::Read;

// Fetching a gap this small costs less than another request.
constexpr std::uint64_t kMaxGapBytes = 64 << 10;
// One connection to an object store carries some 100 MB/s, so a long range is fetched in pieces.
constexpr std::uint64_t kPieceBytes = 4 << 20;
constexpr std::size_t kPiecesInFlight = 16;

// From "Content-Range: bytes FIRST-LAST/TOTAL", or the Content-Length of a reply that has the whole object.
struct Extent {
  std::optional<std::uint64_t> offset;
  std::optional<std::uint64_t> total;
};

Extent extent_of(const HttpReply& reply) {
  const std::string_view range = reply.header("content-range");
  if (reply.status == 200 && range.empty()) return {0, whole_number(reply.header("content-length"))};
  const std::string_view from = range.substr(range.find(' ') + 1);
  return {whole_number(from.substr(0, from.find('-'))), whole_number(range.substr(range.find('/') + 1))};
}

// Empty if the server gives no way to tell one version from another.
std::string version_in(const HttpReply& reply) {
  const std::string_view etag = reply.header("etag");
  return etag.empty() ? std::string(reply.header("last-modified")) : version_of_etag(etag);
}

HttpRequest ranged_get(const Read& read) {
  return {.headers = {{"range", fmt::format("bytes={}-{}", read.offset, read.offset + read.out.size() - 1)}},
          .out = read.out};
}

// One request, and the reads that it serves.
struct Piece {
  ByteRange range;
  std::vector<Read> reads;
  std::shared_ptr<std::byte> buffer;  // If there is more than one read.
  Read rest;
};

std::vector<Piece> plan_pieces(std::span<const Read> reads) {
  std::vector<Read> parts;
  for (const auto& [offset, out] : reads) {
    for (std::size_t done = 0; done < out.size(); done += kPieceBytes)
      parts.push_back(
          {offset + done, out.subspan(done, std::min<std::size_t>(kPieceBytes, out.size() - done))});
  }
  std::sort(parts.begin(), parts.end(), [](const Read& a, const Read& b) { return a.offset < b.offset; });
  std::vector<Piece> pieces;
  for (const Read& part : parts) {
    const std::uint64_t end = part.offset + part.out.size();
    if (pieces.empty() || part.offset > pieces.back().range.end() + kMaxGapBytes ||
        end - pieces.back().range.offset > kPieceBytes) {
      pieces.push_back({{part.offset, 0}});
    }
    Piece& piece = pieces.back();
    piece.range.size = std::max(piece.range.size, end - piece.range.offset);
    piece.reads.push_back(part);
  }
  return pieces;
}

// A server that ignores Range sends the whole object for any part of it, so that is kept in a file without a
// name. The latest few are kept, and each thread's own latest, however many objects are open.
class WholeCopies {
 public:
  void keep(std::shared_ptr<ByteSource> copy) {
    // Others may push it out before this thread has read what it came for.
    thread_local std::shared_ptr<ByteSource> latest;
    latest = copy;
    const std::lock_guard lock(mutex_);
    copies_.push_back(std::move(copy));
    if (copies_.size() > kCount) copies_.pop_front();
  }

 private:
  static constexpr std::size_t kCount = 16;
  std::mutex mutex_;
  std::deque<std::shared_ptr<ByteSource>> copies_;
};

Descriptor temporary_file(const std::string& name) {
  std::error_code none;
  std::string path = std::filesystem::temp_directory_path(none) / "stoker-XXXXXX";
  Descriptor file(::mkostemp(path.data(), O_CLOEXEC));
  if (!file) {
    throw StorageError(fmt::format("{}: the server sends only whole files, and {} cannot be written: {}",
                                   name, path, std::generic_category().message(errno)));
  }
  ::unlink(path.c_str());
  return file;
}

// Every reply must show the version and the size that the first one did, so versions are never mixed.
class HttpSource final : public ByteSource {
 public:
  HttpSource(std::shared_ptr<const HttpTarget> target, std::string location, std::span<std::byte> first,
             bool try_head)
      : target_(std::move(target)), location_(std::move(location)) {
    if (first.empty() && try_head) {
      // The refusal of a HEAD has no body, so a GET follows to learn the cause.
      const HttpReply reply = http_call(*target_, {.method = "HEAD"});
      if (reply.ok() && learn(reply)) return;
    }
    std::byte one{};
    const std::span start =
        first.empty() ? std::span(&one, 1) : first.first(std::min(first.size(), kPieceBytes));
    HttpReply reply = http_call(*target_, ranged_get({0, start}));
    if (reply.status == 416) reply = http_call(*target_, {.out = start});  // It is empty.
    if (!reply.ok()) target_->fail_to_read(reply);
    if (extent_of(reply).offset != 0 || !learn(reply)) {
      learn_by_fetching();
      reply.received = 0;
    }
    const Read rest{reply.received, first.subspan(std::min<std::size_t>(reply.received, first.size()))};
    read_many({&rest, 1});
  }

  const std::string& name() const override { return target_->name(); }
  std::uint64_t size() const override { return size_; }
  bool has_latency() const override { return true; }

  Identity identity() const override {
    if (version_.empty()) return {};
    // A date has only whole seconds.
    return {location_, has_etag_ ? version_ : fmt::format("{} {}", size_, version_)};
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    const Read read{offset, within(size_, offset, out)};
    read_many({&read, 1});
    return read.out.size();
  }

  void read_many(std::span<const Read> reads) const override {
    const std::vector<Read> inside = within(size_, reads);
    if (inside.empty() || (!ignores_range_ && read_ranges(inside))) return;
    whole_copy()->read_many(inside);
  }

 private:
  struct Copy {
    std::mutex mutex;
    std::condition_variable made;
    bool making = false;
    std::weak_ptr<ByteSource> file;
  };

  // False if the reply does not tell the size.
  bool learn(const HttpReply& reply) {
    version_ = version_in(reply);
    has_etag_ = !reply.header("etag").empty();
    const std::optional<std::uint64_t> total = extent_of(reply).total;
    size_ = total.value_or(0);
    return total.has_value();
  }

  void check(const HttpReply& reply, std::optional<std::uint64_t> total) const {
    if (reply.status == 416) fail_as_changed(name());
    if (!reply.ok()) target_->fail_to_read(reply);
    if (version_in(reply) != version_ || total.value_or(size_) != size_) fail_as_changed(name());
  }

  // False if the server turns out to ignore Range.
  bool read_ranges(std::span<const Read> reads) const {
    std::vector<Piece> pieces = plan_pieces(reads);
    HttpCalls calls(*target_);
    for (std::size_t started = 0; started < pieces.size() || calls.pending() > 0;) {
      for (; started < pieces.size() && calls.pending() < kPiecesInFlight; ++started) {
        Piece& piece = pieces[started];
        if (piece.reads.size() > 1) piece.buffer = allocate_bytes(piece.range.size);
        piece.rest =
            piece.buffer ? Read{piece.range.offset, {piece.buffer.get(), piece.range.size}} : piece.reads[0];
        calls.start(ranged_get(piece.rest), started);
      }
      const auto [tag, reply] = calls.next();
      Piece& piece = pieces[tag];
      const Extent extent = extent_of(reply);
      check(reply, extent.total);
      if (extent.offset != piece.rest.offset || reply.received == 0) {
        ignores_range_ = true;
        return false;
      }
      // Some servers give no more than a set number of bytes at a time.
      piece.rest = {piece.rest.offset + reply.received, piece.rest.out.subspan(reply.received)};
      if (!piece.rest.out.empty()) {
        calls.start(ranged_get(piece.rest), tag);
      } else if (const std::shared_ptr<std::byte> buffer = std::move(piece.buffer)) {
        for (const auto& [offset, out] : piece.reads)
          std::memcpy(out.data(), buffer.get() + (offset - piece.range.offset), out.size());
      }
    }
    return true;
  }

  std::shared_ptr<ByteSource> whole_copy() const {
    Copy& copy = copy_.get();
    std::unique_lock lock(copy.mutex);
    wait_interruptibly(copy.made, lock, [&] { return !copy.making; });
    if (auto file = copy.file.lock()) return file;
    copy.making = true;
    lock.unlock();
    const auto done = [](Copy* made) {
      const std::lock_guard relock(made->mutex);
      made->making = false;
      made->made.notify_all();
    };
    const std::unique_ptr<Copy, decltype(done)> at_exit(&copy, done);
    const auto [reply, file] = fetch_whole();
    check(reply, reply.received);
    keep(file);
    return file;
  }

  // Only fetching it all tells its size.
  void learn_by_fetching() {
    const auto [reply, file] = fetch_whole();
    learn(reply);
    size_ = reply.received;
    ignores_range_ = true;
    keep(file);
  }

  std::pair<HttpReply, std::shared_ptr<ByteSource>> fetch_whole() const {
    Descriptor file = temporary_file(name());
    HttpReply reply = http_call(*target_, {.out_file = file.get()});
    if (reply.status != 200) target_->fail_to_read(reply);
    return {std::move(reply), adopt_local_file(std::move(file), name())};
  }

  void keep(const std::shared_ptr<ByteSource>& file) const {
    process_wide<WholeCopies>().keep(file);
    const std::lock_guard lock(copy_.get().mutex);
    copy_.get().file = file;
  }

  std::shared_ptr<const HttpTarget> target_;
  std::string location_;
  std::string version_;
  bool has_etag_ = false;
  std::uint64_t size_ = 0;
  mutable std::atomic<bool> ignores_range_ = false;
  PerProcess<Copy> copy_;
};

}  // namespace

std::shared_ptr<ByteSource> open_http_source(std::shared_ptr<const HttpTarget> target, std::string location,
                                             std::span<std::byte> first, bool try_head) {
  return std::make_shared<HttpSource>(std::move(target), std::move(location), first, try_head);
}

std::string version_of_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() >= 2 && etag.starts_with('"') && etag.ends_with('"'))
    etag = etag.substr(1, etag.size() - 2);
  return std::string(etag);
}

}  // namespace stoker
