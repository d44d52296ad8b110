#include "dataset/folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <unordered_set>

#include "dataset/columns.h"
#include "dataset/folder_walk.h"
#include "dataset/manifest.h"
#include "dataset/manifest_limits.h"
#include "dataset/media_path.h"
#include "dataset/rows.h"
#include "dataset/text.h"
#include "dataset/text_cells.h"
#include "dataset/text_stream.h"
#include "stoker/errors.h"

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
Files folders_of_frames(const Files& files, const std::filesystem::path& folder) {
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
    throw DataError(folder, "has no sub-folder of pictures, so format='frames' finds no videos");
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

bool is_split(std::string_view path) {
  return is_one_of(folder_at(path, 0),
                   {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"});
}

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

std::string read_caption(const std::string& path) {
  const auto source = default_storage()->open(path);
  if (source->size() > kMaxRowBytes) {
    throw DataError(path,
                    fmt::format("is longer than the limit of {} MiB for a caption", kMaxRowBytes >> 20));
  }
  std::string text;
  for (TextStream stream(*source); stream.read(text);) {
  }
  return std::string(trim(text));
}

NamedColumns columns_of_files(Files files, const std::filesystem::path& folder, const OpenOptions& options) {
  refuse_table_options(options, fmt::format("{} is a folder without a metadata file", folder.string()));
  if (files.empty()) throw DataError(folder, "holds no videos, images or other media, at any depth");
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
    throw DataError(folder / loose->path, "is in no class's folder, so classes= cannot give it a label");
  }
  if (has_splits)
    columns.emplace_back("split", column_of(files, [](const auto& file) { return folder_at(file.path, 0); }));
  if (any([](const auto& file) { return !file.caption.empty(); })) {
    columns.emplace_back("caption", column_of(files, [&](const auto& file) {
                           return file.caption.empty() ? "" : read_caption(folder / file.caption);
                         }));
  }
  return columns;
}

NamedColumns columns_of_metadata(const std::string& name, const std::filesystem::path& folder,
                                 OpenOptions options) {
  const std::string path = folder / name;
  if (is_one_of(extension_of(name), {"parquet"})) {
    throw DataError(path, fmt::format("is a Parquet file, which Stoker does not read; {}", kIgnoreMetadata));
  }
  options.format.reset();
  NamedColumns columns = read_manifest(*default_storage()->open(path), options);
  const Column* paths = find_column(columns, "path");
  if (paths == nullptr) {
    throw DataError(path, fmt::format("has no column 'file_name' or 'path'; open it by its own name, or {}",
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

NamedColumns read_folder(const std::string& folder, const OpenOptions& options) {
  FolderContents contents = walk_folder(folder, options.format != "files" && options.format != "frames");
  if (contents.metadata.empty()) return columns_of_files(std::move(contents.media), folder, options);
  // A picture may only illustrate the data set's description.
  const auto is_unlisted = [](const auto& file) {
    return file.kind == MediaKind::kVideo || !folder_at(file.path, 0).empty();
  };
  const auto unlisted = std::find_if(contents.media.begin(), contents.media.end(), is_unlisted);
  if (unlisted != contents.media.end()) {
    throw DataError(
        folder, fmt::format("{} describes one part of it, but nothing describes {}; open a sub-folder, or {}",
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
    throw DataError(folder, fmt::format("its metadata files disagree: {}", error.what()));
  }
}

}  // namespace stoker
