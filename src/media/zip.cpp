#include "media/zip.h"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <new>

#include "media/raw_bytes.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

constexpr std::uint64_t kSeeZip64 = UINT32_MAX;
constexpr int kStored = 0;
constexpr int kDeflated = 8;
constexpr std::uint64_t kMaxDeflateRatio = 1032;

[[noreturn]] void fail_as_bad_archive(const ByteSource& source, std::string_view cause) {
  throw DataError(source.name(), fmt::format("is a damaged ZIP archive: {}", cause));
}

// Bytes of the file that are at hand, and spare a read of any range inside them.
struct Known {
  std::uint64_t offset = 0;
  std::string_view bytes;

  std::string read(const ByteSource& source, std::uint64_t from, std::uint64_t size) const {
    if (from > source.size() || size > source.size() - from)
      fail_as_bad_archive(source, "it points past its own end");
    if (from >= offset && from + size <= offset + bytes.size())
      return std::string(bytes.substr(from - offset, size));
    std::string fetched = read_text(source, from, size);
    if (fetched.size() < size) throw DataError(source.name(), "changed while it was being read");
    return fetched;
  }
};

std::string read_directory(const ByteSource& source, std::string_view head) {
  constexpr std::size_t kEndBytes = 22, kLocatorBytes = 20, kZip64EndBytes = 56;
  std::string tail;
  std::size_t end = std::string::npos;
  // Only a long comment puts the record further from the end.
  for (const std::uint64_t reach : {8 << 10, 66 << 10}) {
    const std::uint64_t size = std::min(reach, source.size());
    if (size < kEndBytes || (end != std::string::npos && end >= kLocatorBytes)) break;
    tail = Known{0, head}.read(source, source.size() - size, size);
    end = tail.rfind("PK\5\6", size - kEndBytes);
  }
  if (end == std::string::npos) {
    throw DataError(source.name(), "is a truncated ZIP archive: the list of members at its end is missing");
  }
  const Known known{source.size() - tail.size(), tail};
  if (end < kLocatorBytes || tail.compare(end - kLocatorBytes, 4, "PK\6\7") != 0) {
    return known.read(source, little_endian(tail, end + 16, 4), little_endian(tail, end + 12, 4));
  }
  const std::string record =
      known.read(source, little_endian(tail, end - kLocatorBytes + 8, 8), kZip64EndBytes);
  if (!record.starts_with("PK\6\6")) fail_as_bad_archive(source, "its zip64 record is missing");
  return known.read(source, little_endian(record, 48, 8), little_endian(record, 40, 8));
}

// Those of the three numbers that overflowed follow in an extra field, in this order.
void widen(StoredBytes& bytes, std::string_view extra) {
  while (extra.size() >= 4) {
    std::string_view field = extra.substr(4, little_endian(extra, 2, 2));
    const bool is_zip64 = little_endian(extra, 0, 2) == 1;
    extra.remove_prefix(4 + field.size());
    if (!is_zip64) continue;
    for (std::uint64_t* number : {&bytes.size, &bytes.packed_size, &bytes.offset}) {
      if (*number != kSeeZip64 || field.size() < 8) continue;
      *number = little_endian(field, 0, 8);
      field.remove_prefix(8);
    }
  }
}

class Inflater {
 public:
  Inflater(const ByteSource& source, const StoredBytes& bytes, std::uint64_t read_size, std::string_view head)
      : source_(source),
        head_{0, head},
        read_size_(read_size),
        next_(bytes.offset),
        end_(bytes.offset + bytes.packed_size) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() { inflateEnd(&stream_); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  void fill(std::span<std::byte> out) {
    constexpr std::size_t kStepBytes = 16 << 20;
    while (!out.empty()) {
      poll_interrupt();
      if (stream_.avail_in == 0 && next_ < end_) {
        input_ = head_.read(source_, next_, std::min(read_size_, end_ - next_));
        next_ += input_.size();
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = input_.size();
      }
      const std::size_t step = std::min(out.size(), kStepBytes);
      stream_.next_out = reinterpret_cast<Bytef*>(out.data());
      stream_.avail_out = step;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      out = out.subspan(step - stream_.avail_out);
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      if (status == Z_OK || (status == Z_STREAM_END && out.empty())) continue;
      fail_as_bad_archive(source_, stream_.msg != nullptr ? stream_.msg : "a member ends early");
    }
  }

 private:
  const ByteSource& source_;
  Known head_;
  std::uint64_t read_size_;
  std::uint64_t next_;
  std::uint64_t end_;
  std::string input_;
  z_stream stream_{};
};

}  // namespace

