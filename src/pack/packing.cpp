// The steps of packing: find what is left to do, have it done, and commit.
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_set>
#include <utility>

#include "base/parallel.h"
#include "base/random.h"
#include "dataset/media_path.h"
#include "dataset/packed.h"
#include "pack/destination.h"
#include "pack/member.h"
#include "pack/new_version.h"
#include "pack/row_matching.h"
#include "pack/shard_job.h"
#include "pack/stock.h"
#include "stoker/interrupt.h"
#include "stoker/pack.h"

namespace stoker {
namespace {

constexpr std::int64_t kFailuresAlwaysBorne = 10;

void write_file(const Storage& storage, const std::string& location, std::string_view bytes,
                WriteOptions options) {
  options.size_hint = bytes.size();
  const std::unique_ptr<ByteSink> sink = storage.create(location, options);
  sink->write(std::as_bytes(std::span(bytes)));
  sink->commit();
}

void add_figures(const Provenance& from, const MemberPlace& place, PackResult& result) {
  ++result.files;
  result.files_scaled += from.scaling == Provenance::Scaling::kScaled ? 1 : 0;
  result.images_unscaled += from.scaling == Provenance::Scaling::kLeftLarge ? 1 : 0;
  result.files_truncated += from.is_truncated ? 1 : 0;
  result.source_bytes += from.size;
  result.packed_bytes += stored_size(place.bytes.size + place.annex.size);
  const Fidelity& own = from.fidelity;
  if (own.frames <= 0) return;
  Fidelity& all = result.fidelity;
  const bool is_first = all.frames == 0;
  all.frames += own.frames;
  all.mean_psnr +=
      (own.mean_psnr - all.mean_psnr) * static_cast<double>(own.frames) / static_cast<double>(all.frames);
  all.worst_frame_psnr =
      is_first ? own.worst_frame_psnr : std::min(all.worst_frame_psnr, own.worst_frame_psnr);
  result.worst_file_psnr = is_first ? own.mean_psnr : std::min(result.worst_file_psnr, own.mean_psnr);
}

}  // namespace

class Packing::Impl {
 public:
  Impl(Dataset data, const std::string& place, PackOptions options)
      : source(std::move(data)), options_(std::move(options)) {
    if (place.empty()) throw std::invalid_argument("the destination cannot be empty");
    if (!(options_.max_errors >= 0 && options_.max_errors <= 1))
      throw std::invalid_argument(
          fmt::format("max_errors is a share from 0 to 1, not {}", options_.max_errors));
    check_threads(options_.shards);
    dest = absolute_root(place);
    if (!options_.shards.storage) options_.shards.storage = source.storage();
    settings = choose_settings(options_, settings_at(dest, storage()), dest);
    if (source.size() == 0) throw std::invalid_argument("the source has no rows to pack");

    read_new_versions();
    refuse_own_rows();
    may_add_ = options_.append || versions_.empty();
    const PackRows packed = join_versions(dest, versions_, options_.shards.storage);
    NamedColumns table = source.columns();
    fit_columns(packed.columns, table, dest);
    list_files();
    stock_ = std::make_unique<Stock>(dest, options_.shards.storage, versions_);
    files_gone_ = stock_->recognise(source, files_.files, *packed.items);
    for (const SourceFile& file : files_.files) {
      if (file.member == nullptr) tasks.push_back(file.task);
    }
    if (!may_add_) refuse_new_files();
    const auto has_pictures = [](const PackTask& task) {
      return static_cast<FileContent>(task.expected) == FileContent::kPictures;
    };
    if (settings.as != PackAs::kCopy && std::ranges::any_of(tasks, has_pictures))
      encoder = encoder_name(settings);
  }

  const Storage& storage() const { return *options_.shards.storage; }

  void write_shards() {
    record(run_shard_job(source, tasks, dest, options_.on_error, options_.shards,
                         max_failures() - std::ssize(errors())));
  }

  void record(const std::vector<Outcome>& outcomes) {
    std::set<std::string> shards;
    for (const Outcome& outcome : outcomes) {
      if (!outcome.shard.empty()) shards.insert(outcome.shard);
    }
    stock_->add({shards.begin(), shards.end()});
    for (const Outcome& outcome : outcomes) {
      SourceFile& file = files_.files.at(outcome.task);
      if (file.member != nullptr) continue;
      file.member = stock_->members().at(outcome.shard, outcome.member);
      if (outcome.shard.empty())
        file.failure = std::make_unique<SourceFile::Failure>(
            SourceFile::Failure{outcome.is_absent, outcome.path, outcome.reason});
    }
  }

