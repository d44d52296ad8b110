#include "stoker/parquet.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "base/recent.h"
#include "dataset/blobs.h"
#include "dataset/cached_record.h"
#include "dataset/media_path.h"
#include "dataset/tables/parquet_pages.h"
#include "stoker/errors.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

constexpr std::uint64_t kRecentChunkBytes = std::uint64_t{256} << 20;

struct Memory {
  Recent<PageIndex> indexes{kRecentChunkBytes};  // Null where there can be none.
  Recent<Column> chunks{kRecentChunkBytes};
};

// A cell in memory, with an identity under which its video's index can be cached.
class UnpackedCell final : public ByteSource {
 public:
  UnpackedCell(std::string bytes, std::string name, Identity identity)
      : bytes_(std::move(bytes)), name_(std::move(name)), identity_(std::move(identity)) {}

  const std::string& name() const override { return name_; }
  std::uint64_t size() const override { return bytes_.size(); }
  Identity identity() const override { return identity_; }
  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    return offset >= size() ? 0 : bytes_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
  }

 private:
  std::string bytes_;
  std::string name_;
  Identity identity_;
};

std::uint64_t unpacked_limit() {
  const char* gibibytes = std::getenv("STOKER_UNPACKED_GIB");
  return std::min(gibibytes != nullptr ? std::strtoull(gibibytes, nullptr, 10) : 16, 1ULL << 30) << 30;
}

// One chunk of a file that is open.
class OpenChunk {
 public:
  OpenChunk(const ParquetColumn& column, const ParquetChunk& chunk, std::shared_ptr<ByteSource> file)
      : column_(column),
        chunk_(chunk),
        file_(std::move(file)),
        identity_(file_->identity()),
        part_(fmt::format("1 {} {}", chunk.row_group, chunk.leaf)),
        key_(fmt::format("{}\n{}\n{}", identity_.location.empty() ? column.location : identity_.location,
                         identity_.version, part_)) {}

  /// Null for a null cell.
  std::shared_ptr<ByteSource> open(std::int64_t cell, const std::string& name) const {
    if (const auto pages = index()) return pages->open(file_, cell, name);
    std::optional<std::string> bytes = unpacked(cell).load();
    if (!bytes) bytes = whole()->bytes_at(cell);
    if (bytes->empty()) return nullptr;
    ByteSource::Identity identity = identity_;
    if (!identity.location.empty()) identity.location += fmt::format("\ncell {} {}", part_, cell);
    return std::make_shared<UnpackedCell>(std::move(*bytes), name, std::move(identity));
  }

 private:
  std::shared_ptr<const PageIndex> index() const {
    return process_wide<Memory>().indexes.get(key_, 0, [&]() -> Recent<PageIndex>::Made {
      const CachedRecord cached("pages", identity_, part_);
      const std::optional<std::string> record = cached.load();
      std::optional<PageIndex> pages = record ? PageIndex::restore(*record) : PageIndex::build(file_, chunk_);
      if (!pages) return {};
      if (!record) cached.store(pages->saved());
      const std::uint64_t bytes = pages->memory_bytes();
      return {std::make_shared<const PageIndex>(std::move(*pages)), bytes};
    });
  }

  CachedRecord unpacked(std::int64_t cell) const {
    const std::uint64_t limit = unpacked_limit();
    return {"unpacked", limit > 0 ? identity_ : ByteSource::Identity{}, fmt::format("{} {}", part_, cell),
            limit};
  }

  // A shuffled epoch wants the other cells long after this one, so they go to disk.
  std::shared_ptr<const Column> whole() const {
    return process_wide<Memory>().chunks.get(key_, chunk_.size, [&]() -> Recent<Column>::Made {
      const auto cells = std::make_shared<const Column>(column_.read_chunk(file_, chunk_));
      if (cells->size() != chunk_.cells)
        throw DataError(
            file_->name(),
            fmt::format("is damaged: row group {} has other rows than the footer says", chunk_.row_group));
      std::uint64_t total = 0;
      for (std::int64_t cell = 0; cell < cells->size(); ++cell) {
        poll_interrupt();
        std::string bytes = cells->bytes_at(cell);
        total += bytes.size();
        if (chunk_.size >= kWorthUnpacking && chunk_.size / cells->size() >= kWorthAFile)
          unpacked(cell).store(std::move(bytes));
      }
      return {cells, total};
    });
  }

  static constexpr std::uint64_t kWorthUnpacking = 256 << 10;
  static constexpr std::uint64_t kWorthAFile = 1 << 10;

  const ParquetColumn& column_;
  const ParquetChunk& chunk_;
  const std::shared_ptr<ByteSource> file_;
  const ByteSource::Identity identity_;
  const std::string part_;
  const std::string key_;
};

class ParquetBlobs final : public Blobs, public std::enable_shared_from_this<ParquetBlobs> {
 public:
  ParquetBlobs(ParquetColumn column, std::shared_ptr<const Storage> storage)
      : column_(std::move(column)), storage_(std::move(storage)) {
    for (const ParquetChunk& chunk : column_.chunks) starts_.push_back(starts_.back() + chunk.cells);
  }

  std::int64_t size() const override { return starts_.back(); }
  bool is_stored() const override { return true; }
  std::shared_ptr<const Storage> storage() const override { return storage_; }

  std::uint64_t digest(std::int64_t index) const override {
    const std::array<std::uint64_t, 2> numbers{static_cast<std::uint64_t>(index),
                                               column_.chunks[chunk_of(index)].size};
    return XXH3_64bits_withSeed(numbers.data(), sizeof numbers, name_digest(column_.location, 0));
  }

  Media media(std::int64_t index) const override {
    return {name_of(index), [self = shared_from_this(), index](const Storage& storage) {
              return self->open(index, storage);
            }};
  }

 private:
  std::size_t chunk_of(std::int64_t index) const {
    return std::upper_bound(starts_.begin(), starts_.end(), index) - starts_.begin() - 1;
  }

  std::string name_of(std::int64_t index) const {
    return fmt::format("{}#{}[{}]", without_secrets(column_.location), column_.name, index);
  }

  std::shared_ptr<ByteSource> open(std::int64_t index, const Storage& storage) const {
    const std::size_t chunk = chunk_of(index);
    const OpenChunk opened(column_, column_.chunks[chunk],
                           open_unchanged(storage, column_.location, column_.version));
    if (auto cell = opened.open(index - starts_[chunk], name_of(index))) return cell;
    if (index < column_.paths.size() && !column_.paths.text_at(index).empty())
      return storage.open(locate_media(column_.root, column_.paths.text_at(index)));
    return memory_source({}, nullptr, name_of(index));
  }

  const ParquetColumn column_;
  const std::shared_ptr<const Storage> storage_;
  std::vector<std::int64_t> starts_{0};
};

}  // namespace

std::shared_ptr<const Blobs> parquet_blobs(ParquetColumn column, std::shared_ptr<const Storage> storage) {
  return std::make_shared<ParquetBlobs>(std::move(column), std::move(storage));
}

}  // namespace stoker