std::vector<ZipMember> list_zip(const ByteSource& source, std::string_view head) {
  constexpr std::size_t kEntryBytes = 46;
  const std::string directory = read_directory(source, head);
  std::vector<ZipMember> members;
  for (std::string_view rest = directory; !rest.empty();) {
    if (rest.size() < kEntryBytes || !rest.starts_with("PK\1\2"))
      fail_as_bad_archive(source, "its list of members is garbled");
    const auto field = [&](std::size_t offset, std::size_t size) {
      return little_endian(rest, offset, size);
    };
    const std::size_t name_size = field(28, 2), extra_size = field(30, 2);
    const std::size_t size = kEntryBytes + name_size + extra_size + field(32, 2);
    if (size > rest.size()) fail_as_bad_archive(source, "its list of members is cut short");
    const auto method = static_cast<int>(field(10, 2));
    members.push_back({.name = std::string(rest.substr(kEntryBytes, name_size)),
                       .bytes = {.offset = field(42, 4),
                                 .packed_size = field(20, 4),
                                 .size = field(24, 4),
                                 .deflated = method == kDeflated,
                                 .crc = static_cast<std::uint32_t>(field(16, 4))},
                       .method = method,
                       .encrypted = (field(8, 2) & 1) != 0});
    widen(members.back().bytes, rest.substr(kEntryBytes + name_size, extra_size));
    rest.remove_prefix(size);
  }
  return members;
}

StoredBytes open_zip_member(const ByteSource& source, const ZipMember& member, std::string_view head) {
  constexpr std::size_t kHeaderBytes = 30;
  if (member.encrypted) throw DataError(source.name(), "is encrypted; unpack it first");
  if (member.method != kStored && member.method != kDeflated) {
    throw DataError(source.name(),
                    fmt::format("is compressed by ZIP method {}, and Stoker reads only deflate; save it "
                                "with numpy.savez or numpy.savez_compressed",
                                member.method));
  }
  StoredBytes bytes = member.bytes;
  const std::string header = Known{0, head}.read(source, bytes.offset, kHeaderBytes);
  if (!header.starts_with("PK\3\4")) fail_as_bad_archive(source, "a member is not where it is listed");
  bytes.offset += kHeaderBytes + little_endian(header, 26, 2) + little_endian(header, 28, 2);
  const bool fits =
      bytes.offset <= source.size() && bytes.packed_size <= source.size() - bytes.offset &&
      (bytes.deflated ? bytes.size / kMaxDeflateRatio <= bytes.packed_size : bytes.size == bytes.packed_size);
  if (!fits) fail_as_bad_archive(source, "a member claims more bytes than the file can hold");
  return bytes;
}

std::string peek(const ByteSource& source, const StoredBytes& bytes, std::uint64_t size,
                 std::string_view head) {
  constexpr std::uint64_t kReadBytes = 2 << 10;
  size = std::min(size, bytes.size);
  if (!bytes.deflated) return Known{0, head}.read(source, bytes.offset, size);
  std::string start(size, '\0');
  Inflater(source, bytes, std::max(size, kReadBytes), head).fill(std::as_writable_bytes(std::span(start)));
  return start;
}

void unpack(const ByteSource& source, const StoredBytes& bytes, std::uint64_t skip, std::uint32_t skipped_crc,
            std::span<std::byte> out) {
  constexpr std::uint64_t kReadBytes = 8 << 20;
  if (bytes.deflated) {
    Inflater inflater(source, bytes, kReadBytes, {});
    std::vector<std::byte> skipped(skip);
    inflater.fill(skipped);
    inflater.fill(out);
  } else if (!out.empty() && source.read_at(bytes.offset + skip, out) < out.size()) {
    throw DataError(source.name(), "changed while it was being read");
  }
  if (bytes.crc && crc_of(out, skipped_crc) != *bytes.crc)
    fail_as_bad_archive(source, "a member fails its CRC check");
}

std::uint32_t crc_of(std::span<const std::byte> bytes, std::uint32_t before) {
  if (bytes.empty()) return before;  // zlib takes a null pointer for a reset.
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace stoker