  // A machine that lacks a mount or a key must not cost the pack its rows.
  void refuse_blind_writer(const std::vector<Outcome>& outcomes) const {
    for (const Outcome& outcome : outcomes) {
      if (!outcome.is_unopened || outcome.is_absent) continue;
      try {
        const Original original(source, files_.files.at(outcome.task).task);
      } catch (const DataError&) {
        continue;
      }
      throw Error(
          fmt::format("{}: opens here, but not on the machine that was to pack it ({}); all who write a "
                      "pack must share its source's files, or be allowed to read their URLs",
                      outcome.path, outcome.reason));
    }
  }

  bool has_too_many_errors() const { return std::ssize(errors()) > max_failures(); }

  PackResult commit() {
    check_failures();
    for (;;) {
      poll_interrupt();
      read_new_versions();
      PackResult result{.files_gone = files_gone_};
      const RowPolicy policy{may_add_, options_.on_error == OnBadFile::kKeep, options_.on_changed};
      const PackVersion version = make_version(source, files_, policy, dest, versions_, result);
      if (result.rows_skipped > 0 &&
          (options_.on_error == OnBadFile::kRaise || (versions_.empty() && result.rows_added == 0)))
        fail_for_bad_files();
      result.version = std::ssize(versions_) + (result.rows_added > 0 ? 1 : 0);
      if (result.rows_added > 0 && !publish(version, result.version)) continue;
      result.rows = result.rows_added;
      for (const PackVersion& earlier : versions_) result.rows += earlier.rows;
      std::unordered_set<const KnownMember*> counted;
      for (const SourceFile& file : files_.files) {
        if (file.member != nullptr && counted.insert(file.member).second)
          add_figures(file.member->provenance, file.member->place, result);
      }
      return result;
    }
  }

  std::vector<DataError> errors() const {
    std::vector<DataError> all;
    for (const SourceFile& file : files_.files) {
      if (file.is_bad()) all.push_back(file.error(source));
    }
    return all;
  }

  const Dataset source;
  std::string dest;
  PackSettings settings;
  std::string encoder;
  std::vector<std::string> media_columns;
  std::vector<PackTask> tasks;

 private:
  void read_new_versions() {
    read_versions(dest, options_.shards.storage, latest_version(dest, storage()), versions_);
  }

  // By the shards' stamps, which no path, link or endpoint can disguise.
  void refuse_own_rows() const {
    std::unordered_set<std::uint64_t> stamps;
    for (const PackVersion& version : versions_) {
      for (const ShardLabel& shard : version.inventory.shards) stamps.insert(shard.stamp);
    }
    for (const std::shared_ptr<const Blobs>& holder : source.holders()) {
      const auto* items = dynamic_cast<const PackedItems*>(holder.get());
      if (items != nullptr && std::ranges::any_of(items->inventory().shards, [&](const ShardLabel& shard) {
            return stamps.contains(shard.stamp);
          }))
        throw Error(fmt::format("{}: the source is this very pack, or a copy of it; pack to another place",
                                without_secrets(dest)));
    }
  }

  void list_files() {
    std::map<std::string, bool> packed;
    for (const PackVersion& version : versions_) {
      for (const PackColumn& column : version.columns) {
        // A column that was blank so far has not shown what it is.
        const Column& items = column.cells.items();
        if (column.is_media || items.type() != ColumnType::kText || !items.text_bytes().empty())
          packed[column.name] |= column.is_media;
      }
    }
    files_ = find_source_files(source, options_.media, packed);
    for (const MediaColumn& column : files_.columns)
      media_columns.push_back(source.column_names()[column.number]);
  }

  // The same command again is no mistake, and neither are the bad files that it met the first time.
  void refuse_new_files() const {
    std::unordered_set<std::uint64_t> failed;
    for (const PackVersion& version : versions_) {
      for (const PackFailure& failure : version.inventory.failures) failed.insert(failure.key);
    }
    if (std::ranges::any_of(tasks,
                            [&](const PackTask& task) { return !failed.contains(key_of(source, task)); }))
      refuse_to_add(dest);
  }

  std::int64_t max_failures() const {
    return std::max(
        kFailuresAlwaysBorne,
        static_cast<std::int64_t>(options_.max_errors * static_cast<double>(files_.files.size())));
  }

