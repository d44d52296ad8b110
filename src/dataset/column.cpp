#include <algorithm>
#include <stdexcept>

#include "dataset/rows.h"
#include "dataset/text_cells.h"
#include "stoker/dataset.h"

namespace stoker {

// Arrow's layout: one buffer of values, and offsets into it for cells that vary in length.
struct Column::Data {
  ColumnType type = ColumnType::kText;
  std::int64_t size = 0;
  std::vector<std::int64_t> ints;
  std::vector<double> floats;
  std::vector<std::uint8_t> bools;
  std::string bytes;
  std::vector<std::int64_t> offsets;
};

namespace {

template <typename T>
std::vector<T> gather(const std::vector<T>& values, std::span<const std::int64_t> rows) {
  std::vector<T> taken;
  taken.reserve(rows.size());
  for (const std::int64_t row : rows) {
    poll_at(std::ssize(taken));
    check_row(row, std::ssize(values));
    taken.push_back(values[row]);
  }
  return taken;
}

}  // namespace

Column::Column(Data data) : data_(std::make_shared<const Data>(std::move(data))) {}

Column::Column() : Column(Data{.offsets = {0}}) {}

Column Column::of_ints(std::vector<std::int64_t> values) {
  const std::int64_t size = std::ssize(values);
  return Column({.type = ColumnType::kInt, .size = size, .ints = std::move(values)});
}

Column Column::of_floats(std::vector<double> values) {
  const std::int64_t size = std::ssize(values);
  return Column({.type = ColumnType::kFloat, .size = size, .floats = std::move(values)});
}

Column Column::of_bools(std::vector<std::uint8_t> values) {
  for (std::uint8_t& value : values) value = value != 0;
  const std::int64_t size = std::ssize(values);
  return Column({.type = ColumnType::kBool, .size = size, .bools = std::move(values)});
}

Column Column::of_texts(const std::vector<std::string>& values) {
  TextCells cells;
  for (const std::string& value : values) cells.add(value);
  return std::move(cells).finish();
}

Column Column::of_texts(std::string bytes, std::vector<std::int64_t> offsets) {
  if (offsets.empty() || offsets.front() != 0 || offsets.back() != std::ssize(bytes) ||
      !std::is_sorted(offsets.begin(), offsets.end())) {
    throw std::invalid_argument("a text column's offsets must rise from 0 to the number of its bytes");
  }
  const std::int64_t size = std::ssize(offsets) - 1;
  return Column({.size = size, .bytes = std::move(bytes), .offsets = std::move(offsets)});
}

ColumnType Column::type() const { return data_->type; }
std::int64_t Column::size() const { return data_->size; }

std::int64_t Column::int_at(std::int64_t row) const {
  check_row(row, size());
  if (type() == ColumnType::kInt) return data_->ints[row];
  if (type() == ColumnType::kBool) return data_->bools[row];
  throw std::invalid_argument("the column does not hold integers");
}

double Column::float_at(std::int64_t row) const {
  check_row(row, size());
  if (type() == ColumnType::kText) throw std::invalid_argument("the column holds text, not numbers");
  return type() == ColumnType::kFloat ? data_->floats[row] : static_cast<double>(int_at(row));
}

bool Column::is_list() const { return false; }
bool Column::holds_media() const { return type() == ColumnType::kText; }

std::vector<double> Column::numbers_at(std::int64_t row) const { return {float_at(row)}; }

std::string_view Column::text_at(std::int64_t row) const {
  check_row(row, size());
  if (type() != ColumnType::kText) throw std::invalid_argument("the column holds numbers, not text");
  const std::int64_t start = data_->offsets[row];
  return text_bytes().substr(start, data_->offsets[row + 1] - start);
}

std::span<const std::int64_t> Column::ints() const { return data_->ints; }
std::span<const double> Column::floats() const { return data_->floats; }
std::span<const std::uint8_t> Column::bools() const { return data_->bools; }
std::string_view Column::text_bytes() const { return data_->bytes; }
std::span<const std::int64_t> Column::text_offsets() const { return data_->offsets; }

Column Column::take(std::span<const std::int64_t> rows) const {
  switch (type()) {
    case ColumnType::kInt:
      return of_ints(gather(data_->ints, rows));
    case ColumnType::kFloat:
      return of_floats(gather(data_->floats, rows));
    case ColumnType::kBool:
      return of_bools(gather(data_->bools, rows));
    case ColumnType::kText:
      break;
  }
  TextCells cells;
  for (const std::int64_t row : rows) {
    poll_at(cells.size());
    cells.add(text_at(row));
  }
  return std::move(cells).finish();
}

}  // namespace stoker
