#include "pack/new_version.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <unordered_map>
#include <utility>

#include "dataset/columns.h"
#include "dataset/manifests/text_cells.h"
#include "dataset/rows.h"
#include "pack/row_matching.h"

namespace stoker {
namespace {

class VersionMaker {
 public:
  VersionMaker(const Dataset& source, const SourceFiles& files, const RowPolicy& policy,
               const std::string& dest, std::span<const PackVersion> earlier, PackResult& result)
      : source_(source),
        files_(files),
        policy_(policy),
        dest_(dest),
        earlier_(earlier),
        packed_(join_versions(dest, earlier, source.storage())),
        result_(result),
        table_(source.columns()) {}

  PackVersion make() && {
    const std::optional<Column> old_labels = fit_columns(packed_.columns, table_, dest_);
    const std::vector<std::int64_t> rows = rows_to_add();
    if (rows.empty()) return {};
    version_.previous = earlier_.empty() ? 0 : earlier_.back().checksum;
    version_.created =
        std::chrono::duration_cast<std::chrono::seconds>(std::chrono::system_clock::now().time_since_epoch())
            .count();
    version_.rows = std::ssize(rows);
    for (const auto& [name, cells] : table_)
      version_.columns.push_back({name, false, false, cells.take(rows)});
    for (const MediaColumn& media : files_.columns) store(media, rows, version_.columns[media.number]);
    for (const SourceFile& file : files_.files) {
      if (file.is_bad()) failure_number(file);
    }
    if (old_labels) {
      const Column& labels = *find_column(table_, "label");
      result_.rows_relabelled = std::ranges::count_if(
          rows, [&](std::int64_t row) { return labels.numbers_at(row) != old_labels->numbers_at(row); });
    }
    count_repeats();
    return std::move(version_);
  }

 private:
  template <typename Visit>
  void for_each_file(const MediaColumn& media, std::int64_t row, Visit visit) const {
    for (auto [item, end] = table_[media.number].second.items_of(row); item < end; ++item)
      visit(media.files[item] < 0 ? nullptr : &files_.files[media.files[item]]);
  }

  bool names_bad_file(std::int64_t row) const {
    bool is_bad = false;
    for (const MediaColumn& media : files_.columns)
      for_each_file(media, row,
                    [&](const SourceFile* file) { is_bad = is_bad || (file != nullptr && file->is_bad()); });
    return is_bad;
  }

  std::vector<std::int64_t> rows_to_add() {
    const RowMatch match = match_rows(source_, table_, files_, earlier_, packed_);
    std::vector<std::int64_t> rows;
    for (std::int64_t row = 0; row < source_.size(); ++row) {
      poll_at(row);
      const RowState state = match.rows[row];
      result_.rows_changed += state == RowState::kChanged ? 1 : 0;
      if (state == RowState::kKnown ||
          (state == RowState::kChanged && policy_.on_changed != OnChangedRow::kAdd)) {
        ++result_.rows_known;
      } else if (!policy_.keeps_bad && names_bad_file(row)) {
        ++result_.rows_skipped;
      } else {
        rows.push_back(row);
      }
    }
    result_.rows_added = std::ssize(rows);
    refuse_surprises(match);
    return rows;
  }

  void refuse_surprises(const RowMatch& match) const {
    const std::string pack = without_secrets(dest_);
    if (!policy_.may_add) {
      const bool same_columns =
          table_.size() == packed_.columns.size() && std::ranges::all_of(table_, [&](const auto& column) {
            return find_column(packed_.columns, column.first);
          });
      if (match.only_in_pack > 0 || !same_columns) {
        throw Error(fmt::format(
            "{}: is a finished pack of other rows or columns than the source's{}; pack to another place",
            pack, result_.rows_changed > 0 ? fmt::format(", as in '{}'", match.changed_column) : ""));
      }
      if (result_.rows_added > 0) refuse_to_add(dest_);
    }
    if (result_.rows_changed == 0 || policy_.on_changed != OnChangedRow::kRaise) return;
    throw Error(fmt::format(
        "{}: {} of the source's rows name the same files as rows of the pack, but differ from them, as row "
        "{} does in '{}'. Packed rows never change: run it again with --on-changed (on_changed=) 'add' if "
        "these are rows of their own, or 'skip' to leave them out",
        pack, result_.rows_changed, match.first_changed, match.changed_column));
  }

