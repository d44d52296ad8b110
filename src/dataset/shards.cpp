#include "dataset/shards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/parallel.h"
#include "base/text.h"
#include "base/threads.h"
#include "dataset/blobs.h"
#include "dataset/cached_record.h"
#include "dataset/manifests/column_types.h"
#include "dataset/manifests/manifest_limits.h"
#include "dataset/manifests/text_cells.h"
#include "dataset/manifests/text_stream.h"
#include "dataset/media_names.h"
#include "dataset/rows.h"
#include "dataset/tar.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

constexpr std::string_view kKeyRule = "a key ends at the first dot of a member's base name";

enum class Content { kBytes, kText, kLabel, kNumber };

Content content_of(std::string_view column) {
  const std::string_view last = column.substr(column.rfind('.') + 1);
  if (is_one_of(last, {"txt", "text", "transcript", "json", "jsn"})) return Content::kText;
  if (is_one_of(last, {"cls", "cls2"})) return Content::kLabel;
  return is_one_of(last, {"index", "inx", "id"}) ? Content::kNumber : Content::kBytes;
}

struct Name {
  std::string_view key;
  std::string column;  // Empty for a member that is no part of any row.
};

bool is_litter(std::string_view name) {
  for (std::size_t start = 0, end = 0; start < name.size(); start = end + 1) {
    end = std::min(name.find('/', start), name.size());
    const std::string_view part = name.substr(start, end - start);
    if (part == "." || part == "..") continue;
    if (is_hidden(part) || is_one_of(part, {"thumbs.db", "desktop.ini", "__meta__"})) return true;
  }
  return false;
}

Name split(std::string_view name) {
  const std::size_t dot = name.find('.', name.rfind('/') + 1);
  if (dot == std::string_view::npos || is_litter(name)) return {};
  return {name.substr(0, dot), ascii_lower(name.substr(dot + 1))};
}

bool may_describe_shard(std::string_view key) {
  const std::string_view top = key.substr(0, key.find('/'));
  return (top != key && top.starts_with("__") && top.ends_with("__")) ||
         is_one_of(key.substr(key.rfind('/') + 1), {"readme", "license"});
}

// The names of the columns to read, in lower case.
using Wanted = std::optional<std::set<std::string>>;

bool holds_text(const std::string& column, const Wanted& wanted) {
  return content_of(column) != Content::kBytes && (!wanted || wanted->contains(column));
}

// A key with media is always a row. Others may describe the shard, or have nothing that is wanted.
std::unordered_set<std::string_view> stray_keys(const std::vector<TarMember>& members, const Wanted& wanted) {
  const bool any_wanted = wanted && std::any_of(members.begin(), members.end(), [&](const TarMember& member) {
                            return wanted->contains(split(member.name).column);
                          });
  std::unordered_set<std::string_view> strays;
  const auto is_stray = [&](const Name& name, const TarMember& member) {
    return (may_describe_shard(name.key) || (any_wanted && !wanted->contains(name.column))) &&
           !names_media(member.name);
  };
  for (const TarMember& member : members) {
    if (const Name name = split(member.name); is_stray(name, member)) strays.insert(name.key);
  }
  if (strays.empty()) return strays;
  for (const TarMember& member : members) {
    if (const Name name = split(member.name); !is_stray(name, member)) strays.erase(name.key);
  }
  return strays;
}

struct Shard {
  std::string location;
  std::string name;  // For messages.
  std::string version;
};

struct ShardIndex {
  Shard shard;
  std::vector<TarMember> members;
};

ShardIndex index_of(const std::string& location, const Storage& storage, const Wanted& wanted) {
  const auto source = storage.open(location);
  const ByteSource::Identity identity = source->identity();
  ShardIndex index{{location, source->name(), identity.version}};
  const CachedRecord cached("shards", identity,
                            wanted ? fmt::format("2 of {}", fmt::join(*wanted, "/")) : "2");
  if (const auto record = cached.load()) {
    SavedReader in(*record);
    index.members.resize(in.number());
    for (TarMember& member : index.members) member = {in.text(), in.number(), in.number(), in.text()};
    return index;
  }
  index.members =
      read_tar(*source, [&](std::string_view name) { return holds_text(split(name).column, wanted); });
  SavedWriter out;
  out.number(index.members.size());
  for (const TarMember& member : index.members) {
    out.text(member.name);
    out.number(member.offset);
    out.number(member.size);
    out.text(member.content);
  }
  cached.store(std::move(out).finish());
  return index;
}

// Where every row's members are.
struct MemberPlaces {
  std::vector<Shard> shards;
  std::vector<std::int64_t> shard_ends;
  Column keys;
  std::vector<std::string> columns;
  std::vector<std::vector<ByteRange>> extents;  // By column, then by row. A member that a row lacks is at 0.

  const Shard& shard_of(std::int64_t row) const {
    return shards[std::upper_bound(shard_ends.begin(), shard_ends.end(), row) - shard_ends.begin()];
  }

