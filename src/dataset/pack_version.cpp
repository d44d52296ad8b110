#include "dataset/pack_version.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <utility>

#include "base/parallel.h"
#include "base/record.h"
#include "base/threads.h"
#include "dataset/rows.h"
#include "media/raw_bytes.h"
#include "storage/backends.h"
#include "storage/location.h"

namespace stoker {
namespace {

constexpr std::string_view kMagic = "STOKVER1";
constexpr std::size_t kChecksumBytes = 8;
constexpr std::int64_t kMaxVersions = 10'000'000;

void transfer(auto& io, MaybeConst<PackInventory> auto& inventory) {
  list(io, inventory.shards, [&](auto& shard) {
    io.text(shard.name);
    io.word(shard.stamp);
    numbers(io, shard.annexes.offset, shard.annexes.size);
  });
  list(io, inventory.items, [&](auto& item) {
    auto& [number, bytes, annex] = item.place;
    numbers(io, item.kind, item.named, item.shard);
    words(io, item.key, item.original.key, item.original.content);
    numbers(io, number, bytes.offset, bytes.size, annex.offset, annex.size);
  });
  list(io, inventory.failures, [&](auto& failure) {
    io.word(failure.key);
    texts(io, failure.path, failure.reason);
  });
}

void transfer_head(auto& io, MaybeConst<PackVersion> auto& version) {
  io.word(version.previous);
  numbers(io, version.created, version.rows);
  transfer(io, version.inventory);
}

// A shard's name becomes part of a path.
bool is_safe(const PackInventory& inventory) {
  return std::ranges::all_of(
             inventory.shards,
             [](const ShardLabel& shard) { return shard_name_of(shard.name + ".shard").has_value(); }) &&
         std::ranges::all_of(inventory.items, [&](const PackItem& item) {
           const bool is_member = item.kind == PackItem::Kind::kMember;
           return item.kind <= PackItem::Kind::kAbsent &&
                  item.shard < (is_member ? inventory.shards.size() : inventory.failures.size());
         });
}

enum CellKind : char { kInts = 'i', kFloats = 'f', kBools = 'b', kTexts = 't', kLists = 'l' };

void write_offsets(RecordWriter& out, std::span<const std::int64_t> offsets) {
  out.number(offsets.size() - 1);
  for (std::size_t i = 1; i < offsets.size(); ++i) out.number(offsets[i], offsets[i - 1]);
}

std::vector<std::int64_t> read_offsets(RecordReader& in) {
  std::vector<std::int64_t> offsets;
  in.count(offsets);
  offsets.push_back(0);
  for (std::size_t i = 1; i < offsets.size(); ++i) in.number(offsets[i], offsets[i - 1]);
  return offsets;
}

void write_cells(RecordWriter& out, const Column& cells) {
  poll_interrupt();
  if (cells.is_list()) {
    out.number(kLists);
    write_offsets(out, cells.list_offsets());
    write_cells(out, cells.items());
    out.number(cells.spelling() != nullptr);
    if (cells.spelling() != nullptr) write_cells(out, *cells.spelling());
  } else if (cells.type() == ColumnType::kInt) {
    const std::span<const std::int64_t> values = cells.ints();
    out.number(kInts);
    number_list(out, values);
  } else if (cells.type() == ColumnType::kFloat) {
    const std::span<const double> values = cells.floats();
    out.number(kFloats);
    word_list(out, values);
  } else if (cells.type() == ColumnType::kBool) {
    out.number(kBools);
    out.text(cells.bools());
  } else {
    out.number(kTexts);
    write_offsets(out, cells.text_offsets());
    out.text(cells.text_bytes());
  }
}

// Throws std::invalid_argument, as a Column does for offsets that are wrong.
Column read_cells(RecordReader& in, bool may_be_lists = true) {
  poll_interrupt();
  int kind = 0;
  in.number(kind);
  if (kind == kLists && may_be_lists) {
    std::vector<std::int64_t> offsets = read_offsets(in);
    Column items = read_cells(in, false);
    bool has_spelling = false;
    in.number(has_spelling);
    return Column::of_lists(std::move(items), std::move(offsets),
                            has_spelling ? std::optional(read_cells(in, false)) : std::nullopt);
  }
  if (kind == kInts) {
    std::vector<std::int64_t> values;
    number_list(in, values);
    return Column::of_ints(std::move(values));
  }
  if (kind == kFloats) {
    std::vector<double> values;
    word_list(in, values);
    return Column::of_floats(std::move(values));
  }
  if (kind == kBools) {
    std::vector<std::uint8_t> values;
    in.text(values);
    return Column::of_bools(std::move(values));
  }
  in.require(kind == kTexts);
  std::vector<std::int64_t> offsets = read_offsets(in);
  std::string bytes;
  in.text(bytes);
  return Column::of_texts(std::move(bytes), std::move(offsets));
}

bool fits(const PackColumn& column, const PackVersion& version) {
  const Column& items = column.cells.items();
  const auto is_item = [&](std::int64_t item) {
    return item >= -1 && item < std::ssize(version.inventory.items);
  };
  return column.cells.size() == version.rows &&
         (!column.is_bytes ||
          (items.type() == ColumnType::kInt && std::ranges::all_of(items.ints(), is_item)));
}

std::optional<PackVersion> parse_version(std::string_view bytes) {
  RecordReader in(bytes);
  PackVersion version;
  transfer_head(in, version);
  std::uint64_t columns = 0;
  in.number(columns);
  try {
    while (version.columns.size() < columns && in.sound()) {
      PackColumn& column = version.columns.emplace_back();
      in.text(column.name);
      numbers(in, column.is_media, column.is_bytes);
      column.cells = read_cells(in);
      in.require(fits(column, version));
    }
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
  if (!in.sound() || !is_safe(version.inventory)) return std::nullopt;
  return version;
}

PackVersion read_version(const ByteSource& file, std::int64_t number) {
  const std::string bytes = read_range(file, {0, file.size()});
  const auto damaged = [&](const char* detail) {
    return DataError(file.name(), fmt::format("version {} of the pack is damaged: {}; restore it from a copy",
                                              number, detail));
  };
  if (bytes.size() < kMagic.size() + kChecksumBytes || !bytes.starts_with(kMagic))
    throw damaged("its file does not begin like one");
  const std::string_view checked(bytes.data(), bytes.size() - kChecksumBytes);
  if (little_endian(bytes, checked.size(), kChecksumBytes) !=
      XXH3_64bits_withSeed(checked.data(), checked.size(), number))
    throw damaged("it fails its checksum");
  std::optional<PackVersion> version = parse_version(checked.substr(kMagic.size()));
  if (!version) throw damaged("its table cannot be read");
  version->checksum = little_endian(bytes, checked.size(), kChecksumBytes);
  return std::move(*version);
}

}  // namespace

void PackInventory::add(const PackInventory& later) {
  for (PackItem item : later.items) {
    item.shard += item.kind == PackItem::Kind::kMember ? shards.size() : failures.size();
    items.push_back(item);
  }
  shards.insert(shards.end(), later.shards.begin(), later.shards.end());
  failures.insert(failures.end(), later.failures.begin(), later.failures.end());
}

std::uint64_t name_key(std::string_view cell) { return XXH3_64bits(cell.data(), cell.size()); }

std::string write_inventory(const PackInventory& inventory) {
  std::string bytes;
  RecordWriter out(bytes);
  transfer(out, inventory);
  return bytes;
}

PackInventory read_inventory(std::string_view bytes) {
  RecordReader in(bytes);
  PackInventory inventory;
  transfer(in, inventory);
  if (!in.finished() || !is_safe(inventory)) throw std::invalid_argument("a saved pack is damaged");
  return inventory;
}

std::string write_version(const PackVersion& version, std::int64_t number) {
  std::string bytes(kMagic);
  RecordWriter out(bytes);
  transfer_head(out, version);
  list(out, version.columns, [&](const PackColumn& column) {
    out.text(column.name);
    numbers(out, column.is_media, column.is_bytes);
    write_cells(out, column.cells);
  });
  out.word(XXH3_64bits_withSeed(bytes.data(), bytes.size(), number));
  return bytes;
}

std::string version_location(std::string_view pack, std::int64_t number) {
  return join_location(pack, fmt::format("versions/{:08}.rows", number));
}

std::string hint_location(std::string_view pack) { return join_location(pack, "latest"); }

std::shared_ptr<ByteSource> open_if_there(const Storage& storage, const std::string& location) {
  try {
    return storage.open(location);
  } catch (const DataError& error) {
    if (!is_remote(location) && error.reason().starts_with("cannot be opened")) throw;
    return nullptr;
  } catch (const AccessRefused&) {
    return nullptr;
  }
}

std::optional<std::string> read_marker(const std::string& pack, const Storage& storage) {
  const std::shared_ptr<ByteSource> file = open_if_there(storage, join_location(pack, kPackMarker));
  if (!file) return std::nullopt;
  std::string text = read_text(*file, 0, 1 << 16);
  const nlohmann::json marker = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const bool is_ours = marker.is_object() && marker.contains("format") &&
                       marker["format"] == kPackFormatName && marker.contains("format_version") &&
                       marker["format_version"].is_number_unsigned();
  if (!is_ours) throw DataError(file->name(), "is damaged: it is not the JSON that marks a pack");
  if (const nlohmann::json& format = marker["format_version"]; format != kPackFormatVersion) {
    throw DataError(file->name(),
                    fmt::format("the pack has format {}, and this Stoker reads format {}; upgrade it",
                                format.dump(), kPackFormatVersion));
  }
  return text;
}

std::int64_t latest_version(const std::string& pack, const Storage& storage) {
  std::int64_t there = 0;
  try {
    const std::shared_ptr<ByteSource> file = open_if_there(storage, hint_location(pack));
    const std::string hint = file ? read_text(*file, 0, 8) : "";
    std::from_chars(hint.data(), hint.data() + hint.size(), there);
  } catch (const DataError&) {
    there = 0;  // It may not be read, or a writer is replacing it.
  }
  there = std::clamp<std::int64_t>(there, 0, kMaxVersions);
  while (there < kMaxVersions && open_if_there(storage, version_location(pack, there + 1))) {
    poll_interrupt();
    ++there;
  }
  return there;
}

void read_versions(const std::string& pack, const std::shared_ptr<const Storage>& storage, std::int64_t last,
                   std::vector<PackVersion>& versions) {
  const std::int64_t first = std::ssize(versions) + 1;
  if (first > last) return;
  const auto read = [pack, storage](std::int64_t number) {
    return read_version(*storage->open(version_location(pack, number)), number);
  };
  PackVersion newest = read(last);  // First, so that a wrong number claims no memory.
  const auto later = std::make_shared<std::vector<PackVersion>>(last - first);
  for_each_in_parallel(
      later->size(), is_remote(pack) ? kRemoteThreads : usable_cores(),
      [read, later, first](std::size_t i) { (*later)[i] = read(first + static_cast<std::int64_t>(i)); });
  later->push_back(std::move(newest));
  for (PackVersion& version : *later) {
    if (version.previous != (versions.empty() ? 0 : versions.back().checksum)) {
      throw DataError(without_secrets(version_location(pack, std::ssize(versions) + 1)),
                      "does not follow from the version before it: the folder mixes the files of two packs");
    }
    versions.push_back(std::move(version));
  }
}

}  // namespace stoker
