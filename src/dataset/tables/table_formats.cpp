#include "dataset/tables/table_formats.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/parallel.h"
#include "dataset/media_path.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {

bool is_iceberg_metadata(std::string_view name) {
  return name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz");
}

std::string table_format_of(const std::string& folder, const Storage& storage) {
  const auto entries = [&](const char* name) {
    return storage.list(join_location(folder, name)).value_or(std::vector<Storage::Entry>{});
  };
  if (!entries("_delta_log").empty()) return "delta";
  if (!entries(".hoodie").empty()) return "hudi";
  const auto metadata = entries("metadata");
  const auto is_of_iceberg = [](const Storage::Entry& entry) { return is_iceberg_metadata(entry.name); };
  return std::any_of(metadata.begin(), metadata.end(), is_of_iceberg) ? "iceberg" : "";
}

void refuse_files_of_tables(const std::vector<std::string>& files,
                            const std::shared_ptr<const Storage>& storage) {
  std::set<std::string> parents;
  for (const std::string& file : files) {
    if (!scheme_of(file).starts_with("http")) parents.insert(folder_of(absolute_root(file)));
  }
  std::set<std::string> above;
  for (std::string folder : parents) {
    std::error_code error;
    if (!is_remote(folder)) folder = std::filesystem::canonical(folder, error);
    while (!folder.empty() && above.insert(folder).second) folder = folder_of(folder);
  }
  const auto folders = std::make_shared<const std::vector<std::string>>(above.begin(), above.end());
  const auto formats = std::make_shared<std::vector<std::string>>(folders->size());
  for_each_in_parallel(folders->size(), is_remote(files.front()) ? kRemoteThreads : 1,
                       [folders, formats, storage](std::size_t i) {
                         try {
                           (*formats)[i] = table_format_of((*folders)[i], *storage);
                         } catch (const Error&) {
                           // Whoever may read the files need not be allowed to list what lies above them.
                           (*formats)[i].clear();
                         }
                       });
  for (std::size_t i = 0; i < folders->size(); ++i) {
    if ((*formats)[i].empty()) continue;
    throw DataError(
        without_secrets((*folders)[i]),
        fmt::format("is a table in the format '{}', whose Parquet files also hold deleted and replaced "
                    "rows; open the table by this path, or pass format='parquet' to read the files "
                    "as they are",
                    (*formats)[i]));
  }
}

}  // namespace stoker
