// Telling what a source is, and having it read.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <stdexcept>

#include "base/text.h"
#include "dataset/classes.h"
#include "dataset/columns.h"
#include "dataset/folder.h"
#include "dataset/manifests/manifest.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"
#include "dataset/packed.h"
#include "dataset/patterns.h"
#include "dataset/shard_names.h"
#include "dataset/shards.h"
#include "dataset/tables/table_formats.h"
#include "dataset/tar.h"
#include "stoker/dataset.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr std::array kFormats{"folder"sv, "files"sv, "frames"sv,  "csv"sv,  "tsv"sv,
                              "list"sv,   "json"sv,  "jsonl"sv,   "tar"sv,  "parquet"sv,
                              "arrow"sv,  "delta"sv, "iceberg"sv, "hudi"sv, "pack"sv};

constexpr const char* kNothingThere = "no such file or folder";
constexpr const char* kNoMatch = "no such file or folder, and no file matches it as a pattern";

bool is_of_folders(std::string_view format) { return is_one_of(format, {"folder", "files", "frames"}); }
bool is_of_shards(std::string_view format) { return is_one_of(format, {"tar", "parquet", "arrow"}); }
bool has_versions(std::string_view format) { return is_one_of(format, {"delta", "iceberg", "hudi"}); }

void check(const OpenOptions& options) {
  if (const auto& format = options.format) {
    if (std::find(kFormats.begin(), kFormats.end(), *format) == kFormats.end()) {
      throw std::invalid_argument(
          fmt::format("format must be one of '{}', not {}", fmt::join(kFormats, "', '"), excerpt(*format)));
    }
    if (*format == "list" && options.delimiter) throw std::invalid_argument("format='list' has no delimiter");
  }
  if (const auto& delimiter = options.delimiter) {
    if (delimiter->empty() || delimiter->find_first_of("\"\r\n") != std::string::npos) {
      throw std::invalid_argument("delimiter cannot be empty, or hold a quote or a line end");
    }
  }
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    throw std::invalid_argument("decimal must be '.' or ','");
  }
  if (options.names && options.names->empty()) throw std::invalid_argument("names cannot be empty");
}

std::string location_of(const std::string& source) {
  std::string location = is_remote(source) ? source : local_path(source);
  if (location.find('\0') != std::string::npos) throw std::invalid_argument("the path holds a NUL byte");
  return location;
}

std::string_view below(std::string_view folder, std::string_view file) {
  if (file.starts_with(folder)) file.remove_prefix(folder.size());
  return file.substr(!folder.empty() && file.starts_with('/') ? 1 : 0);
}

// A fingerprint hashes the bytes that are in memory, and those of an Arrow file are only mapped there.
bool may_have_unread_bytes(const Dataset& data) {
  return std::ranges::any_of(data.column_names(), [&](const std::string& name) {
    return !std::ranges::all_of(data.column(name).items().blob_stores(), &Blobs::is_stored);
  });
}

class Opener {
 public:
  explicit Opener(const OpenOptions& options)
      : options_(options), given_storage_(options.storage), format_(options.format.value_or("")) {
    check(options);
    if (!options_.storage) options_.storage = default_storage();
  }

  Dataset open(const std::string& source) const {
    const std::string location = location_of(source);
    if (const std::optional<Dataset> pack = read_as_pack(location)) return finish(*pack, location);
    return finish(is_remote(location) ? read_remote(location) : read_local(location), location);
  }

  Dataset open_shards(const std::vector<std::string>& sources) const {
    if (sources.empty()) throw std::invalid_argument("the list of shards is empty");
    std::vector<std::string> files;
    for (const std::string& source : sources) {
      const std::string location = location_of(source);
      std::vector<std::string> matches;
      if (is_pattern(location) && (is_remote(location) || !exists(location)))
        matches = expand_pattern(location, storage());
      if (matches.empty()) matches = shards_below(location);
      if (matches.empty()) matches.push_back(location);
      files.insert(files.end(), matches.begin(), matches.end());
    }
    for (std::string& file : files) file = absolute_root(file);
    return finish(read_files(files, common_folder(files)), files.front());
  }

