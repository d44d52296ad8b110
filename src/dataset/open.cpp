#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>

#include "stoker/dataset.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

Dataset open_folder(const fs::path& folder) {
  std::vector<std::string> paths;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    for (const char* extension : {".mp4", ".mkv", ".webm", ".avi", ".mov"}) {
      if (entry.path().extension() == extension) paths.push_back(entry.path().lexically_relative(folder));
    }
  }
  if (paths.empty()) throw DataError(folder, "holds no videos");
  std::sort(paths.begin(), paths.end());
  NamedColumns columns{{"path", Column::of_texts(paths)}};
  std::vector<std::string> classes;
  std::vector<std::int64_t> labels;
  std::map<std::string, std::int64_t> numbers;
  for (const std::string& path : paths) {
    if (path.find('/') == std::string::npos) return Dataset::from_columns(columns, folder);
    classes.push_back(path.substr(0, path.find('/')));
    labels.push_back(numbers.emplace(classes.back(), numbers.size()).first->second);
  }
  columns.emplace_back("label", Column::of_ints(labels));
  columns.emplace_back("class", Column::of_texts(classes));
  return Dataset::from_columns(columns, folder);
}

template <typename T>
std::optional<std::vector<T>> as_numbers(const std::vector<std::string>& cells) {
  std::vector<T> numbers;
  for (const std::string& cell : cells) {
    const char* end = cell.data() + cell.size();
    if (cell.empty() || std::from_chars(cell.data(), end, numbers.emplace_back()).ptr != end) return {};
  }
  return numbers;
}

Dataset open_csv(const fs::path& path) {
  std::ifstream file(path);
  if (!file) throw DataError(path, "no such file or folder");
  std::vector<std::vector<std::string>> table;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    std::vector<std::string> cells(1);
    for (const char c : line) c == ',' ? void(cells.emplace_back()) : cells.back().push_back(c);
    if (table.empty()) table.resize(cells.size());
    if (cells.size() != table.size()) throw DataError(path, fmt::format("line {} is ragged", number));
    for (std::size_t i = 0; i < cells.size(); ++i) table[i].push_back(cells[i]);
  }
  NamedColumns columns;
  for (auto& cells : table) {
    const std::string name = cells.front();
    cells.erase(cells.begin());
    const auto ints = as_numbers<std::int64_t>(cells);
    const auto floats = as_numbers<double>(cells);
    columns.emplace_back(name, ints     ? Column::of_ints(*ints)
                               : floats ? Column::of_floats(*floats)
                                        : Column::of_texts(cells));
  }
  return Dataset::from_columns(columns, path.parent_path());
}

}  // namespace

Dataset Dataset::open(const std::string& source) {
  const fs::path path = local_path(source);
  return fs::is_directory(path) ? open_folder(path) : open_csv(path);
}

}  // namespace stoker
