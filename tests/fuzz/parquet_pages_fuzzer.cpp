// Any bytes give no index, or one whose cells read alike whole, in pieces, and after being saved.
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>

#include "dataset/blobs.h"
#include "dataset/tables/parquet_pages.h"

// The first three bytes stand for the footer.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace stoker;
  if (size < 3) return 0;
  const ParquetChunk chunk{.codec = (data[0] & 1) != 0 ? "SNAPPY" : "UNCOMPRESSED",
                           .offset = 3,
                           .size = size - 3,
                           .values = data[1],
                           .cells = data[2],
                           .is_repeated = (data[0] & 2) != 0,
                           .cell_level = data[0] >> 2 & 3U,
                           .value_level = data[0] >> 4 & 7U};
  const auto file = memory_source(std::as_bytes(std::span(data, size)), nullptr);
  const auto index = PageIndex::build(file, chunk);
  if (!index) return 0;
  const PageIndex copy = PageIndex::restore(index->saved());
  for (std::int64_t cell = 0; cell < chunk.cells; ++cell) {
    const auto source = index->open(file, cell, "cell");
    if (!source) continue;
    const std::string whole = read_whole(*source);
    const std::uint64_t half = whole.size() / 2;
    const auto rest = slice_source(copy.open(file, cell, "cell"), {half, whole.size() - half}, "rest");
    if (whole.size() != source->size() || read_whole(*rest) != whole.substr(half)) std::abort();
  }
  return 0;
}
