#include "checkpoint/index.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <random>
#include <set>
#include <utility>

#include "base/parallel.h"
#include "base/whole_number.h"
#include "checkpoint/layout.h"
#include "media/raw_bytes.h"
#include "media/tensor.h"
#include "storage/backends.h"
#include "storage/location.h"

namespace stoker {
namespace {

constexpr std::string_view kFileSuffix = ".safetensors";
constexpr std::size_t kMarkDigits = 16;
constexpr std::uint64_t kMaxGeneration = std::uint64_t{1} << 53;

bool is_web(std::string_view location) { return scheme_of(location).starts_with("http"); }

std::string_view without_query(std::string_view location) {
  return is_web(location) ? location.substr(0, location.find_first_of("?#")) : location;
}

std::string folder_of(std::string_view location) {
  const std::string_view path = without_query(location);
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, slash + 1)) += location.substr(path.size());
}

// STEM-00001-of-00002.GENERATION-MARK.safetensors
std::optional<std::uint64_t> generation_of_part(std::string_view name) {
  if (!name.ends_with(kFileSuffix)) return std::nullopt;
  name.remove_suffix(kFileSuffix.size());
  const std::size_t dot = name.rfind('.'), dash = name.rfind('-');
  if (dot == std::string_view::npos || dash == std::string_view::npos || dash < dot ||
      name.size() - dash - 1 != kMarkDigits || !whole_number(name.substr(dash + 1), 16)) {
    return std::nullopt;
  }
  return whole_number(name.substr(dot + 1, dash - dot - 1));
}

// The parts of "model-ema" or "model-2" are not those of "model".
bool has_stem(std::string_view name, std::string_view stem) {
  if (!name.starts_with(stem)) return false;
  name.remove_prefix(stem.size());
  const std::size_t dot = name.find('.'), of = name.find("-of-");
  return name.starts_with('-') && of < dot && of > 0 && dot != std::string_view::npos &&
         whole_number(name.substr(1, of - 1)) && whole_number(name.substr(of + 4, dot - of - 4)) &&
         std::count(name.begin(), name.end(), '.') == 2;
}

std::uint64_t generation_in(std::string_view head) {
  const std::size_t key = head.find(fmt::format("\"{}\"", kGenerationKey));
  if (key == std::string_view::npos) return 0;
  head.remove_prefix(key + kGenerationKey.size() + 2);
  head.remove_prefix(std::min(head.find_first_not_of(": \t\r\n"), head.size()));
  return whole_number(head.substr(0, head.find_first_not_of("0123456789"))).value_or(0) % kMaxGeneration;
}

// Null if there is none.
std::shared_ptr<ByteSource> open_if_there(const Storage& storage, const std::string& location,
                                          std::span<std::byte> first = {}) {
  for (int tries = 1;; ++tries) {
    try {
      return storage.open_and_read(location, first);
    } catch (const DataError& error) {
      if (!error.reason().starts_with("changed") || tries == 3) return nullptr;
    }
  }
}

// Without an index, only the names tell that a download is incomplete.
void check_numbering(const std::string& folder, const std::vector<std::string>& names) {
  std::map<std::pair<std::string, std::uint64_t>, std::uint64_t> counts;
  for (const std::string_view name : names) {
    const std::string_view stem = name.substr(0, name.size() - kFileSuffix.size());
    const std::size_t of = stem.rfind("-of-"), dash = stem.substr(0, of).rfind('-');
    if (of == std::string_view::npos || dash == std::string_view::npos) continue;
    if (const auto total = whole_number(stem.substr(of + 4)))
      ++counts[{std::string(stem.substr(0, dash)), *total}];
  }
  for (const auto& [set, count] : counts) {
    if (count < set.second) {
      throw DataError(without_secrets(folder), fmt::format("has only {} of the {} shards of {}", count,
                                                           set.second, in_quotes(set.first)));
    }
  }
}

