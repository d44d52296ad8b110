#include "dataset/folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <unordered_set>

#include "base/parallel.h"
#include "base/text.h"
#include "base/threads.h"
#include "dataset/columns.h"
#include "dataset/folder_walk.h"
#include "dataset/manifests/manifest.h"
#include "dataset/manifests/text_cells.h"
#include "dataset/manifests/text_stream.h"
#include "dataset/media_path.h"
#include "dataset/rows.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

using Files = std::vector<FolderContents::File>;

constexpr std::string_view kIgnoreMetadata = "pass format='files' to list the media files instead";

// Thumbnails and sound tracks lie beside videos, so only the first kind that is there makes rows.
// GIFs go with videos or with images.
void keep_main_kind(Files& files) {
  const auto has = [&](MediaKind kind) {
    return std::any_of(files.begin(), files.end(), [&](const auto& file) { return file.kind == kind; });
  };
  for (const MediaKind kind : {MediaKind::kVideo, MediaKind::kImage, MediaKind::kGif, MediaKind::kAudio}) {
    if (!has(kind)) continue;
    std::erase_if(files, [&](const auto& file) { return file.kind != kind && file.kind != MediaKind::kGif; });
    return;
  }
}

// Each folder that holds pictures takes their place.
Files folders_of_frames(const Files& files, const std::string& folder) {
  Files folders;
  std::unordered_set<std::string_view> seen;
  for (const auto& file : files) {
    poll_at(std::ssize(seen) + 1);
    const std::size_t slash = file.path.rfind('/');
    if (file.kind != MediaKind::kImage || slash == std::string::npos) continue;
    if (seen.insert(std::string_view(file.path).substr(0, slash)).second)
      folders.push_back({file.path.substr(0, slash), MediaKind::kVideo, file.folder_caption});
  }
  if (folders.empty())
    throw DataError(without_secrets(folder),
                    "has no sub-folder of pictures, so format='frames' finds no videos");
  return folders;
}

// The name of the folder that `path` is in, `level` steps from the top. Empty if it does not lie so deep.
std::string_view folder_at(std::string_view path, int level) {
  for (;; --level) {
    const std::size_t slash = path.find('/');
    if (slash == std::string_view::npos) return {};
    if (level == 0) return path.substr(0, slash);
    path.remove_prefix(slash + 1);
  }
}

bool is_split(std::string_view path) { return names_split(folder_at(path, 0)); }

Column column_of(const Files& files, auto text_of) {
  TextCells cells;
  for (const auto& file : files) {
    poll_at(cells.size());
    cells.add(text_of(file));
  }
  return std::move(cells).finish();
}

// Classes are numbered in sorted order. Accents are composed first, so that a copy through macOS changes no
// label.
Column labels_of(const Column& classes) {
  std::map<std::string, std::int64_t> numbers;
  std::vector<const std::int64_t*> number_of_row;
  for (std::int64_t row = 0; row < classes.size(); ++row) {
    poll_at(row);
    number_of_row.push_back(&numbers[composed(classes.text_at(row))]);
  }
  for (std::int64_t next = 0; auto& [name, number] : numbers) number = next++;
  std::vector<std::int64_t> labels;
  labels.reserve(number_of_row.size());
  for (const std::int64_t* number : number_of_row) labels.push_back(*number);
  return Column::of_ints(std::move(labels));
}

Column captions_of(const Files& files, const std::string& folder,
                   const std::shared_ptr<const Storage>& storage) {
  const auto texts = std::make_shared<std::vector<std::string>>();
  for (const auto& file : files)
    texts->push_back(file.caption.empty() ? "" : join_location(folder, file.caption));
  for_each_in_parallel(texts->size(), is_remote(folder) ? kRemoteThreads : usable_cores(),
                       [texts, storage](std::size_t i) {
                         std::string& text = (*texts)[i];
                         if (!text.empty()) text = read_text(*storage->open(text));
                       });
  return Column::of_texts(*texts);
}

