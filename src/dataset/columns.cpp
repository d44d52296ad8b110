#include "dataset/columns.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <unordered_map>

#include "base/text.h"
#include "dataset/blobs.h"
#include "dataset/manifests/text_cells.h"
#include "dataset/rows.h"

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

// Nothing says what type a column of empty cells has.
Part part_of(const Column& column) {
  const bool is_blank = column.size() == 0 || (!column.is_list() && column.type() == ColumnType::kText &&
                                               column.text_bytes().empty());
  return {is_blank ? nullptr : &column, column.size()};
}

ColumnType common_type(std::span<const Part> parts, std::string_view name) {
  const Column* widest = nullptr;
  bool has_gaps = false;
  for (const Part& part : parts) {
    has_gaps = has_gaps || (part.column == nullptr && part.rows > 0);
    if (part.column == nullptr) continue;
    const ColumnType type = part.column->type();
    if (widest != nullptr && widest->holds_media() != part.column->holds_media()) {
      const bool has_bytes = type == ColumnType::kBytes || widest->type() == ColumnType::kBytes;
      throw std::invalid_argument(fmt::format("column '{}' holds {} in one dataset and numbers in another{}",
                                              name, has_bytes ? "bytes" : "text",
                                              name == "label" ? "; open both with the same classes=" : ""));
    }
    if (widest == nullptr || widest->type() == ColumnType::kBool || type == ColumnType::kFloat ||
        type == ColumnType::kBytes) {
      widest = part.column;
    }
  }
  if (widest == nullptr) return ColumnType::kText;
  return has_gaps && !widest->holds_media() ? ColumnType::kFloat : widest->type();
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

Column join(std::span<const Part> parts, std::string_view name);

Column join_blobs(std::span<const Part> parts) {
  std::vector<std::shared_ptr<const Blobs>> stores;
  std::vector<std::int64_t> indices;
  std::unordered_map<const Blobs*, std::int64_t> first_of_store;
  std::int64_t blobs = 0;
  for (const Part& part : parts) {
    if (part.column == nullptr) {
      indices.insert(indices.end(), part.rows, -1);
      continue;
    }
    const Column column = part.column->type() == ColumnType::kText
                              ? Column::of_blobs(blobs_at_paths(*part.column))
                              : *part.column;
    for (const auto& store : column.blob_stores()) {
      if (!first_of_store.emplace(store.get(), blobs).second) continue;
      stores.push_back(store);
      blobs += store->size();
    }
    for (std::int64_t row = 0; row < part.rows; ++row) {
      poll_at(row);
      const auto [store, index] = column.blob_at(row);
      indices.push_back(store == nullptr ? -1 : first_of_store[store] + index);
    }
  }
  return Column::of_blobs(std::move(stores), std::move(indices));
}

bool is_empty_cell(const Column& column, std::int64_t row) {
  if (column.type() == ColumnType::kText) return column.text_at(row).empty();
  if (column.type() == ColumnType::kBytes) return column.blob_at(row).first == nullptr;
  return std::isnan(column.float_at(row));
}

// Each cell as a list of one item, or of none if it is empty.
Column as_lists(const Part& part) {
  if (part.column == nullptr) return Column::of_lists({}, std::vector<std::int64_t>(part.rows + 1));
  if (part.column->is_list()) return *part.column;
  std::vector<std::int64_t> filled;
  std::vector<std::int64_t> offsets{0};
  for (std::int64_t row = 0; row < part.rows; ++row) {
    poll_at(row);
    if (!is_empty_cell(*part.column, row)) filled.push_back(row);
    offsets.push_back(std::ssize(filled));
  }
  return Column::of_lists(part.column->take(filled), std::move(offsets));
}

// Nothing unless each part is text or was read from it.
std::optional<Column> join_spellings(std::span<const Part> parts, std::string_view name) {
  std::vector<Part> texts(parts.begin(), parts.end());
  for (Part& part : texts) {
    if (part.column == nullptr) continue;
    if (part.column->is_list()) part.column = part.column->spelling();
    if (part.column == nullptr || part.column->type() != ColumnType::kText) return std::nullopt;
  }
  return join(texts, name);
}

Column join_lists(std::span<const Part> parts, std::string_view name) {
  std::vector<Column> items;
  std::vector<std::int64_t> offsets{0};
  for (const Part& part : parts) {
    const Column lists = as_lists(part);
    const std::int64_t first = offsets.back();
    for (const std::int64_t end : lists.list_offsets().subspan(1)) offsets.push_back(first + end);
    items.push_back(lists.items());
  }
  return Column::of_lists(Column::concat(items, name), std::move(offsets), join_spellings(parts, name));
}

Column join(std::span<const Part> parts, std::string_view name) {
  const auto has_lists = [](const Part& part) { return part.column != nullptr && part.column->is_list(); };
  if (std::any_of(parts.begin(), parts.end(), has_lists)) return join_lists(parts, name);
  switch (common_type(parts, name)) {
    case ColumnType::kInt:
      return Column::of_ints(join<std::int64_t>(parts, &Column::int_at));
    case ColumnType::kBool:
      return Column::of_bools(join<std::uint8_t>(parts, &Column::int_at));
    case ColumnType::kFloat:
      return Column::of_floats(join(parts, &Column::float_at, std::numeric_limits<double>::quiet_NaN()));
    case ColumnType::kBytes:
      return join_blobs(parts);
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

Column Column::concat(std::span<const Column> columns, std::string_view name) {
  std::vector<Part> parts;
  for (const Column& column : columns) {
    if (column.size() > 0) parts.push_back(part_of(column));
  }
  if (parts.empty() && !columns.empty()) return columns.front();
  return parts.size() == 1 && parts[0].column != nullptr ? *parts[0].column : join(parts, name);
}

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
      parts[index][i] = part_of(column);
    }
  }
  NamedColumns columns;
  for (std::size_t i = 0; i < names.size(); ++i) columns.emplace_back(names[i], join(parts[i], names[i]));
  return columns;
}

}  // namespace stoker