FoundTensors find_in_folder(const Storage& storage, const std::string& folder,
                            const std::vector<Storage::Entry>& entries) {
  const auto fail = [&](const std::string& reason) { throw DataError(without_secrets(folder), reason); };
  std::vector<std::string> indexes, files;
  bool has_parts = false;
  for (const auto& [name, is_folder] : entries) {
    if (is_folder || name.starts_with('.')) continue;
    if (name == kDistributedIndex)
      fail("was saved by torch.distributed.checkpoint; load it with stoker.torch_checkpoint.Reader");
    if (name.ends_with(kIndexSuffix)) indexes.push_back(name);
    if (generation_of_part(name)) {
      has_parts = true;
    } else if (name.ends_with(kFileSuffix)) {
      files.push_back(name);
    }
  }
  std::sort(indexes.begin(), indexes.end());
  std::sort(files.begin(), files.end());
  if (indexes.size() > 1) fail(fmt::format("has several indexes; name one of {}", in_quotes(indexes)));
  if (indexes.size() == 1) {
    const std::string index = join_location(folder, indexes[0]);
    // One of the two is left from an earlier save, unless the index only points to the file.
    const std::string whole = indexes[0].substr(0, indexes[0].size() - kIndexSuffix.size()) += kFileSuffix;
    if (std::binary_search(files.begin(), files.end(), whole)) {
      const auto places = read_index(*storage.open(index), index);
      if (std::none_of(places.begin(), places.end(),
                       [&](const auto& place) { return place.second.ends_with(whole); }))
        fail(fmt::format("has both {} and {}; name one of them", in_quotes(whole), in_quotes(indexes[0])));
    }
    return {.index = index};
  }
  if (files.empty()) {
    fail(has_parts ? "has only the parts of a save that was not committed"
                   : "is a folder without safetensors files");
  }
  check_numbering(folder, files);
  for (std::string& name : files) name = join_location(folder, name);
  return {.files = std::move(files)};
}

bool stays_within_folder(std::string_view name) {
  return !name.empty() && !name.starts_with('/') && !is_url(name) &&
         fmt::format("/{}/", name).find("/../") == std::string::npos;
}

// Its name saves a store the question.
bool is_plainly_a_file(std::string_view location) {
  const std::string_view path = without_query(location);
  return is_remote(location) && (path.ends_with(kFileSuffix) || path.ends_with(".json"));
}

// A store may let its objects be read, and nothing be listed.
std::optional<std::vector<Storage::Entry>> list_if_folder(const Storage& storage,
                                                          const std::string& location) {
  if (is_plainly_a_file(location) || is_web(location)) return std::nullopt;
  try {
    return storage.list(location);
  } catch (const AccessRefused&) {
    return std::nullopt;
  }
}

}  // namespace

FoundTensors find_tensor_files(const Storage& storage, const std::string& location) {
  if (const auto entries = list_if_folder(storage, location))
    return find_in_folder(storage, location, *entries);
  const std::string_view path = without_query(location);
  if (is_remote(location) && !is_plainly_a_file(location) && path == location) {
    if (std::string index = join_location(location, kModelIndex); open_if_there(storage, index))
      return {.index = std::move(index)};
    if (std::string file = join_location(location, "model.safetensors"); open_if_there(storage, file))
      return {.files = {std::move(file)}};
  }
  return path.ends_with(".json") ? FoundTensors{.index = location} : FoundTensors{.files = {location}};
}

void check_no_folder(const Storage& storage, const std::string& location) {
  if (!list_if_folder(storage, location)) return;
  throw StorageError(
      fmt::format("{}: was not written, because it is a folder; name a file, or give a shard size",
                  without_secrets(location)));
}

std::map<std::string, std::string> read_index(const ByteSource& index, const std::string& location) {
  const auto fail = [&](std::string_view cause) {
    throw DataError(index.name(), fmt::format("is not an index of safetensors files: {}", cause));
  };
  if (index.size() > SafetensorsHeader::kMaxBytes) fail("it is too long");
  const auto object =
      nlohmann::json::parse(read_text(index, 0, index.size()), nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) fail("it is not JSON");
  const auto weights = object.find("weight_map");
  if (weights == object.end() || !weights->is_object()) fail("it has no \"weight_map\"");
  const std::string folder = folder_of(location);
  std::map<std::string, std::string> files;
  for (const auto& [name, file] : weights->items()) {
    if (!file.is_string() || !stays_within_folder(file.get_ref<const std::string&>()))
      fail(fmt::format("it gives {} no file within its own folder", in_quotes(name)));
    files.emplace_hint(files.end(), name, join_location(folder, file.get_ref<const std::string&>()));
  }
  return files;
}