  void check_failures() const {
    if (has_too_many_errors()) fail_for_bad_files();
    const auto is_untried = [](const SourceFile& file) { return file.member == nullptr && !file.failure; };
    if (const auto untried = std::ranges::count_if(files_.files, is_untried))
      throw Error(fmt::format("{}: {} files have not been packed yet", without_secrets(dest), untried));
  }

  [[noreturn]] void fail_for_bad_files() const {
    const std::vector<DataError> all = errors();
    const std::string remedy =
        std::ssize(all) > max_failures()
            ? fmt::format("that is more than max_errors ({}) allows", options_.max_errors)
        : options_.on_error == OnBadFile::kSkip
            ? "that leaves no rows"
            : "to finish, run it again with --on-error (on_error=) 'skip' to leave their rows out, or 'keep' "
              "to store them as they are";
    throw DataError(
        all[0].path(),
        fmt::format("{}. No version was made, since {} of the {} files {} bad; {}", all[0].reason(),
                    all.size(), files_.files.size(), all.size() == 1 ? "is" : "are", remedy),
        all[0].row());
  }

  // False if another writer was first.
  bool publish(const PackVersion& version, std::int64_t number) const {
    try {
      write_file(storage(), version_location(dest, number), write_version(version, number),
                 {.if_version = ""});
    } catch (const WriteConflict&) {
      if (open_if_there(storage(), version_location(dest, number))) return false;
      throw;
    }
    try {
      write_file(storage(), hint_location(dest), fmt::format("{}\n", number), {});
    } catch (const StorageError&) {
      return true;  // Readers find the version without it.
    }
    return true;
  }

  PackOptions options_;
  std::vector<PackVersion> versions_;
  // A writer that found no version may add to one that another has made since.
  bool may_add_ = false;
  std::int64_t files_gone_ = 0;
  std::unique_ptr<Stock> stock_;
  SourceFiles files_;
};

Packing::Packing(Dataset source, const std::string& dest, PackOptions options)
    : impl_(std::make_unique<Impl>(std::move(source), dest, std::move(options))) {}
Packing::Packing(Packing&&) noexcept = default;
Packing& Packing::operator=(Packing&&) noexcept = default;
Packing::~Packing() = default;

const std::string& Packing::dest() const { return impl_->dest; }
const PackSettings& Packing::settings() const { return impl_->settings; }
const std::string& Packing::encoder() const { return impl_->encoder; }
const std::vector<std::string>& Packing::media_columns() const { return impl_->media_columns; }
std::span<const PackTask> Packing::tasks() const { return impl_->tasks; }

std::uint64_t Packing::estimate_bytes() const {
  constexpr std::size_t kSampleSize = 1000;
  const std::size_t count = std::min(tasks().size(), kSampleSize);
  if (count == 0) return 0;
  std::vector<PackTask> sample;
  // At random within equal parts, since a row's files take turns in the list.
  for (std::size_t part = 0; part < count; ++part) {
    const std::size_t first = part * tasks().size() / count, end = (part + 1) * tasks().size() / count;
    sample.push_back(tasks()[first + Key(part).bits() % (end - first)]);
  }
  const auto bytes = std::make_shared<std::atomic<std::uint64_t>>(0);
  for_each_in_parallel(count, kRemoteThreads,
                       [bytes, sample = std::move(sample), data = impl_->source](std::size_t i) {
                         try {
                           *bytes += Original(data, sample[i]).size();
                         } catch (const DataError&) {
                           return;  // It will cost nothing.
                         }
                       });
  return static_cast<std::uint64_t>(static_cast<double>(*bytes) * static_cast<double>(tasks().size()) /
                                    static_cast<double>(count));
}

void Packing::begin() { claim(impl_->dest, impl_->storage(), impl_->settings); }
void Packing::write_shards() { impl_->write_shards(); }
void Packing::record(std::string_view receipt) {
  const std::vector<Outcome> outcomes = read_receipt(receipt);
  impl_->refuse_blind_writer(outcomes);
  impl_->record(outcomes);
}
PackResult Packing::commit() { return impl_->commit(); }
std::vector<DataError> Packing::errors() const { return impl_->errors(); }
bool Packing::has_too_many_errors() const { return impl_->has_too_many_errors(); }

std::int64_t latest_pack_version(const std::string& pack, const Storage& storage) {
  return latest_version(absolute_root(pack), storage);
}

PackResult pack(Dataset source, const std::string& dest, PackOptions options) {
  Packing packing(std::move(source), dest, std::move(options));
  packing.begin();
  packing.write_shards();
  return packing.commit();
}

}  // namespace stoker
