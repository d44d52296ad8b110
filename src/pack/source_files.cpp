#include "pack/source_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <unordered_map>

#include "base/text.h"
#include "dataset/columns.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"
#include "dataset/rows.h"
#include "pack/member.h"
#include "storage/location.h"

namespace stoker {
namespace {

constexpr std::int64_t kSampleSize = 16;

bool is_empty(const Column& items, std::int64_t item) {
  return items.type() == ColumnType::kText ? items.text_at(item).empty()
                                           : items.blob_at(item).first == nullptr;
}

// The first cell that is not empty in each of a few equal parts.
std::vector<PackTask> sample_of(const Dataset& source, std::int64_t number) {
  const Column& column = column_of(source, {.column = number});
  std::vector<PackTask> sample;
  for (std::int64_t part = 0; part < kSampleSize; ++part) {
    for (std::int64_t row = part * source.size() / kSampleSize;
         row < (part + 1) * source.size() / kSampleSize; ++row) {
      poll_at(row);
      const auto [first, end] = column.items_of(row);
      if (first == end || is_empty(column.items(), first)) continue;
      sample.push_back({.column = number, .row = row});
      break;
    }
  }
  return sample;
}

std::optional<Original> open_if_possible(const Dataset& source, const PackTask& task) {
  try {
    return Original(source, task);
  } catch (const DataError&) {
    return std::nullopt;
  }
}

// Among videos, one without pictures is bad. Where many have none, it is the sound that is wanted.
FileContent what_column_holds(const Dataset& source, std::int64_t number) {
  constexpr int kEnoughPictures = 4;
  int pictures = 0;
  int sounds = 0;
  for (const PackTask& task : sample_of(source, number)) {
    const std::optional<Original> original = open_if_possible(source, task);
    const FileContent holds = original ? what_is(*original, *source.storage()) : FileContent::kAnything;
    if (holds == FileContent::kTensors && pictures + sounds == 0) return holds;
    pictures += holds == FileContent::kPictures ? 1 : 0;
    sounds += holds == FileContent::kSound ? 1 : 0;
    if (sounds == 0 && pictures == kEnoughPictures) break;
  }
  if (sounds > 0 && (pictures == 0 || (sounds > 1 && 2 * sounds >= pictures))) return FileContent::kSound;
  return pictures > 0 ? FileContent::kPictures : FileContent::kAnything;
}

bool names_frames(const Dataset& source, const PackTask& task, std::string_view cell) {
  constexpr std::size_t kLongestLikelyPath = 255;
  if (cell.size() > kLongestLikelyPath || std::ranges::any_of(cell, [](unsigned char c) { return c < ' '; }))
    return false;
  try {
    const auto entries = source.storage()->list(media_of(source, task).location);
    return entries && std::ranges::any_of(
                          *entries, [](const Storage::Entry& entry) { return may_be_frame(entry.name); });
  } catch (const Error&) {
    return false;  // Most text is no path, and a store may refuse it in many ways.
  }
}

// A column such as `original_name` may spell files that are not there. Beside other media, URLs tend to say
// where those were once fetched from, and a bare word that is a folder's name tends to be a class.
enum class Names { kNothing, kFiles, kFilesIfNoOthers };

Names what_column_names(const Dataset& source, std::int64_t number) {
  const std::vector<PackTask> sample = sample_of(source, number);
  const auto text_of = [&](const PackTask& task) {
    return column_of(source, task).items().text_at(item_of(source, task));
  };
  const auto any = [&](const auto& holds) { return std::ranges::any_of(sample, holds); };
  const auto most = [&](const auto& holds) {
    return 2 * std::ranges::count_if(sample, holds) > std::ssize(sample);
  };
  const auto opens = [&](const PackTask& task) { return open_if_possible(source, task).has_value(); };
  if (any([&](const PackTask& task) { return held_item_of(source, task).item != nullptr; }))
    return Names::kFiles;

  const bool has_urls = any([&](const PackTask& task) { return is_remote(text_of(task)); });
  if (is_one_of(source.column_names()[number], {"path"})) {
    const auto holds_bytes = [&](const std::string& name) {
      return source.column(name).type() == ColumnType::kBytes;
    };
    const bool may_only_describe = std::ranges::any_of(source.column_names(), holds_bytes);
    return !may_only_describe || (!has_urls && any(opens)) ? Names::kFiles : Names::kNothing;
  }
  if (most([&](const PackTask& task) { return names_media(path_of(text_of(task))); }))
    return has_urls ? Names::kFilesIfNoOthers : any(opens) ? Names::kFiles : Names::kNothing;

  const auto is_folder = [&](const PackTask& task) { return names_frames(source, task, text_of(task)); };
  if (has_urls || sample.empty() || !(is_folder(sample.front()) || is_folder(sample.back())) ||
      !most(is_folder))
    return Names::kNothing;
  return most([&](const PackTask& task) { return text_of(task).find('/') != std::string_view::npos; })
             ? Names::kFiles
             : Names::kFilesIfNoOthers;
}

std::vector<std::int64_t> choose_columns(const Dataset& source,
                                         const std::optional<std::vector<std::string>>& chosen,
                                         const std::map<std::string, bool>& packed) {
  for (const std::string& name : chosen.value_or(std::vector<std::string>{})) {
    if (!source.column(name).holds_media())
      throw std::invalid_argument(fmt::format("column '{}' holds numbers, not paths", name));
  }
  std::vector<std::int64_t> media;
  std::vector<std::int64_t> doubtful;
  const std::vector<std::string>& names = source.column_names();
  for (std::int64_t number = 0; number < std::ssize(names); ++number) {
    const Column& column = source.column(names[number]);
    if (!column.holds_media()) continue;
    const auto as_names = [](bool is_media) { return is_media ? Names::kFiles : Names::kNothing; };
    const auto known = packed.find(names[number]);
    const Names what = column.type() == ColumnType::kBytes ? Names::kFiles
                       : known != packed.end()             ? as_names(known->second)
                       : chosen ? as_names(find_name(*chosen, names[number]).has_value())
                                : what_column_names(source, number);
    if (what != Names::kNothing) (what == Names::kFiles ? media : doubtful).push_back(number);
  }
  if (media.empty()) media = std::move(doubtful);
  if (!media.empty()) return media;
  throw std::invalid_argument(
      fmt::format("none of the columns '{}' seems to name media; say which with media= or --media",
                  fmt::join(names, "', '")));
}

}  // namespace

DataError SourceFile::error(const Dataset& source) const {
  if (member == nullptr) return {failure->path, failure->reason, task.row};
  return {without_secrets(media_of(source, task).location), member->provenance.failure, task.row};
}

SourceFiles find_source_files(const Dataset& source, const std::optional<std::vector<std::string>>& chosen,
                              const std::map<std::string, bool>& packed) {
  SourceFiles found;
  std::vector<PackTask> models;
  std::vector<const Column*> cells;
  for (const std::int64_t number : choose_columns(source, chosen, packed)) {
    models.push_back(
        {.column = number, .expected = static_cast<std::int64_t>(what_column_holds(source, number))});
    cells.push_back(&column_of(source, models.back()));
    found.columns.push_back({number, std::vector<std::int64_t>(cells.back()->items().size(), -1)});
  }

  // Millions of rows may be windows of a few files. Row by row, so that a row's files become neighbours.
  std::vector<std::unordered_map<std::string_view, std::int64_t>> by_text(source.roots().size());
  std::map<const Blobs*, std::unordered_map<std::int64_t, std::int64_t>> by_blob;
  for (std::int64_t row = 0; row < source.size(); ++row) {
    poll_at(row);
    for (std::size_t column = 0; column < cells.size(); ++column) {
      const Column& items = cells[column]->items();
      const auto [first, end] = cells[column]->items_of(row);
      for (std::int64_t item = first; item < end; ++item) {
        if (is_empty(items, item)) continue;
        const std::int64_t next = std::ssize(found.files);
        std::int64_t& file = found.columns[column].files[item];
        if (items.type() == ColumnType::kText) {
          file = by_text[source.source_of(row)].try_emplace(items.text_at(item), next).first->second;
        } else {
          const auto [store, index] = items.blob_at(item);
          file = by_blob[store].try_emplace(index, next).first->second;
        }
        if (file == next)
          found.files.push_back({{next, models[column].column, row, item - first, models[column].expected}});
      }
    }
  }
  return found;
}

}  // namespace stoker
