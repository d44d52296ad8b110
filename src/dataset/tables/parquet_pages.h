// Finding the cells of a Parquet column of bytes, so that one can be read without its neighbours.
//
// Parquet's libraries read whole pages, and writers put a thousand videos into one. But a page without
// compression holds each cell as it is, and Snappy compresses every 64 KiB on its own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/parquet.h"

namespace stoker {

class PageIndex {
 public:
  /// Nothing for another codec or encoding, and for pages that make no sense. A library must judge those.
  static std::optional<PageIndex> build(const std::shared_ptr<ByteSource>& file, const ParquetChunk& chunk);
  static PageIndex restore(std::string_view saved);
  std::string saved() const;
  std::uint64_t memory_bytes() const;

  /// Null for a null cell.
  std::shared_ptr<ByteSource> open(const std::shared_ptr<ByteSource>& file, std::int64_t cell,
                                   const std::string& name) const;

  struct Page {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;             ///< Once decompressed.
    std::vector<std::uint64_t> blocks;  ///< Where in the file each of Snappy's starts, and the last one ends.
  };
  struct Cell {
    std::int64_t page = -1;  ///< None for a null cell.
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

 private:
  class Builder;

  std::vector<Page> pages_;
  std::vector<Cell> cells_;
};

}  // namespace stoker
