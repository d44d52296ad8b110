// Columns of bytes that stay in their Parquet files. A Parquet library reads the footer, and describes them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset.h"

namespace stoker {

/// One row group's share of a column.
struct ParquetChunk {
  std::int64_t row_group = 0;
  std::int64_t leaf = 0;  ///< The column's number in the file.
  std::string codec;      ///< As Parquet names it.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::int64_t values = 0;  ///< As the footer counts them: with nulls, and with empty lists.
  std::int64_t cells = 0;   ///< The rows, or the items of their lists.
  bool is_repeated = false;
  /// The definition levels at which there is a cell, and at which it is not null.
  std::uint32_t cell_level = 0;
  std::uint32_t value_level = 0;
};

struct ParquetColumn {
  std::string location;
  std::string version;  ///< Of the file, as in ByteSource::Identity.
  std::string name;
  std::vector<ParquetChunk> chunks;
  /// For each cell, the path that stands in for it if it is null. May be empty.
  Column paths;
  std::string root;
  /// All the cells of a chunk that Stoker cannot read in part. Any thread may call it.
  std::function<Column(const std::shared_ptr<ByteSource>& file, const ParquetChunk& chunk)> read_chunk;
};

/// Reads nothing yet.
std::shared_ptr<const Blobs> parquet_blobs(ParquetColumn column, std::shared_ptr<const Storage> storage);

}  // namespace stoker
