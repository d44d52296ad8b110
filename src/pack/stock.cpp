#include "pack/stock.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/parallel.h"
#include "base/threads.h"
#include "storage/location.h"

namespace stoker {
namespace {

[[noreturn]] void fail_as_incomplete(const std::string& file) {
  throw DataError(
      without_secrets(file),
      "is part of the pack, and is missing or damaged; restore it from a copy, or pack to another place");
}

// The keys of names, as the sources had them, under which the pack has taken different files.
std::unordered_set<std::uint64_t> names_of_several_files(const PackedItems& packed) {
  std::unordered_map<std::uint64_t, std::uint64_t> content_of;
  std::unordered_set<std::uint64_t> keys;
  for (const PackItem& item : packed.inventory().items) {
    const auto [key, content] = item.original;
    if (item.kind == PackItem::Kind::kMember && content_of.try_emplace(key, content).first->second != content)
      keys.insert(key);
  }
  return keys;
}

}  // namespace

Stock::Stock(std::string dest, std::shared_ptr<const Storage> storage, std::span<const PackVersion> versions)
    : dest_(std::move(dest)), storage_(std::move(storage)) {
  std::vector<std::string> names;
  for (const Storage::Entry& entry :
       storage_->list(shards_folder(dest_)).value_or(std::vector<Storage::Entry>{})) {
    if (std::optional<std::string> name = shard_name_of(entry.name)) names.push_back(std::move(*name));
  }
  std::ranges::sort(names);
  read_directories(std::move(names), /*must_be_sound=*/false);
  for (const PackVersion& version : versions) {
    for (const ShardLabel& shard : version.inventory.shards) {
      if (!known_->has_shard(shard)) fail_as_incomplete(shard_location(dest_, shard.name));
    }
  }
  // Listed before the latest is sought again, so that a version made meanwhile leaves no gap.
  const auto listed =
      storage_->list(join_location(dest_, "versions")).value_or(std::vector<Storage::Entry>{});
  const auto count = std::ranges::count_if(listed, [](const Storage::Entry& entry) {
    return entry.name.ends_with(".rows") && !entry.name.starts_with('.');
  });
  if (const std::int64_t latest = latest_version(dest_, *storage_); count > latest)
    fail_as_incomplete(version_location(dest_, latest + 1));
}

void Stock::add(std::vector<std::string> names) {
  std::erase_if(names, [&](const std::string& name) { return known_->has_shard(name); });
  read_directories(std::move(names), /*must_be_sound=*/true);
}

void Stock::read_directories(std::vector<std::string> names, bool must_be_sound) {
  const auto directories = std::make_shared<std::vector<std::optional<ShardDirectory>>>(names.size());
  for_each_in_parallel(directories->size(), is_remote(dest_) ? kRemoteThreads : usable_cores(),
                       [directories, names = std::move(names), pack = dest_, storage = storage_,
                        must_be_sound](std::size_t i) {
                         try {
                           (*directories)[i] = KnownMembers::read(*storage, pack, names[i]);
                         } catch (const DataError&) {
                           if (must_be_sound) throw;
                         }
                       });
  for (const std::optional<ShardDirectory>& directory : *directories) {
    if (directory) known_->add(*directory);
  }
}

std::int64_t Stock::recognise(const Dataset& source, std::span<SourceFile> files,
                              const PackedItems& packed) const {
  if (known_->empty() || files.empty()) return 0;
  struct Search {
    std::vector<PackTask> tasks;
    std::vector<std::optional<const KnownMember*>> found;  // Nothing for one that cannot be opened.
  };
  const auto search = std::make_shared<Search>();
  for (const SourceFile& file : files) search->tasks.push_back(file.task);
  search->found.resize(search->tasks.size());
  const int threads = std::max(usable_cores(), is_far(source, search->tasks[0]) ? kRemoteThreads : 1);
  for_each_in_parallel(search->tasks.size(), threads, [search, data = source, known = known_](std::size_t i) {
    try {
      search->found[i] = known->find(Original(data, search->tasks[i]));
    } catch (const DataError&) {
      search->found[i].reset();
    }
  });
  const bool any_gone = std::ranges::any_of(search->found, [](const auto& found) { return !found; });
  const auto ambiguous = any_gone ? names_of_several_files(packed) : std::unordered_set<std::uint64_t>();
  std::int64_t gone = 0;
  for (SourceFile& file : files) {
    const std::optional<const KnownMember*>& found = search->found[file.task.number];
    file.member = found.value_or(nullptr);
    // People delete originals once they are packed, and leave them in the manifest.
    const PackItem* namesake =
        found ? nullptr : packed.item_in(column_of(source, file.task).items(), item_of(source, file.task));
    if (namesake == nullptr || namesake->kind != PackItem::Kind::kMember ||
        ambiguous.contains(namesake->original.key))
      continue;
    file.member = known_->at(packed.inventory().shards[namesake->shard].name, namesake->place.number);
    ++gone;
  }
  return gone;
}

}  // namespace stoker
