#include "dataset/packed.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "base/whole_number.h"
#include "dataset/blobs.h"
#include "dataset/columns.h"
#include "dataset/manifests/manifest.h"
#include "dataset/media_path.h"
#include "dataset/saved_form.h"

namespace stoker {
namespace {

// Past these, an annex is read by itself, which is one more request the first time that its file is used.
constexpr std::uint64_t kMaxKeptBytesOfShard = 8 << 20;
constexpr std::uint64_t kMaxKeptBytes = 256 << 20;

std::int64_t version_to_read(const std::string& pack, const OpenOptions& options) {
  if (!options.version) {
    if (const std::int64_t latest = latest_version(pack, *options.storage)) return latest;
    throw DataError(without_secrets(pack),
                    "is a pack that is not finished; run the same `stoker pack` again, or wait for it");
  }
  const std::string& text = *options.version;
  const std::int64_t number = whole_number<std::int64_t>(text).value_or(0);
  if (number > 0 && open_if_there(*options.storage, version_location(pack, number))) return number;
  throw DataError(without_secrets(pack),
                  fmt::format("has no version {}; they count from 1, and the latest is {}", excerpt(text),
                              latest_version(pack, *options.storage)));
}

}  // namespace

PackedItems::PackedItems(std::string pack, PackInventory inventory, std::shared_ptr<const Storage> storage)
    : pack_(std::move(pack)),
      inventory_(std::move(inventory)),
      storage_(std::move(storage)),
      slots_(std::bit_ceil(inventory_.items.size() * 3 / 2 + 1), -1),
      kept_(inventory_.shards.size()) {
  for (std::int64_t index = 0; const PackItem& item : inventory_.items) {
    if (item.named) slots_[slot_of(item.key)] = index;
    ++index;
  }
}

std::size_t PackedItems::slot_of(std::uint64_t key) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = key & mask;
  while (slots_[slot] >= 0 && inventory_.items[slots_[slot]].key != key) slot = (slot + 1) & mask;
  return slot;
}

const PackItem* PackedItems::item_named(std::string_view cell) const {
  const std::int64_t index = slots_[slot_of(name_key(cell))];
  return index < 0 ? nullptr : &inventory_.items[index];
}

const PackItem* PackedItems::item_in(const Column& items, std::int64_t item) const {
  if (items.type() == ColumnType::kText) return item_named(items.text_at(item));
  if (items.type() != ColumnType::kBytes) return nullptr;
  const auto [store, index] = items.blob_at(item);
  if (store == this) return &inventory_.items[index];
  // Joined with a column of bytes, text has become blobs that are paths.
  const Media media = store != nullptr ? store->media(index) : Media{};
  return media.opener ? nullptr : item_named(media.location);
}

std::optional<Media> PackedItems::find(std::string_view cell) const {
  const PackItem* item = item_named(cell);
  if (item == nullptr) return std::nullopt;
  return media_of(*item, without_secrets(path_of(cell)));
}

Media PackedItems::media_of(const PackItem& item, std::string_view name) const {
  if (item.kind != PackItem::Kind::kMember) {
    const PackFailure& failure = inventory_.failures[item.shard];
    return {failure.path, [failure, kind = item.kind](const Storage&) -> std::shared_ptr<ByteSource> {
              if (kind == PackItem::Kind::kAbsent) throw MissingCell(failure.path, failure.reason);
              throw DataError(failure.path, failure.reason + " (when it was packed)");
            }};
  }
  std::string shard = shard_location(pack_, inventory_.shards[item.shard].name);
  std::string location = member_location(shard, item.place.number, name);
  auto opener = [self = shared_from_this(), &item, shard = std::move(shard),
                 shown = without_secrets(location)](const Storage& storage) {
    return open_member(storage.open(shard), self->inventory_.shards[item.shard].stamp, item.place, shown,
                       [self, number = item.shard](const ByteSource& content, ByteRange annex) {
                         return self->read_annex(number, content, annex);
                       });
  };
  return {std::move(location), std::move(opener)};
}

std::string PackedItems::read_annex(std::uint32_t shard, const ByteSource& content, ByteRange annex) const {
  const ByteRange all = inventory_.shards[shard].annexes;
  KeptAnnexes& kept = kept_[shard];
  auto none = KeptAnnexes::kNone;
  if (content.has_latency() && all.size <= kMaxKeptBytesOfShard && kept_bytes_ + all.size <= kMaxKeptBytes &&
      kept.state.compare_exchange_strong(none, KeptAnnexes::kClaimed)) {
    try {
      kept.bytes = read_range(content, all);
      kept_bytes_ += all.size;
      kept.state = KeptAnnexes::kThere;
    } catch (const DataError&) {
      kept.bytes.clear();  // The claim stays, so that only the damaged annex fails.
    } catch (...) {
      kept.state = KeptAnnexes::kNone;
      throw;
    }
  }
  const std::uint64_t start = annex.offset - all.offset;
  if (kept.state == KeptAnnexes::kThere && start <= all.size && annex.size <= all.size - start)
    return kept.bytes.substr(start, annex.size);
  return read_range(content, annex);
}

std::string PackedItems::saved() const {
  SavedWriter out;
  out.text(pack_);
  out.text(write_inventory(inventory_));
  return std::string(kSavedTag) + std::move(out).finish();
}

std::shared_ptr<const Blobs> PackedItems::from_saved(std::string_view saved,
                                                     std::shared_ptr<const Storage> storage) {
  SavedReader in(saved.substr(kSavedTag.size()));
  std::string pack = in.text();
  return std::make_shared<PackedItems>(std::move(pack), read_inventory(in.text()), std::move(storage));
}

PackRows join_versions(const std::string& pack, std::span<const PackVersion> versions,
                       std::shared_ptr<const Storage> storage) {
  PackInventory inventory;
  for (const PackVersion& version : versions) inventory.add(version.inventory);
  const auto items = std::make_shared<const PackedItems>(pack, std::move(inventory), std::move(storage));

  std::vector<NamedColumns> tables;
  std::int64_t earlier_items = 0;
  for (const PackVersion& version : versions) {
    NamedColumns& table = tables.emplace_back();
    for (const PackColumn& column : version.columns) {
      Column& cells = table.emplace_back(column.name, column.cells).second;
      if (!column.is_bytes) continue;
      std::vector<std::int64_t> indices;
      for (const std::int64_t item : cells.items().ints())
        indices.push_back(item < 0 ? -1 : earlier_items + item);
      cells = cells.with_items(Column::of_blobs({items}, std::move(indices)));
    }
    earlier_items += std::ssize(version.inventory.items);
  }
  return {tables.size() == 1 ? std::move(tables[0]) : stack(tables), items};
}

std::optional<Dataset> read_pack(const std::string& folder, const OpenOptions& options) {
  const std::string pack = absolute_root(folder);
  if (!read_marker(pack, *options.storage)) return std::nullopt;
  refuse_table_options(options, fmt::format("{} is a pack", without_secrets(pack)));
  const std::int64_t version = version_to_read(pack, options);
  std::vector<PackVersion> versions;
  read_versions(pack, options.storage, version, versions);
  try {
    PackRows rows = join_versions(pack, versions, options.storage);
    return Dataset::from_columns(std::move(rows.columns), options.root.value_or(pack))
        .with_versions({std::to_string(version)})
        .with_holders({std::move(rows.items)});
  } catch (const std::invalid_argument& error) {
    throw DataError(without_secrets(pack), fmt::format("its table is damaged: {}", error.what()));
  }
}

}  // namespace stoker
