#include "dataset/columns.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "dataset/rows.h"
#include "dataset/text.h"
#include "dataset/text_cells.h"

namespace stoker {
namespace {

std::optional<std::size_t> find_index(const NamedColumns& columns, std::string_view name) {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const auto& column : columns) names.push_back(column.first);
  return find_name(names, name);
}

// One table's share of a column.
struct Part {
  const Column* column = nullptr;  // Null if the table has no values for it.
  std::int64_t rows = 0;
};

ColumnType common_type(std::span<const Part> parts, std::string_view name) {
  std::optional<ColumnType> common;
  bool has_gaps = false;
  for (const Part& part : parts) {
    has_gaps = has_gaps || (part.column == nullptr && part.rows > 0);
    if (part.column == nullptr) continue;
    const ColumnType type = part.column->type();
    if (common && (common == ColumnType::kText) != (type == ColumnType::kText)) {
      throw std::invalid_argument(
          fmt::format("column '{}' holds text in one dataset and numbers in another{}", name,
                      name == "label" ? "; open both with the same classes=" : ""));
    }
    if (!common || common == ColumnType::kBool || type == ColumnType::kFloat) common = type;
  }
  if (!common || common == ColumnType::kText) return ColumnType::kText;
  return has_gaps ? ColumnType::kFloat : *common;
}

template <typename T>
std::vector<T> join(std::span<const Part> parts, auto value_at, T gap = {}) {
  std::vector<T> values;
  for (const Part& part : parts) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
      poll_at(row);
      values.push_back(part.column != nullptr ? static_cast<T>((part.column->*value_at)(row)) : gap);
    }
  }
  return values;
}

Column join(std::span<const Part> parts, std::string_view name) {
  switch (common_type(parts, name)) {
    case ColumnType::kInt:
      return Column::of_ints(join<std::int64_t>(parts, &Column::int_at));
    case ColumnType::kBool:
      return Column::of_bools(join<std::uint8_t>(parts, &Column::int_at));
    case ColumnType::kFloat:
      return Column::of_floats(join(parts, &Column::float_at, std::numeric_limits<double>::quiet_NaN()));
    case ColumnType::kText:
      break;
  }
  TextCells cells;
  for (const Part& part : parts) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
      poll_at(row);
      cells.add(part.column != nullptr ? part.column->text_at(row) : "");
    }
  }
  return std::move(cells).finish();
}

}  // namespace

std::optional<std::size_t> find_name(std::span<const std::string> names, std::string_view name) {
  auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    const auto matches = [wanted = folded(name)](const std::string& other) {
      return folded(other) == wanted;
    };
    if (std::count_if(names.begin(), names.end(), matches) != 1) return std::nullopt;
    found = std::find_if(names.begin(), names.end(), matches);
  }
  return found - names.begin();
}

const Column* find_column(const NamedColumns& columns, std::string_view name) {
  const auto index = find_index(columns, name);
  return index ? &columns[*index].second : nullptr;
}

void set_column(NamedColumns& columns, std::string_view name, Column column) {
  if (const auto index = find_index(columns, name)) {
    columns[*index].second = std::move(column);
  } else {
    columns.emplace_back(name, std::move(column));
  }
}

NamedColumns stack(std::span<const NamedColumns> tables) {
  std::vector<Part> absent;
  for (const NamedColumns& table : tables)
    absent.push_back({nullptr, table.empty() ? 0 : table.front().second.size()});
  const bool any_rows =
      std::any_of(absent.begin(), absent.end(), [](const Part& part) { return part.rows > 0; });
  if (!any_rows && !tables.empty()) return tables.front();

  std::vector<std::string> names;
  std::vector<std::vector<Part>> parts;
  for (std::size_t i = 0; i < tables.size(); ++i) {
    for (const auto& [name, column] : tables[i]) {
      std::size_t index = find_name(names, name).value_or(names.size());
      // One table may have names that differ only in case.
      if (index < names.size() && find_column(tables[i], names[index]) != &column) index = names.size();
      if (index == names.size()) {
        names.push_back(name);
        parts.push_back(absent);
      }
      // Nothing says what type a column of empty cells has.
      const bool is_blank =
          column.size() == 0 || (column.type() == ColumnType::kText && column.text_bytes().empty());
      if (!is_blank) parts[index][i].column = &column;
    }
  }
  NamedColumns columns;
  for (std::size_t i = 0; i < names.size(); ++i) columns.emplace_back(names[i], join(parts[i], names[i]));
  return columns;
}

}  // namespace stoker
