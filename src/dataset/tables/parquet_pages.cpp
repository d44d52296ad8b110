#include "dataset/tables/parquet_pages.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

#include "dataset/manifests/skimmer.h"
#include "dataset/saved_form.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

constexpr std::uint64_t kSnappyBlock = 64 << 10;

struct Unreadable {};

void require(bool holds) {
  if (!holds) throw Unreadable{};
}

// Takes numbers from a stretch of an object, or of memory.
class Cursor {
 public:
  Cursor(Skimmer& skimmer, std::uint64_t at, std::uint64_t end) : skimmer_(&skimmer), at_(at), end_(end) {}
  explicit Cursor(std::string_view bytes) : bytes_(bytes), end_(bytes.size()) {}

  std::uint64_t at() const { return at_; }

  void skip(std::uint64_t size) {
    require(size <= end_ - at_);
    at_ += size;
  }
  /// The next `size` bytes, as a cursor of their own.
  Cursor split(std::uint64_t size) {
    Cursor part = *this;
    skip(size);
    part.end_ = at_;
    return part;
  }
  std::string_view take(std::uint64_t size) {
    skip(size);
    const std::string_view taken =
        skimmer_ != nullptr ? skimmer_->read(at_ - size, size) : bytes_.substr(at_ - size, size);
    require(taken.size() == size);
    return taken;
  }
  std::uint64_t little_endian(std::uint64_t size) {
    std::uint64_t value = 0;
    take(size).copy(reinterpret_cast<char*>(&value), size);
    return value;
  }
  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      require(shift < 64);
      const std::uint64_t byte = little_endian(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
  }

 private:
  Skimmer* skimmer_ = nullptr;
  std::string_view bytes_;
  std::uint64_t at_ = 0;
  std::uint64_t end_ = 0;
};

// So many bytes that follow in the stream, or with a distance so many that were written before.
struct SnappyElement {
  std::uint64_t length = 0;
  std::uint64_t distance = 0;
};

SnappyElement next_element(Cursor& in, std::uint64_t written, std::uint64_t block_size) {
  const std::uint64_t tag = in.little_endian(1);
  const std::uint64_t kind = tag & 3;
  const std::uint64_t high = tag >> 2;
  SnappyElement element{high + 1};
  if (kind == 0 && high >= 60) element.length = in.little_endian(high - 59) + 1;
  if (kind == 1) element = {(high & 7) + 4, (high >> 3) << 8 | in.little_endian(1)};
  if (kind >= 2) element.distance = in.little_endian(kind == 2 ? 2 : 4);
  require((kind == 0 || element.distance > 0) && element.distance <= written &&
          element.length <= block_size - written);
  return element;
}

std::vector<std::uint64_t> find_snappy_blocks(Cursor in, std::uint64_t size) {
  require(in.varint() == size);
  std::vector<std::uint64_t> blocks{in.at()};
  for (std::uint64_t start = 0; start < size; start += kSnappyBlock) {
    const std::uint64_t block_size = std::min(kSnappyBlock, size - start);
    for (std::uint64_t written = 0; written < block_size;) {
      const SnappyElement element = next_element(in, written, block_size);
      if (element.distance == 0) in.skip(element.length);
      written += element.length;
    }
    blocks.push_back(in.at());
  }
  return blocks;
}

void append_snappy_block(Cursor in, std::uint64_t block_size, std::string& out) {
  for (const std::size_t start = out.size(); out.size() - start < block_size;) {
    const auto [length, distance] = next_element(in, out.size() - start, block_size);
    if (distance == 0) out += in.take(length);
    for (std::uint64_t i = 0; distance > 0 && i < length; ++i) out += out[out.size() - distance];
  }
}

// Some blocks of a page, decompressed as they are read.
class SnappyBlocks final : public ByteSource {
 public:
  SnappyBlocks(std::shared_ptr<ByteSource> file, std::vector<std::uint64_t> blocks, std::uint64_t size)
      : file_(std::move(file)), blocks_(std::move(blocks)), size_(size) {}

  const std::string& name() const override { return file_->name(); }
  std::uint64_t size() const override { return size_; }
  bool has_latency() const override { return file_->has_latency(); }

  Identity identity() const override {
    Identity identity = file_->identity();
    if (!identity.location.empty()) identity.location += fmt::format("\nsnappy {}", blocks_.front());
    return identity;
  }