  std::string member(std::size_t column, std::int64_t row) const {
    return fmt::format("{}.{}", keys.text_at(row), columns[column]);
  }

  std::string why_missing(std::size_t column, std::int64_t row) const {
    constexpr std::size_t kMostNamed = 8;
    std::vector<std::string> present;
    for (std::size_t other = 0; other < columns.size() && present.size() < kMostNamed; ++other) {
      if (extents[other][row].offset != 0) present.push_back(excerpt(member(other, row)));
    }
    return fmt::format("there is no member {} beside {}; {}", excerpt(member(column, row)),
                       fmt::join(present, ", "), kKeyRule);
  }
};

class Members final : public Blobs {
 public:
  Members(std::shared_ptr<const MemberPlaces> places, std::size_t column,
          std::shared_ptr<const Storage> storage)
      : places_(std::move(places)), column_(column), storage_(std::move(storage)) {}

  std::int64_t size() const override { return places_->keys.size(); }
  bool is_stored() const override { return true; }
  std::shared_ptr<const Storage> storage() const override { return storage_; }
  std::uint64_t digest(std::int64_t row) const override {
    const std::string_view key = places_->keys.text_at(row);
    return XXH3_64bits_withSeed(
        key.data(), key.size(),
        name_digest(places_->shard_of(row).location, places_->extents[column_][row].size));
  }

  Media media(std::int64_t row) const override {
    const std::string member = fmt::format("#{}", places_->member(column_, row));
    return {places_->shard_of(row).name + member,
            [places = places_, column = column_, row, member](const Storage& storage) {
              const Shard& shard = places->shard_of(row);
              const ByteRange extent = places->extents[column][row];
              if (extent.offset == 0)
                throw MissingCell(shard.name + member, places->why_missing(column, row));
              return slice_source(open_unchanged(storage, shard.location, shard.version), extent,
                                  shard.name + member);
            }};
  }

  std::string saved() const override {
    SavedWriter out;
    out.number(places_->shards.size());
    for (const Shard& shard : places_->shards) {
      for (const std::string* text : {&shard.location, &shard.name, &shard.version}) out.text(*text);
    }
    out.values(places_->shard_ends);
    out.text(places_->keys.text_bytes());
    out.values(places_->keys.text_offsets());
    out.number(places_->columns.size());
    for (std::size_t column = 0; column < places_->columns.size(); ++column) {
      out.text(places_->columns[column]);
      out.values(places_->extents[column]);
    }
    out.number(column_);
    return std::move(out).finish();
  }

 private:
  std::shared_ptr<const MemberPlaces> places_;
  std::size_t column_;
  std::shared_ptr<const Storage> storage_;
};

class TableBuilder {
 public:
  explicit TableBuilder(Wanted wanted) : wanted_(std::move(wanted)) {}

  // The members of a row need not be neighbours, since `tar` packs a folder in no particular order.
  void add(const ShardIndex& index) {
    const std::int64_t first_row = keys_.size();
    std::unordered_map<std::string_view, std::int64_t> rows;
    std::vector<Cell> cells;
    const std::unordered_set<std::string_view> strays = stray_keys(index.members, wanted_);
    for (const TarMember& member : index.members) {
      const Name name = split(member.name);
      if (name.column.empty() || strays.contains(name.key)) continue;
      const auto [row, is_new] = rows.try_emplace(name.key, keys_.size());
      if (is_new) keys_.add(name.key);
      cells.push_back({column_for(name.column), row->second, &member});
      check_shape(index.shard, member);
    }
    std::stable_sort(cells.begin(), cells.end(), [](const Cell& a, const Cell& b) {
      return std::pair(a.column, a.row) < std::pair(b.column, b.row);
    });
    for (std::vector<ByteRange>& extents : places_.extents) extents.resize(keys_.size());
    for (const Cell& cell : cells) {
      poll_at(cell.row - first_row + 1);
      ByteRange& extent = places_.extents[cell.column][cell.row];
      if (extent.offset != 0) {
        throw DataError(
            index.shard.name,
            fmt::format("members {} and {} claim the same column of the same row; {}",
                        excerpt((&cell - 1)->member->name), excerpt(cell.member->name), kKeyRule));
      }
      extent = {cell.member->offset, cell.member->size};
      if (!holds_text(places_.columns[cell.column], wanted_)) continue;
      pad(texts_[cell.column], cell.row);
      texts_[cell.column].add(text_of(*cell.member, index.shard));
    }
    places_.shards.push_back(index.shard);
    places_.shard_ends.push_back(keys_.size());
  }