NamedColumns columns_of_files(Files files, const std::string& folder, const OpenOptions& options) {
  refuse_table_options(options,
                       fmt::format("{} is a folder without a metadata file", without_secrets(folder)));
  if (files.empty())
    throw DataError(without_secrets(folder), "holds no videos, images or other media, at any depth");
  if (options.format == "frames") files = folders_of_frames(files, folder);
  keep_main_kind(files);
  const auto any = [&](auto test) { return std::any_of(files.begin(), files.end(), test); };
  NamedColumns columns{
      {"path", column_of(files, [](const auto& file) { return std::string_view(file.path); })}};

  const bool has_splits = !any([](const auto& file) { return !is_split(file.path); });
  const auto class_of = [&](const auto& file) { return folder_at(file.path, has_splits ? 1 : 0); };
  const auto loose =
      std::find_if(files.begin(), files.end(), [&](const auto& file) { return class_of(file).empty(); });
  if (loose == files.end()) {
    const Column classes = column_of(files, class_of);
    columns.emplace_back("label", labels_of(classes));
    columns.emplace_back("class", classes);
  } else if (options.classes) {
    throw DataError(without_secrets(join_location(folder, loose->path)),
                    "is in no class's folder, so classes= cannot give it a label");
  }
  if (has_splits)
    columns.emplace_back("split", column_of(files, [](const auto& file) { return folder_at(file.path, 0); }));
  if (any([](const auto& file) { return !file.caption.empty(); })) {
    columns.emplace_back("caption", captions_of(files, folder, options.storage));
  }
  return columns;
}

NamedColumns columns_of_metadata(const std::string& name, const std::string& folder, OpenOptions options) {
  const std::string location = join_location(folder, name);
  const std::string path = without_secrets(location);
  options.format.reset();
  NamedColumns columns =
      shard_format_of(name) == "parquet"
          ? read_table({"parquet", folder_of(location), {location}, folder_of(location)}, options).columns()
          : read_manifest(*options.storage->open(location), options);
  const Column* paths = find_column(columns, "path");
  if (paths == nullptr) {
    throw DataError(path, fmt::format("has no column 'file_name' or 'path'; open it by its own name, or {}, "
                                      "or format='tar' to read tar shards beside it",
                                      kIgnoreMetadata));
  }
  const std::string prefix = name.substr(0, name.rfind('/') + 1);
  if (prefix.empty()) return columns;

  const std::int64_t rows = paths->size();
  TextCells from_top;
  for (std::int64_t item = 0; item < paths->items().size(); ++item) {
    poll_at(item);
    const std::string cell(paths->items().text_at(item));
    from_top.add(is_relative(cell) ? prefix + cell : cell);
  }
  set_column(columns, "path", paths->with_items(std::move(from_top).finish()));
  if (is_split(name) && find_column(columns, "split") == nullptr) {
    const Column split = Column::of_texts({std::string(folder_at(name, 0))});
    set_column(columns, "split", split.take(std::vector<std::int64_t>(rows)));
  }
  return columns;
}

}  // namespace

Dataset read_table(const TableSource& source, const OpenOptions& options) {
  const std::string name = without_secrets(source.files.empty() ? source.folder : source.files.front());
  refuse_table_options(options, fmt::format("{} is a table", name));
  if (!options.table_reader) {
    throw DataError(name, fmt::format("is a table in the format '{}', which takes Python or a table_reader",
                                      source.format));
  }
  const Dataset table = options.table_reader(source);
  NamedColumns columns = table.columns();
  offer_file_name_as_path(columns);
  return Dataset::from_columns(std::move(columns), source.root).with_versions(table.versions());
}

NamedColumns read_folder(const std::string& folder, FolderContents contents, const OpenOptions& options) {
  if (contents.metadata.empty()) return columns_of_files(std::move(contents.media), folder, options);
  // A picture may only illustrate the data set's description.
  const auto is_unlisted = [](const auto& file) {
    return file.kind == MediaKind::kVideo || !folder_at(file.path, 0).empty();
  };
  const auto unlisted = std::find_if(contents.media.begin(), contents.media.end(), is_unlisted);
  if (unlisted != contents.media.end()) {
    throw DataError(
        without_secrets(folder),
        fmt::format("{} describes one part of it, but nothing describes {}; open a sub-folder, or {}",
                    contents.metadata.front(), unlisted->path, kIgnoreMetadata));
  }
  std::vector<NamedColumns> tables;
  tables.reserve(contents.metadata.size());
  for (const std::string& name : contents.metadata)
    tables.push_back(columns_of_metadata(name, folder, options));
  if (tables.size() == 1) return std::move(tables.front());
  try {
    return stack(tables);
  } catch (const std::invalid_argument& error) {
    throw DataError(without_secrets(folder), fmt::format("its metadata files disagree: {}", error.what()));
  }
}

}  // namespace stoker