 private:
  const Storage& storage() const { return *options_.storage; }
  std::string root(const std::string& folder) const { return absolute_root(options_.root.value_or(folder)); }

  static bool exists(const std::string& path) {
    std::error_code error;
    return std::filesystem::symlink_status(path, error).type() != std::filesystem::file_type::not_found;
  }

  // Nothing unless it is a folder.
  std::vector<std::string> shards_below(const std::string& location) const {
    std::error_code error;
    const bool may_hold_shards =
        is_remote(location) ? !scheme_of(location).starts_with("http") && shard_format_of(location).empty()
                            : std::filesystem::is_directory(location, error);
    const auto contents = may_hold_shards ? walk_folder(location, storage(), false) : std::nullopt;
    if (!contents) return {};
    for (const std::string format : {"tar", "parquet", "arrow"}) {
      if (!format_.empty() && format_ != format) continue;
      std::vector<std::string> files = shards_among(contents->shards, format, format_ == "parquet");
      for (std::string& file : files) file = join_location(location, file);
      if (!files.empty()) return files;
    }
    throw DataError(
        without_secrets(location),
        fmt::format("holds no {} files, at any depth", format_.empty() ? "tar, Parquet or Arrow" : format_));
  }

  // The columns that were asked for have the first say in the classes.
  Dataset with_classes(const Dataset& data, const std::string& location) const {
    NamedColumns columns = data.columns();
    NamedColumns asked;
    for (const char* name : {"class", "label", "cls"}) {
      const Column* column = find_column(columns, name);
      if (column != nullptr && options_.columns && find_name(*options_.columns, name))
        asked.emplace_back(name, *column);
    }
    if (!asked.empty()) columns = std::move(asked);
    number_classes(columns, *options_.classes, without_secrets(location));
    return data.with_columns(columns);
  }

  // What columns= names, and with classes= also these.
  std::optional<std::vector<std::string>> columns_and(std::initializer_list<const char*> for_classes) const {
    std::optional<std::vector<std::string>> names = options_.columns;
    for (const char* name : for_classes) {
      if (names && options_.classes && !find_name(*names, name)) names->emplace_back(name);
    }
    return names;
  }

  Dataset finish(Dataset data, const std::string& location) const {
    if (options_.classes) data = with_classes(data, location);
    if (const auto names = columns_and({"label", "class"})) data = data.select(*names);
    data = data.with_storages({given_storage_});
    // It adds little to reading the rows, and would otherwise hold up a resume or a run's first checkpoint.
    if (!may_have_unread_bytes(data)) data.fingerprint();
    return data;
  }

  Dataset without_versions(const std::string& location, const std::string& folder, auto read) const {
    if (options_.version) {
      throw std::invalid_argument(
          fmt::format("version= is for packs and for Delta, Iceberg and Hudi tables, but {} is none",
                      without_secrets(location)));
    }
    return Dataset::from_columns(read(), root(folder));
  }

  // Before anything else, since a pack is to be opened without a listing.
  std::optional<Dataset> read_as_pack(const std::string& location) const {
    const std::string_view path = path_of(location);
    const bool is_marker = path.substr(path.rfind('/') + 1) == kPackMarker;
    if (format_ != "pack" && (!format_.empty() || !(is_marker || may_be_folder(location))))
      return std::nullopt;
    std::optional<Dataset> pack = read_pack(is_marker ? folder_of(location) : location, options_);
    if (pack || format_.empty()) return pack;
    throw DataError(without_secrets(location),
                    fmt::format("is no pack: it has no {} that can be read", kPackMarker));
  }

  // A request is not spent on what is named like a manifest, a shard or media.
  static bool may_be_folder(const std::string& location) {
    std::error_code error;
    if (!is_remote(location)) return std::filesystem::is_directory(location, error);
    const std::string_view path = path_of(location);
    return !is_pattern(location) && !names_media(path) && shard_format_of(path).empty() &&
           !is_one_of(extension_of(path), {"csv", "tsv", "txt", "json", "jsonl", "gz"});
  }

