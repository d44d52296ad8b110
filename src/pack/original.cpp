#include "pack/original.h"

#define XXH_STATIC_LINKING_ONLY
#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "base/record.h"
#include "dataset/pack_version.h"
#include "sample/frame_folder.h"
#include "stoker/interrupt.h"
#include "storage/backends.h"
#include "storage/location.h"

namespace stoker {
namespace {

constexpr std::uint64_t kStepBytes = 8 << 20;

void transfer_provenance(auto& io, MaybeConst<Provenance> auto& from) {
  words(io, from.original.key, from.original.content, from.origin);
  numbers(io, from.size, from.is_second_hand, from.scaling, from.fidelity.frames);
  words(io, from.fidelity.mean_psnr, from.fidelity.worst_frame_psnr);
  io.text(from.failure);
}

void read_in_steps(const ByteSource& file, const Original::Take& take) {
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(std::min(file.size(), kStepBytes));
  for (std::uint64_t offset = 0; offset < file.size(); offset += kStepBytes) {
    poll_interrupt();
    const ByteSource::Read read{offset, {buffer.get(), std::min(file.size() - offset, kStepBytes)}};
    file.read_many({&read, 1});
    take(read.out);
  }
}

}  // namespace

std::string Provenance::encoded() const {
  std::string note;
  RecordWriter out(note);
  transfer_provenance(out, *this);
  if (is_truncated) out.number(true);
  return note;
}

std::optional<Provenance> Provenance::decode(std::string_view note) {
  RecordReader in(note);
  Provenance provenance;
  transfer_provenance(in, provenance);
  if (!in.finished()) in.number(provenance.is_truncated);
  if (!in.sound()) return std::nullopt;
  return provenance;
}

const Column& column_of(const Dataset& data, const PackTask& task) {
  return data.column(data.column_names().at(task.column));
}

std::int64_t item_of(const Dataset& data, const PackTask& task) {
  return column_of(data, task).items_of(task.row).first + task.item;
}

std::uint64_t key_of(const Dataset& data, const PackTask& task) {
  const Column& items = column_of(data, task).items();
  if (items.type() == ColumnType::kText) return name_key(items.text_at(item_of(data, task)));
  const auto [store, index] = items.blob_at(item_of(data, task));
  return store == nullptr ? 0 : store->digest(index);
}

HeldItem held_item_of(const Dataset& data, const PackTask& task) {
  const Column& items = column_of(data, task).items();
  const std::int64_t item = item_of(data, task);
  const Blobs* store = items.type() == ColumnType::kBytes ? items.blob_at(item).first : nullptr;
  for (const Blobs* candidate : {store, data.holders()[data.source_of(task.row)].get()}) {
    const auto* holder = dynamic_cast<const PackedItems*>(candidate);
    if (const PackItem* found = holder != nullptr ? holder->item_in(items, item) : nullptr)
      return {holder, found};
  }
  return {};
}

std::uint64_t original_key_of(const Dataset& data, const PackTask& task) {
  const PackItem* held = held_item_of(data, task).item;
  return held != nullptr ? held->original.key : key_of(data, task);
}

Media media_of(const Dataset& data, const PackTask& task) {
  return data.media(column_of(data, task), task.row, task.item);
}

bool is_far(const Dataset& data, const PackTask& task) {
  const Column& items = column_of(data, task).items();
  return is_remote(data.roots()[data.source_of(task.row)]) ||
         (items.type() == ColumnType::kText && is_remote(items.text_at(item_of(data, task))));
}

Original::Original(const Dataset& data, const PackTask& task)
    : storage_(data.storage()),
      media_(media_of(data, task)),
      name_(without_secrets(media_.location)),
      key_(original_key_of(data, task)) {
  if (const PackItem* held = held_item_of(data, task).item) inherited_ = held->original;
  try {
    file_ = media_.open(*storage_);
  } catch (const DataError&) {
    if (media_.opener || !storage_->list(media_.location)) throw;
    list_folder();
    return;
  }
  size_ = file_->size();
  if (const auto [location, version] = file_->identity(); !location.empty())
    origin_ = name_key(location + "\n" + version);
}

void Original::list_folder() {
  origin_ = name_key(media_.location);
  storage_->walk(media_.location, [&](std::span<const Storage::Object> page) {
    for (const Storage::Object& object : page) {
      if (object.name.find('/') != std::string::npos || !may_be_frame(object.name)) continue;
      images_.push_back({object.name, object.size});
      origin_ += name_key(object.name + "\n" + object.version);
      size_ += object.size;
    }
  });
  if (images_.empty()) throw DataError(name_, "is a folder, and has no images in it to take as frames");
  // Short names first, which is the frames' order unless it is an unusual one.
  std::ranges::sort(images_, {}, [](const Annex::File& image) {
    return std::pair(image.name.size(), std::string_view(image.name));
  });
}

Annex Original::annex() const { return file_ ? annex_of(*file_) : Annex{.is_file = false, .files = images_}; }

std::uint64_t Original::read(const Take& take) const {
  XXH3_state_t hash{};
  XXH3_64bits_reset(&hash);
  const Take add = [&](std::span<const std::byte> bytes) {
    XXH3_64bits_update(&hash, bytes.data(), bytes.size());
    if (take) take(bytes);
  };
  if (file_) read_in_steps(*file_, add);
  for (const Annex::File& image : images_) {
    const std::shared_ptr<ByteSource> file = storage_->open(join_location(media_.location, image.name));
    if (file->size() != image.size) fail_as_changed(file->name());
    XXH3_64bits_update(&hash, image.name.data(), image.name.size());
    read_in_steps(*file, add);
  }
  return inherited_ ? inherited_->content : XXH3_64bits_digest(&hash);
}

ShardDirectory KnownMembers::read(const Storage& storage, const std::string& pack, const std::string& name) {
  return read_directory(storage.open(shard_location(pack, name)), name);
}

void KnownMembers::add(const ShardDirectory& directory) {
  const auto [place, is_new] = shards_.try_emplace(directory.label.name, Shard{directory.label});
  if (!is_new) return;
  Shard& shard = place->second;
  shard.members.reserve(directory.entries.size());
  for (const ShardDirectory::Entry& entry : directory.entries) {
    std::optional<Provenance> provenance = Provenance::decode(entry.note);
    if (!provenance) break;
    const KnownMember& member =
        shard.members.emplace_back(KnownMember{&shard.label, entry.place, std::move(*provenance)});
    if (member.provenance.origin != 0) by_origin_.emplace(member.provenance.origin, &member);
    by_key_.emplace(member.provenance.original.key, &member);
  }
}

bool KnownMembers::has_shard(const ShardLabel& label) const {
  const auto found = shards_.find(label.name);
  return found != shards_.end() && found->second.label.stamp == label.stamp;
}

const KnownMember* KnownMembers::at(const std::string& shard, std::uint64_t number) const {
  const auto found = shards_.find(shard);
  return found == shards_.end() || number >= found->second.members.size() ? nullptr
                                                                          : &found->second.members[number];
}

const KnownMember* KnownMembers::find(const Original& original) const {
  const auto [first, end] = by_key_.equal_range(original.key());
  // A file that goes by two names has a member for each.
  for (auto namesake = first; namesake != end && original.origin() != 0; ++namesake) {
    if (namesake->second->provenance.origin == original.origin()) return namesake->second;
  }
  if (const auto same = by_origin_.find(original.origin()); same != by_origin_.end()) return same->second;
  std::optional<std::uint64_t> content;
  if (const std::optional<OriginalId>& inherited = original.inherited()) content = inherited->content;
  for (auto namesake = first; namesake != end; ++namesake) {
    const Provenance& theirs = namesake->second->provenance;
    if (!content && !theirs.is_second_hand && theirs.size != original.size()) continue;
    if (!content) content = original.read();
    if (theirs.original.content == *content) return namesake->second;
  }
  return nullptr;
}

}  // namespace stoker
