#include <fmt/core.h>

#include <filesystem>
#include <stdexcept>

#include "dataset/classes.h"
#include "dataset/folder.h"
#include "dataset/manifest.h"
#include "dataset/media_names.h"
#include "dataset/text.h"
#include "stoker/dataset.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

void check(const OpenOptions& options) {
  if (const auto& format = options.format) {
    if (*format != lower_case(*format) ||
        !is_one_of(*format, {"folder", "files", "frames", "csv", "tsv", "list", "json", "jsonl"})) {
      throw std::invalid_argument(fmt::format(
          "format must be 'folder', 'files', 'frames', 'csv', 'tsv', 'list', 'json' or 'jsonl', not {}",
          excerpt(*format)));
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

NamedColumns read_file(const std::filesystem::path& path, const OpenOptions& options) {
  const auto source = default_storage()->open(path);
  if (options.format || !names_media(path.native())) return read_manifest(*source, options);
  refuse_table_options(options, fmt::format("{} is a media file", path.string()));
  return {{"path", Column::of_texts({path.filename()})}};
}

}  // namespace

Dataset Dataset::open(const std::string& source, const OpenOptions& options) {
  check(options);
  const std::filesystem::path path = local_path(source);
  if (path.native().find('\0') != std::string::npos) throw std::invalid_argument("the path holds a NUL byte");
  std::error_code error;
  const auto status = std::filesystem::symlink_status(path, error);
  if (!path.empty() && status.type() == std::filesystem::file_type::not_found) {
    const bool is_pattern = source.find_first_of("*{") != std::string::npos;
    throw DataError(path, is_pattern
                              ? "no such file or folder; patterns are not expanded, so pass a list of paths"
                              : "no such file or folder");
  }
  const bool is_folder = std::filesystem::is_directory(path, error);
  if (options.format && is_one_of(*options.format, {"folder", "files", "frames"}) != is_folder) {
    throw DataError(
        path, fmt::format("is {}a folder, but format is '{}'", is_folder ? "" : "not ", *options.format));
  }
  NamedColumns columns = is_folder ? read_folder(path, options) : read_file(path, options);
  if (options.classes) number_classes(columns, *options.classes, path);
  Dataset data =
      from_columns(std::move(columns), options.root.value_or(is_folder ? path : path.parent_path()));
  // It adds little to reading the rows, and would otherwise hold up a resume or a run's first checkpoint.
  data.fingerprint();
  return data;
}

Dataset Dataset::with_classes(std::span<const std::string> classes) const {
  NamedColumns table = columns();
  number_classes(table, classes, "the dataset");
  return with_columns(table);
}

}  // namespace stoker