  NamedColumns finish(const std::shared_ptr<const Storage>& storage) && {
    places_.keys = std::move(keys_).finish();
    const auto places = std::make_shared<const MemberPlaces>(std::move(places_));
    NamedColumns columns{{"__key__", places->keys}};
    for (std::size_t i = 0; i < places->columns.size(); ++i) {
      const std::string& name = places->columns[i];
      if (name == "__key__") continue;
      if (!holds_text(name, wanted_)) {
        columns.emplace_back(name, Column::of_blobs(std::make_shared<Members>(places, i, storage)));
        continue;
      }
      pad(texts_[i], places->keys.size());
      Column cells = std::move(texts_[i]).finish();
      if (content_of(name) != Content::kText) {
        require_all(*places, i, cells);
        cells = typed_column(content_of(name) == Content::kLabel ? "label" : name, cells);
      }
      columns.emplace_back(name, std::move(cells));
    }
    return columns;
  }

 private:
  struct Cell {
    std::size_t column = 0;
    std::int64_t row = 0;
    const TarMember* member = nullptr;
  };

  static void pad(TextCells& cells, std::int64_t rows) {
    while (cells.size() < rows) cells.add("");
  }

  static std::string text_of(const TarMember& member, const Shard& shard) {
    const std::string_view content = member.content;
    const bool is_plain = is_utf8(content) && !content.starts_with('\xef') &&
                          content.find('\r') == std::string_view::npos &&
                          content.find('\0') == std::string_view::npos;
    if (is_plain) return std::string(trim(content));
    return read_text(
        *memory_source(std::as_bytes(std::span(content)), nullptr, shard.name + "#" + member.name));
  }

  // A gap would turn every label into a float.
  static void require_all(const MemberPlaces& places, std::size_t column, const Column& cells) {
    for (std::int64_t row = 0; row < places.keys.size(); ++row) {
      if (!cells.text_at(row).empty()) continue;
      const std::string why = places.extents[column][row].offset == 0
                                  ? places.why_missing(column, row)
                                  : fmt::format("member {} is empty", excerpt(places.member(column, row)));
      throw DataError(places.shard_of(row).name, why + ", and columns= can leave a column out", row);
    }
  }

  std::size_t column_for(const std::string& name) {
    const auto [found, is_new] = column_numbers_.try_emplace(name, places_.columns.size());
    if (is_new) {
      places_.columns.push_back(name);
      places_.extents.emplace_back();
      texts_.emplace_back();
    }
    return found->second;
  }

  void check_shape(const Shard& shard, const TarMember& member) {
    const std::size_t columns = places_.columns.size();
    if (columns <= kMaxColumns && columns * keys_.size() <= kMaxGaps + kMaxGapsPerValue * ++members_) return;
    throw DataError(
        shard.name,
        fmt::format("its members share too few extensions to form a table: by {} there are {}; {}",
                    excerpt(member.name), columns, kKeyRule));
  }

  const Wanted wanted_;
  MemberPlaces places_;
  TextCells keys_;
  std::vector<TextCells> texts_;
  std::unordered_map<std::string, std::size_t> column_numbers_;
  std::size_t members_ = 0;
};

}  // namespace

std::shared_ptr<const Blobs> restore_shard_members(std::string_view saved,
                                                   std::shared_ptr<const Storage> storage) {
  SavedReader in(saved);
  MemberPlaces places;
  places.shards.resize(in.number());
  for (Shard& shard : places.shards) shard = {in.text(), in.text(), in.text()};
  places.shard_ends = in.values<std::int64_t>();
  std::string key_bytes = in.text();
  places.keys = Column::of_texts(std::move(key_bytes), in.values<std::int64_t>());
  for (std::uint64_t count = in.number(); count > 0; --count) {
    places.columns.push_back(in.text());
    places.extents.push_back(in.values<ByteRange>());
  }
  return std::make_shared<Members>(std::make_shared<const MemberPlaces>(std::move(places)), in.number(),
                                   std::move(storage));
}

NamedColumns read_shards(const std::vector<std::string>& locations,
                         const std::shared_ptr<const Storage>& storage,
                         const std::optional<std::vector<std::string>>& wanted) {
  Wanted names;
  if (wanted) {
    names.emplace();
    for (const std::string& name : *wanted) names->insert(ascii_lower(name));
  }
  // An index takes far more memory than the rows made of it, so only so many are held at once.
  constexpr std::size_t kShardsAtOnce = 128;
  TableBuilder table(names);
  if (locations.size() == 1) {
    table.add(index_of(locations.front(), *storage, names));
    return std::move(table).finish(storage);
  }
  for (std::size_t first = 0; first < locations.size(); first += kShardsAtOnce) {
    const auto indexes =
        std::make_shared<std::vector<ShardIndex>>(std::min(kShardsAtOnce, locations.size() - first));
    for (std::size_t i = 0; i < indexes->size(); ++i) (*indexes)[i].shard.location = locations[first + i];
    // Local disks also answer sooner with several reads in their queue.
    const int threads = is_remote(locations[first]) ? kRemoteThreads : std::max(usable_cores(), 8);
    for_each_in_parallel(indexes->size(), threads, [indexes, storage, names](std::size_t i) {
      (*indexes)[i] = index_of((*indexes)[i].shard.location, *storage, names);
    });
    for (const ShardIndex& index : *indexes) table.add(index);
  }
  return std::move(table).finish(storage);
}

}  // namespace stoker
