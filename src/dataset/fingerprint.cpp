#include "dataset/fingerprint.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/text.h"
#include "dataset/rows.h"
#include "storage/location.h"

namespace stoker {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are hashed as little-endian bytes");

class Hasher {
 public:
  Hasher() { XXH3_128bits_reset(&state_); }

  template <typename Range>
  void add_all(const Range& values) {
    constexpr std::size_t kStepBytes = 16 << 20;
    for (auto bytes = std::as_bytes(std::span(values.data(), values.size())); !bytes.empty();) {
      poll_interrupt();
      const std::size_t step = std::min(bytes.size(), kStepBytes);
      XXH3_128bits_update(&state_, bytes.data(), step);
      bytes = bytes.subspan(step);
    }
  }

  void add(std::uint64_t number) { XXH3_128bits_update(&state_, &number, sizeof number); }

  Fingerprint finish() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return {hash.high64, hash.low64};
  }

 private:
  XXH3_state_t state_{};
};

bool holds_signature(std::string_view text) {
  return text.find("ignature=") != text.npos || text.find("sig=") != text.npos;
}

// A presigned URL that has expired and been signed again still names the same row.
Column without_signatures(const Column& texts) {
  if (!holds_signature(texts.text_bytes())) return texts;
  std::vector<std::string> cells;
  for (std::int64_t row = 0; row < texts.size(); ++row) {
    poll_at(row);
    const std::string_view cell = texts.text_at(row);
    const bool is_signed = scheme_of(cell).starts_with("http") && holds_signature(cell);
    cells.push_back(is_signed ? stable_location(cell) : std::string(cell));
  }
  return Column::of_texts(cells);
}

void add_values(Hasher& hasher, const Column& column) {
  // Which NaN an operation yields depends on the CPU.
  constexpr std::uint64_t kOneNan = 0x7ff8'0000'0000'0000;
  if (column.spelling() != nullptr) {
    add_values(hasher, *column.spelling());
    return;
  }
  if (column.is_list()) {
    hasher.add('l');
    hasher.add_all(column.list_offsets());
    if (column.items().size() > 0) add_values(hasher, column.items());
    return;
  }
  switch (column.type()) {
    case ColumnType::kInt:
      hasher.add('i');
      hasher.add_all(column.ints());
      break;
    case ColumnType::kFloat:
      hasher.add('f');
      for (std::int64_t row = 0; const double value : column.floats()) {
        poll_at(row++);
        hasher.add(std::isnan(value) ? kOneNan : std::bit_cast<std::uint64_t>(value));
      }
      break;
    case ColumnType::kBool:
      hasher.add('b');
      hasher.add_all(column.bools());
      break;
    case ColumnType::kBytes:
      hasher.add('y');
      for (std::int64_t row = 0; row < column.size(); ++row) {
        if (row % 64 == 0) poll_interrupt();
        const auto [store, index] = column.blob_at(row);
        hasher.add(store == nullptr ? 0 : store->digest(index));
      }
      break;
    case ColumnType::kText: {
      const Column texts = without_signatures(column);
      hasher.add('t');
      hasher.add_all(texts.text_offsets());
      hasher.add_all(texts.text_bytes());
      break;
    }
  }
}

}  // namespace

Fingerprint fingerprint_of(std::span<const std::string> names, std::span<const Column> columns) {
  std::multimap<std::string, const Column*> by_name;
  for (std::size_t i = 0; i < names.size(); ++i) by_name.emplace(folded(names[i]), &columns[i]);
  Hasher hasher;
  for (const auto& [name, column] : by_name) {
    hasher.add(name.size());
    hasher.add_all(name);
    hasher.add(column->size());
    add_values(hasher, *column);
  }
  return hasher.finish();
}

}  // namespace stoker