  void expect(ByteRange range, Need need) const override {
    if (range.offset >= size_ || range.size == 0) return;
    const std::uint64_t start = blocks_[range.offset / kSnappyBlock];
    file_->expect({start, blocks_[(std::min(range.end(), size_) - 1) / kSnappyBlock + 1] - start}, need);
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    if (offset >= size_ || out.empty()) return 0;
    const std::uint64_t count = std::min<std::uint64_t>(out.size(), size_ - offset);
    const std::uint64_t first = offset / kSnappyBlock;
    const std::uint64_t last = (offset + count - 1) / kSnappyBlock;
    std::shared_ptr<const Decoded> decoded = latest();
    if (!decoded || first < decoded->first || last > decoded->last) decoded = decode(first, last);
    return decoded->bytes.copy(reinterpret_cast<char*>(out.data()), count,
                               offset - decoded->first * kSnappyBlock);
  }

 private:
  struct Decoded {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::string bytes;
  };

  std::shared_ptr<const Decoded> latest() const {
    const std::lock_guard lock(mutex_);
    return latest_;
  }

  std::shared_ptr<const Decoded> decode(std::uint64_t first, std::uint64_t last) const {
    std::string packed(blocks_[last + 1] - blocks_[first], '\0');
    packed.resize(file_->read_at(blocks_[first], std::as_writable_bytes(std::span(packed))));
    auto decoded = std::make_shared<Decoded>(Decoded{first, last});
    decoded->bytes.reserve((last + 1 - first) * kSnappyBlock);
    try {
      Cursor in(packed);
      for (std::uint64_t block = first; block <= last; ++block) {
        append_snappy_block(in.split(blocks_[block + 1] - blocks_[block]),
                            std::min(kSnappyBlock, size_ - block * kSnappyBlock), decoded->bytes);
      }
    } catch (const Unreadable&) {
      throw DataError(name(),
                      fmt::format("is damaged: the page at byte {} cannot be decompressed", blocks_[first]));
    }
    const std::lock_guard lock(mutex_);
    return latest_ = std::move(decoded);
  }

  const std::shared_ptr<ByteSource> file_;
  const std::vector<std::uint64_t> blocks_;
  const std::uint64_t size_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Decoded> latest_;  // Demuxers read a packet at a time.
};

std::shared_ptr<ByteSource> open_in_page(const std::shared_ptr<ByteSource>& file, const PageIndex::Page& page,
                                         std::uint64_t offset, std::uint64_t size, const std::string& name) {
  if (page.blocks.empty() || size == 0)
    return slice_source(file, {page.offset + (page.blocks.empty() ? offset : 0), size}, name);
  const std::uint64_t first = offset / kSnappyBlock;
  const std::uint64_t end = (offset + size - 1) / kSnappyBlock + 1;
  const auto blocks = std::make_shared<SnappyBlocks>(
      file, std::vector(page.blocks.begin() + first, page.blocks.begin() + end + 1),
      std::min(page.size, end * kSnappyBlock) - first * kSnappyBlock);
  return slice_source(blocks, {offset - first * kSnappyBlock, size}, name);
}

// The numbers and booleans of a page's header, which is a struct in Thrift's compact protocol. Field 2 of the
// struct in field 5 is at 502.
class Header {
 public:
  explicit Header(Cursor& in) { read_struct(in, 0, 0); }

  bool has(std::int64_t field) const { return fields_.contains(field); }
  std::uint64_t operator[](std::int64_t field) const {
    require(has(field) && fields_.at(field) >= 0 && fields_.at(field) <= INT32_MAX);
    return fields_.at(field);
  }

 private:
  enum Type { kStop, kTrue, kFalse, kByte, kShort, kInt, kLong, kDouble, kBinary, kStruct = 12 };

  static std::int64_t zigzag(std::uint64_t bits) {
    return static_cast<std::int64_t>(bits >> 1 ^ -(bits & 1));
  }