std::string index_text(const std::map<std::string, std::string>& parts, std::uint64_t total_bytes,
                       std::uint64_t generation) {
  const nlohmann::json metadata = {{kGenerationKey, generation}, {"total_size", total_bytes}};
  return nlohmann::json{{"metadata", metadata}, {"weight_map", parts}}.dump(2) + "\n";
}

NextGeneration::NextGeneration(std::shared_ptr<const Storage> storage, std::string index)
    : storage_(std::move(storage)), index_(std::move(index)), folder_(folder_of(index_)) {
  stem_ = index_.substr(index_.rfind('/') + 1);
  if (is_url(index_) && scheme_of(index_) == "file") stem_ = percent_decoded(stem_);
  stem_.resize(stem_.ends_with(kIndexSuffix) ? stem_.size() - kIndexSuffix.size()
                                             : std::min(stem_.rfind('.'), stem_.size()));
  std::random_device entropy;
  mark_ = std::uint64_t{entropy()} << 32 | entropy();
  std::string head(kPageBytes, '\0');
  if (const auto old = open_if_there(*storage_, index_, std::as_writable_bytes(std::span(head)))) {
    replaced_version_ = old->identity().version;
    number_ = generation_in(head) + 1;
  }
}

std::string NextGeneration::name_part(std::size_t part, std::size_t parts) const {
  return fmt::format("{}-{:05}-of-{:05}.{}-{:0{}x}{}", stem_, part + 1, parts, number_, mark_, kMarkDigits,
                     kFileSuffix);
}

std::string NextGeneration::location_of(std::string_view part) const { return join_location(folder_, part); }

std::unique_ptr<ByteSink> NextGeneration::create_index(std::uint64_t size) const {
  try {
    return storage_->create(index_, {replaced_version_, size});
  } catch (const std::exception&) {
    const std::string scheme = scheme_of(index_);
    if (scheme == "file" || scheme == "volume" || scheme.starts_with("s3")) throw;
  }
  // Other stores have no conditional writes. The nearest to one is a look just before.
  if (NextGeneration(storage_, index_).replaced_version_ != replaced_version_)
    fail_as_conflict(without_secrets(index_), {replaced_version_});
  return storage_->create(index_, {.size_hint = size});
}

void NextGeneration::commit(std::string_view text, std::span<const std::string> parts) const {
  const auto fail_as_overtaken = [&] {
    throw WriteConflict(fmt::format("{}: was not written, because another save to it was committed first",
                                    without_secrets(index_)));
  };
  std::set<std::string> others;
  try {
    for (auto& entry : storage_->list(folder_).value_or(std::vector<Storage::Entry>{}))
      others.insert(std::move(entry.name));
  } catch (const AccessRefused&) {
    others.clear();
  }
  for (const std::string& part : parts) {
    if (generation_of_part(part) != number_) fail_as_overtaken();
    // A file server's listing may lag behind its other clients.
    if (others.erase(part) > 0 || open_if_there(*storage_, location_of(part))) continue;
    if (NextGeneration(storage_, index_).replaced_version_ != replaced_version_) fail_as_overtaken();
    throw StorageError(fmt::format(
        "{}: was not written, because its part {} is not there; all ranks must save to one shared place",
        without_secrets(index_), in_quotes(part)));
  }
  try {
    const std::unique_ptr<ByteSink> sink = create_index(text.size());
    sink->write(std::as_bytes(std::span(text)));
    sink->commit();
  } catch (const WriteConflict&) {
    fail_as_overtaken();
  }
  // See Note [Generations].
  std::vector<std::string> obsolete;
  for (const std::string& name : others) {
    if (has_stem(name, stem_) && generation_of_part(name).value_or(UINT64_MAX) < number_)
      obsolete.push_back(name);
  }
  discard(obsolete);
}

void NextGeneration::discard(std::span<const std::string> parts) const {
  std::vector<std::string> locations;
  for (const std::string& part : parts) locations.push_back(location_of(part));
  try {
    for_each_in_parallel(parts.size(), kRemoteThreads,
                         [storage = storage_, locations](std::size_t i) { storage->remove(locations[i]); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next commit tries again.
  }
}

}  // namespace stoker