  Dataset read_local(const std::string& path) const {
    std::error_code error;
    if (std::filesystem::is_directory(path, error)) return read_any_folder(path).value_or(Dataset());
    if (path.empty() || exists(path)) return read_file(path, *storage().open(path));
    if (!is_pattern(path)) throw DataError(path, kNothingThere);
    const std::vector<std::string> matches = expand_pattern(path, storage());
    if (matches.empty()) throw DataError(path, kNoMatch);
    return read_files(matches, pattern_folder(path));
  }

  // A file is tried first, since whoever may read one need not be allowed to list.
  Dataset read_remote(const std::string& url) const {
    if (is_pattern(url)) {
      const std::vector<std::string> matches = expand_pattern(url, storage());
      if (!matches.empty()) return read_files(matches, pattern_folder(url));
    }
    const std::string_view path = path_of(url);
    const bool is_web = scheme_of(url).starts_with("http");
    std::shared_ptr<ByteSource> file;
    std::string why_not = is_web ? "is a folder, which HTTP cannot list; open a manifest, or shards by a "
                                   "range such as {000..099}.tar"
                                 : "no such folder";
    if (!path.ends_with('/') && folder_of(url) != path) {
      try {
        file = storage().open(url);
      } catch (const DataError& error) {
        why_not = error.reason();
        if (why_not == "no such file") why_not = is_pattern(url) ? kNoMatch : kNothingThere;
      }
    }
    if (file) return read_file(url, *file);
    if (auto data = read_any_folder(url)) return *data;
    throw DataError(without_secrets(url), why_not);
  }

  Dataset read_file(const std::string& location, const ByteSource& file) const {
    const std::string folder = folder_of(location);
    const std::string_view name = below(folder, path_of(location));
    if (format_ == "iceberg" || (format_.empty() && is_iceberg_metadata(name))) {
      const std::string table = folder_of(absolute_root(folder));
      return read_table({"iceberg", table, {absolute_root(location)}, root(table)}, options_);
    }
    if (is_of_folders(format_) || has_versions(format_))
      throw DataError(file.name(), fmt::format("is not a folder, but format is '{}'", format_));
    if (format_.empty() && names_media(name)) {
      refuse_table_options(options_, fmt::format("{} is a media file", file.name()));
      const std::string cell = path_of(location) != location || scheme_of(location).starts_with("http")
                                   ? location
                                   : std::string(name);
      return without_versions(location, folder, [&] {
        return NamedColumns{{"path", Column::of_texts({cell})}};
      });
    }
    if (const std::string format = format_.empty() ? sniff(name, file) : format_; is_of_shards(format))
      return read_shards_of(format, {location}, folder, folder);
    return without_versions(location, folder, [&] { return read_manifest(file, options_); });
  }

  static std::string sniff(std::string_view name, const ByteSource& file) {
    std::array<char, 512> buffer{};
    const std::string_view head(buffer.data(), file.read_at(0, std::as_writable_bytes(std::span(buffer))));
    if (is_tar(head) || (is_compressed(head) && shard_format_of(name) == "tar")) return "tar";
    if (head.starts_with("PAR1\x15")) return "parquet";
    if (head.starts_with("ARROW1\0"sv) || head.starts_with("\xff\xff\xff\xff")) return "arrow";
    // These have messages of their own, which say more than that they are no shards.
    return head.starts_with("version https://git-lfs") || head.starts_with('<')
               ? ""
               : std::string(shard_format_of(name));
  }

  // Nothing if a remote store has no such folder.
  std::optional<Dataset> read_any_folder(const std::string& folder) const {
    if (const std::string format = format_.empty() ? table_format_of(folder, storage()) : format_;
        has_versions(format))
      return read_table({format, absolute_root(folder), {}, root(folder)}, options_);
    std::optional<FolderContents> contents =
        walk_folder(folder, storage(), format_.empty() || format_ == "folder");
    if (!contents) return std::nullopt;
    if (!format_.empty() && !is_of_folders(format_) && !is_of_shards(format_))
      throw DataError(without_secrets(folder), fmt::format("is a folder, but format is '{}'", format_));

    // video2dataset writes a Parquet file beside each tar, so tar comes first.
    for (const std::string format : {"tar", "parquet", "arrow"}) {
      if (format_ != format && !(format_.empty() && contents->metadata.empty())) continue;
      std::vector<std::string> files = shards_among(contents->shards, format, format_ == "parquet");
      if (format_.empty() && !files.empty() && !contents->media.empty()) {
        if (!may_illustrate(contents->media, format, files.size())) continue;
        throw DataError(without_secrets(folder),
                        fmt::format("holds both {} and {}; pass format='{}' to read the shards, or "
                                    "format='files' to list the media files",
                                    files.front(), contents->media.front().path, format));
      }
      for (std::string& file : files) file = join_location(folder, file);
      if (!files.empty()) return read_splits(format, files, folder);
      if (format_ == format)
        throw DataError(without_secrets(folder), fmt::format("holds no {} files, at any depth", format));
    }
    return without_versions(folder, folder,
                            [&] { return read_folder(folder, std::move(*contents), options_); });
  }

