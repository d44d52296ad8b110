// Any bytes give a DataError, or a table whose cells can all be read and which survives being saved.
#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <span>
#include <string>

#include "dataset/shards.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

class OneShard final : public Storage {
 public:
  explicit OneShard(std::string bytes) : bytes_(std::move(bytes)) {}
  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return memory_source(std::as_bytes(std::span(bytes_)), nullptr, location);
  }

 private:
  std::string bytes_;
};

// No mutation would get past a checksum, so a block whose checksum starts with '!' is given the right one.
void mend_checksums(std::string& bytes) {
  for (std::size_t at = 0; at + 512 <= bytes.size(); at += 512) {
    if (bytes[at + 148] != '!') continue;
    bytes.replace(at + 148, 8, 8, ' ');
    const auto* block = reinterpret_cast<const unsigned char*>(bytes.data() + at);
    bytes.replace(at + 148, 6, fmt::format("{:06o}", std::accumulate(block, block + 512, 0)));
  }
}

void check_cells(const Column& column, const std::shared_ptr<const Storage>& storage,
                 std::size_t shard_bytes) {
  const Column copy = Column::of_blobs(Blobs::restore(column.blob_stores().front()->saved(), storage));
  for (std::int64_t row = 0; row < column.size(); ++row) {
    try {
      const std::string cell = column.bytes_at(row);
      require(cell.size() < shard_bytes && cell == copy.bytes_at(row));
    } catch (const DataError& error) {
      require(error.reason().starts_with("there is no member"));
    }
  }
}

}  // namespace
}  // namespace stoker

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace stoker;
  std::string bytes(data, data + size);
  mend_checksums(bytes);
  const auto storage = std::make_shared<OneShard>(std::move(bytes));
  NamedColumns columns;
  try {
    columns = read_shards({"shard.tar"}, storage, std::nullopt);
  } catch (const DataError& error) {
    require(error.path().starts_with("shard.tar"));
    return 0;
  }
  require(Dataset::from_columns(columns, "/").fingerprint().size() == 32);
  for (const auto& [name, column] : columns) {
    if (column.type() == ColumnType::kBytes) check_cells(column, storage, size);
  }
  return 0;
}