  void read_struct(Cursor& in, std::int64_t parent, int depth) {
    for (std::int64_t id = 0;;) {
      const std::uint64_t tag = in.little_endian(1);
      const std::uint64_t type = tag & 15;
      if (type == kStop) return;
      id = tag >> 4 != 0 ? id + static_cast<std::int64_t>(tag >> 4) : zigzag(in.varint());
      require(id > 0 && id < 100 && depth < 4 && (type <= kBinary || type == kStruct));
      const std::int64_t field = parent * 100 + id;
      if (type == kTrue || type == kFalse) fields_[field] = type == kTrue ? 1 : 0;
      if (type == kShort || type == kInt || type == kLong) fields_[field] = zigzag(in.varint());
      if (type == kByte || type == kDouble) in.skip(type == kByte ? 1 : 8);
      if (type == kBinary) in.skip(in.varint());
      if (type == kStruct) read_struct(in, field, depth + 1);
    }
  }

  std::map<std::int64_t, std::int64_t> fields_;
};

// Parquet's mixture of runs and of packed bits.
std::vector<std::uint32_t> read_hybrid(Cursor in, std::uint64_t bits, std::uint64_t count) {
  require(bits <= 32);
  std::vector<std::uint32_t> values;
  while (values.size() < count) {
    const std::uint64_t head = in.varint();
    const std::uint64_t left = count - values.size();
    if ((head & 1) == 0) {
      values.insert(values.end(), std::min(head >> 1, left), in.little_endian((bits + 7) / 8));
      continue;
    }
    std::uint64_t pool = 0;
    std::uint64_t pooled = 0;
    for (std::uint64_t n = std::min(std::min(head >> 1, left) * 8, left); n > 0; --n) {
      for (; pooled < bits; pooled += 8) pool |= in.little_endian(1) << pooled;
      values.push_back(pool & ((std::uint64_t{1} << bits) - 1));
      pool >>= bits;
      pooled -= bits;
    }
  }
  return values;
}

}  // namespace

class PageIndex::Builder {
 public:
  Builder(std::shared_ptr<ByteSource> file, const ParquetChunk& chunk)
      : file_(std::move(file)), chunk_(chunk) {}

  PageIndex build() && {
    require(chunk_.codec == "UNCOMPRESSED" || chunk_.codec == "SNAPPY");
    require(chunk_.offset <= file_->size() && chunk_.size <= file_->size() - chunk_.offset);
    require(chunk_.values >= 0 && chunk_.values <= kMaxValues);
    Skimmer skimmer(*file_, chunk_.offset + chunk_.size);
    Cursor in(skimmer, chunk_.offset, chunk_.offset + chunk_.size);
    while (values_ < static_cast<std::uint64_t>(chunk_.values)) {
      const Header header(in);
      read_page(header, in.split(header[kStoredSize]));
    }
    require(std::ssize(index_.cells_) == chunk_.cells);
    return std::move(index_);
  }

 private:
  static constexpr std::int64_t kMaxValues = 1 << 26;
  // From parquet.thrift.
  enum PageType { kData = 0, kDictionary = 2, kDataV2 = 3 };
  enum Encoding { kPlain = 0, kPlainDictionary = 2, kRle = 3, kRleDictionary = 8 };
  enum Field {
    kType = 1,
    kSize = 2,
    kStoredSize = 3,
    kCount = 501,
    kEncoding = 502,
    kDefinitionEncoding = 503,
    kRepetitionEncoding = 504,
    kDictionaryCount = 701,
    kDictionaryEncoding = 702,
    kCountV2 = 801,
    kEncodingV2 = 804,
    kDefinitionBytesV2 = 805,
    kRepetitionBytesV2 = 806,
    kIsCompressedV2 = 807
  };