  Dataset read_files(const std::vector<std::string>& files, const std::string& folder) const {
    const std::string format(format_.empty() ? shard_format_of(path_of(files.front())) : format_);
    for (const std::string& file : files) {
      const bool fits = format.empty() ? names_media(path_of(file))
                                       : !format_.empty() || shard_format_of(path_of(file)) == format;
      if (fits && (format.empty() || is_of_shards(format))) continue;
      throw DataError(
          without_secrets(file),
          "cannot be one of several files, which must all be tar shards, Parquet, Arrow or media; "
          "open each on its own, and join them with concat");
    }
    if (!format.empty()) return read_splits(format, files, folder);
    refuse_table_options(options_, "the pattern matches media files");
    std::vector<std::string> paths;
    paths.reserve(files.size());
    for (const std::string& file : files)
      paths.emplace_back(scheme_of(file).starts_with("http") ? file : below(folder, file));
    return without_versions(folder, folder, [&] { return NamedColumns{{"path", Column::of_texts(paths)}}; });
  }

  // Shards of several splits get a column that tells them apart, or a test set would be trained on unnoticed.
  Dataset read_splits(const std::string& format, const std::vector<std::string>& files,
                      const std::string& folder) const {
    if (format == "parquet" && format_.empty()) refuse_files_of_tables(files, options_.storage);
    const std::string home = format == "tar" ? folder : home_of(files, folder);
    std::vector<std::pair<std::string, std::vector<std::string>>> runs;
    for (const std::string& file : files) {
      const std::string_view split = split_of(below(folder, file));
      if (runs.empty() || runs.back().first != split) runs.emplace_back(split, std::vector<std::string>{});
      runs.back().second.push_back(file);
    }
    if (runs.size() == 1) return read_shards_of(format, files, folder, home);
    std::vector<NamedColumns> tables;
    for (const auto& [split, run] : runs) {
      const Dataset part = read_shards_of(format, run, folder, home);
      NamedColumns& columns = tables.emplace_back(part.columns());
      if (find_column(columns, "split") == nullptr)
        columns.emplace_back("split", Column::of_texts({split}).take(std::vector<std::int64_t>(part.size())));
    }
    try {
      return Dataset::from_columns(stack(tables), root(home));
    } catch (const std::invalid_argument& error) {
      throw DataError(without_secrets(folder), fmt::format("its splits disagree: {}", error.what()));
    }
  }

  Dataset read_shards_of(const std::string& format, std::vector<std::string> files, const std::string& folder,
                         const std::string& home) const {
    // Their cells are read later, perhaps from another working directory.
    for (std::string& file : files) file = absolute_root(file);
    return without_versions(files.front(), home, [&] {
      if (format != "tar")
        return read_table({format, absolute_root(folder), files, root(home)}, options_).columns();
      refuse_table_options(options_, fmt::format("{} is a tar archive", without_secrets(files.front())));
      return read_shards(files, options_.storage, columns_and({"cls"}));
    });
  }

  OpenOptions options_;
  std::shared_ptr<const Storage> given_storage_;
  std::string format_;  // Empty if it is to be detected.
};

}  // namespace

Dataset Dataset::open(const std::string& source, const OpenOptions& options) {
  return Opener(options).open(source);
}

Dataset Dataset::open_shards(const std::vector<std::string>& sources, const OpenOptions& options) {
  return Opener(options).open_shards(sources);
}

}  // namespace stoker