  void count_repeats() {
    std::unordered_map<std::uint64_t, std::uint64_t> key_of_content;
    for (const PackItem& item : packed_.items->inventory().items)
      key_of_content.emplace(item.original.content, item.original.key);
    for (const PackItem& item : version_.inventory.items) {
      const auto same = key_of_content.find(item.original.content);
      const bool is_repeat = item.kind == PackItem::Kind::kMember && same != key_of_content.end() &&
                             same->second != item.original.key;
      result_.files_repeated += is_repeat ? 1 : 0;
    }
  }

  std::uint64_t content_of(const SourceFile& file) const { return file.original(source_).content; }

  void store(const MediaColumn& media, std::span<const std::int64_t> rows, PackColumn& column) {
    column.is_media = true;
    column.is_bytes = column.cells.type() == ColumnType::kBytes;
    const Column& given = column.cells.items();
    std::vector<std::int64_t> items;
    TextCells names;
    bool any_renamed = false;
    for (const std::int64_t row : rows) {
      poll_at(row);
      for_each_file(media, row, [&](const SourceFile* file) {
        if (column.is_bytes) return items.push_back(file == nullptr ? -1 : item_for_bytes(*file));
        const std::string_view cell = given.text_at(names.size());
        const std::string name = file == nullptr ? "" : name_for(*file, cell);
        any_renamed = any_renamed || name != cell;
        names.add(name);
      });
    }
    if (column.is_bytes) column.cells = column.cells.with_items(Column::of_ints(std::move(items)));
    if (any_renamed) column.cells = column.cells.with_items(std::move(names).finish());
  }

  std::int64_t item_for_bytes(const SourceFile& file) {
    const auto [found, is_new] = items_of_bytes_.try_emplace(&file, std::ssize(version_.inventory.items));
    if (is_new) add_item(file, key_of(source_, file.task), /*named=*/false);
    return found->second;
  }

  // Its own name, unless that is another file's: then "2/name", "3/name" and so on.
  std::string name_for(const SourceFile& file, std::string_view cell) {
    for (int namesake = 1;; ++namesake) {
      std::string name = namesake == 1 ? std::string(cell) : fmt::format("{}/{}", namesake, cell);
      const PackItem* packed = packed_.items->item_named(name);
      if (packed == nullptr) {
        const auto [named, is_new] = contents_by_name_.try_emplace(name_key(name), content_of(file));
        if (is_new) add_item(file, named->first, /*named=*/true);
        if (is_new && namesake > 1) ++result_.files_renamed;
        if (named->second == content_of(file)) return name;
      } else if (packed->original.content == content_of(file)) {
        return name;
      }
    }
  }

  void add_item(const SourceFile& file, std::uint64_t key, bool named) {
    PackItem item{.named = named, .key = key, .original = file.original(source_)};
    std::vector<ShardLabel>& shards = version_.inventory.shards;
    if (file.member != nullptr) {
      const auto [shard, is_new] = shard_numbers_.try_emplace(file.member->shard, shards.size());
      if (is_new) shards.push_back(*file.member->shard);
      item.shard = shard->second;
      item.place = file.member->place;
    } else {
      item.kind = file.is_absent() ? PackItem::Kind::kAbsent : PackItem::Kind::kFailure;
      item.shard = failure_number(file);
    }
    version_.inventory.items.push_back(item);
  }

  std::uint32_t failure_number(const SourceFile& file) {
    std::vector<PackFailure>& failures = version_.inventory.failures;
    const auto [number, is_new] = failure_numbers_.try_emplace(&file, failures.size());
    if (is_new) {
      const DataError error = file.error(source_);
      failures.push_back({key_of(source_, file.task), error.path(), error.reason()});
    }
    return number->second;
  }

  const Dataset& source_;
  const SourceFiles& files_;
  const RowPolicy& policy_;
  const std::string& dest_;
  std::span<const PackVersion> earlier_;
  const PackRows packed_;
  PackResult& result_;
  NamedColumns table_;

  PackVersion version_;
  std::unordered_map<const SourceFile*, std::int64_t> items_of_bytes_;
  std::unordered_map<std::uint64_t, std::uint64_t> contents_by_name_;
  std::unordered_map<const ShardLabel*, std::uint32_t> shard_numbers_;
  std::unordered_map<const SourceFile*, std::uint32_t> failure_numbers_;
};

}  // namespace

PackVersion make_version(const Dataset& source, const SourceFiles& files, const RowPolicy& policy,
                         const std::string& dest, std::span<const PackVersion> earlier, PackResult& result) {
  return VersionMaker(source, files, policy, dest, earlier, result).make();
}

void refuse_to_add(const std::string& dest) {
  throw Error(
      fmt::format("{}: is a finished pack, and the source has rows that it lacks; add them with --append "
                  "(append=True), or pack to another place",
                  without_secrets(dest)));
}

}  // namespace stoker