  void read_page(const Header& header, Cursor stored) {
    const std::uint64_t type = header[kType];
    require(type == kData || type == kDictionary || type == kDataV2);
    const std::uint64_t count = header[type == kData     ? kCount
                                       : type == kDataV2 ? kCountV2
                                                         : kDictionaryCount];
    if (type != kDictionary) require((values_ += count) <= static_cast<std::uint64_t>(chunk_.values));
    std::uint64_t size = header[kSize];
    std::uint64_t stored_size = header[kStoredSize];
    bool is_compressed = chunk_.codec == "SNAPPY";
    std::vector<std::uint32_t> levels;
    if (type == kDataV2) {
      stored.skip(header[kRepetitionBytesV2]);
      levels = read_levels(stored.split(header[kDefinitionBytesV2]), count);
      const std::uint64_t level_bytes = header[kRepetitionBytesV2] + header[kDefinitionBytesV2];
      require(level_bytes <= size);
      size -= level_bytes;
      stored_size -= level_bytes;
      is_compressed =
          is_compressed && size > 0 && (!header.has(kIsCompressedV2) || header[kIsCompressedV2] == 1);
    }
    require(is_compressed || size <= stored_size);
    index_.pages_.push_back(
        {stored.at(), size, is_compressed ? find_snappy_blocks(stored, size) : std::vector<std::uint64_t>{}});
    const auto content = open_in_page(file_, index_.pages_.back(), 0, size, file_->name());
    Skimmer skimmer(*content);
    Cursor in(skimmer, 0, size);

    if (type == kDictionary) {
      require(header[kDictionaryEncoding] == kPlain || header[kDictionaryEncoding] == kPlainDictionary);
      for (dictionary_.clear(); dictionary_.size() < count;) dictionary_.push_back(next_plain(in));
      return;
    }
    if (type == kData) {
      require(!chunk_.is_repeated || header[kRepetitionEncoding] == kRle);
      require(chunk_.value_level == 0 || header[kDefinitionEncoding] == kRle);
      if (chunk_.is_repeated) in.skip(in.little_endian(4));
      levels = read_levels(in.split(chunk_.value_level > 0 ? in.little_endian(4) : 0), count);
    }
    read_cells(in, levels, header[type == kData ? kEncoding : kEncodingV2]);
  }

  std::vector<std::uint32_t> read_levels(Cursor in, std::uint64_t count) const {
    if (chunk_.value_level == 0) return std::vector<std::uint32_t>(count);
    return read_hybrid(in, std::bit_width(chunk_.value_level), count);
  }

  Cell next_plain(Cursor& in) const {
    const std::uint64_t size = in.little_endian(4);
    return {std::ssize(index_.pages_) - 1, in.split(size).at(), size};
  }

  void read_cells(Cursor in, const std::vector<std::uint32_t>& levels, std::uint64_t encoding) {
    require(encoding == kPlain || encoding == kPlainDictionary || encoding == kRleDictionary);
    std::vector<std::uint32_t> entries;
    const auto present = std::count(levels.begin(), levels.end(), chunk_.value_level);
    if (encoding != kPlain && present > 0) {
      const std::uint64_t bits = in.little_endian(1);
      entries = read_hybrid(in, bits, present);
    }
    for (auto entry = entries.begin(); const std::uint32_t level : levels) {
      if (level < chunk_.cell_level) continue;
      Cell& cell = index_.cells_.emplace_back();
      if (level != chunk_.value_level) continue;
      require(encoding == kPlain || *entry < dictionary_.size());
      cell = encoding == kPlain ? next_plain(in) : dictionary_[*entry++];
    }
  }

  const std::shared_ptr<ByteSource> file_;
  const ParquetChunk& chunk_;
  PageIndex index_;
  std::vector<Cell> dictionary_;
  std::uint64_t values_ = 0;
};

std::optional<PageIndex> PageIndex::build(const std::shared_ptr<ByteSource>& file,
                                          const ParquetChunk& chunk) {
  try {
    return Builder(file, chunk).build();
  } catch (const Unreadable&) {
    return std::nullopt;
  }
}

std::string PageIndex::saved() const {
  SavedWriter out;
  out.values(cells_);
  out.number(pages_.size());
  for (const Page& page : pages_) {
    out.number(page.offset);
    out.number(page.size);
    out.values(page.blocks);
  }
  return std::move(out).finish();
}

PageIndex PageIndex::restore(std::string_view saved) {
  SavedReader in(saved);
  PageIndex index;
  index.cells_ = in.values<Cell>();
  index.pages_.resize(in.number());
  for (Page& page : index.pages_) page = {in.number(), in.number(), in.values<std::uint64_t>()};
  return index;
}

std::uint64_t PageIndex::memory_bytes() const {
  std::uint64_t bytes = cells_.size() * sizeof(Cell);
  for (const Page& page : pages_) bytes += sizeof(Page) + page.blocks.size() * sizeof(std::uint64_t);
  return bytes;
}

std::shared_ptr<ByteSource> PageIndex::open(const std::shared_ptr<ByteSource>& file, std::int64_t cell,
                                            const std::string& name) const {
  const Cell& found = cells_.at(cell);
  return found.page < 0 ? nullptr : open_in_page(file, pages_[found.page], found.offset, found.size, name);
}

}  // namespace stoker
