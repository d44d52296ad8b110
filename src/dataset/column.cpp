#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "dataset/blobs.h"
#include "dataset/manifests/text_cells.h"
#include "dataset/rows.h"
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

  std::vector<std::shared_ptr<const Blobs>> stores;
  std::vector<std::int64_t> store_ends;
  std::vector<std::int64_t> blob_indices;

  std::optional<Column> items;
  std::vector<std::int64_t> list_offsets;
  std::optional<Column> spelling;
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

void check_offsets(std::span<const std::int64_t> offsets, std::int64_t end) {
  if (offsets.empty() || offsets.front() != 0 || offsets.back() != end ||
      !std::is_sorted(offsets.begin(), offsets.end())) {
    throw std::invalid_argument("a column's offsets must rise from 0 to the number of its bytes or items");
  }
}

[[noreturn]] void refuse(const Column& column, std::string_view wanted) {
  const char* held = column.is_list()                      ? "lists"
                     : column.type() == ColumnType::kText  ? "text"
                     : column.type() == ColumnType::kBytes ? "bytes"
                                                           : "numbers";
  throw std::invalid_argument(fmt::format("the column holds {}, not {}", held, wanted));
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
  check_offsets(offsets, std::ssize(bytes));
  const std::int64_t size = std::ssize(offsets) - 1;
  return Column({.size = size, .bytes = std::move(bytes), .offsets = std::move(offsets)});
}

Column Column::of_bytes(std::string bytes, std::vector<std::int64_t> offsets) {
  return of_blobs(blobs_in_memory(of_texts(std::move(bytes), std::move(offsets))));
}

Column Column::of_blobs(std::shared_ptr<const Blobs> blobs) {
  std::vector<std::int64_t> indices(blobs->size());
  std::iota(indices.begin(), indices.end(), 0);
  return of_blobs({std::move(blobs)}, std::move(indices));
}

Column Column::of_blobs(std::vector<std::shared_ptr<const Blobs>> stores, std::vector<std::int64_t> indices) {
  Data data{.type = ColumnType::kBytes, .size = std::ssize(indices)};
  std::int64_t end = 0;
  for (const auto& store : stores) data.store_ends.push_back(end += store->size());
  if (std::any_of(indices.begin(), indices.end(),
                  [&](std::int64_t index) { return index < -1 || index >= end; }))
    throw std::invalid_argument("a column names a blob that its stores lack");
  data.stores = std::move(stores);
  data.blob_indices = std::move(indices);
  return Column(std::move(data));
}

Column Column::of_lists(Column items, std::vector<std::int64_t> offsets,
                        const std::optional<Column>& spelling) {
  if (items.is_list()) throw std::invalid_argument("a column cannot hold lists of lists");
  check_offsets(offsets, items.size());
  Data data{.type = items.type(), .size = std::ssize(offsets) - 1, .spelling = spelling};
  if (spelling && std::ssize(spelling->text_offsets()) != data.size + 1)
    throw std::invalid_argument("a spelling needs a text for each list");
  data.items = std::move(items);
  data.list_offsets = std::move(offsets);
  return Column(std::move(data));
}

ColumnType Column::type() const { return data_->type; }
std::int64_t Column::size() const { return data_->size; }
bool Column::is_list() const { return data_->items.has_value(); }
bool Column::holds_media() const { return type() == ColumnType::kText || type() == ColumnType::kBytes; }

std::int64_t Column::int_at(std::int64_t row) const {
  check_row(row, size());
  if (is_list() || holds_media()) refuse(*this, "integers");
  if (type() == ColumnType::kInt) return data_->ints[row];
  if (type() == ColumnType::kBool) return data_->bools[row];
  throw std::invalid_argument("the column does not hold integers");
}

double Column::float_at(std::int64_t row) const {
  check_row(row, size());
  if (is_list() || holds_media()) refuse(*this, "numbers");
  return type() == ColumnType::kFloat ? data_->floats[row] : static_cast<double>(int_at(row));
}

std::vector<double> Column::numbers_at(std::int64_t row) const {
  const auto [first, end] = items_of(row);
  if (holds_media()) refuse(items(), "numbers");
  std::vector<double> numbers;
  numbers.reserve(end - first);
  for (std::int64_t item = first; item < end; ++item) numbers.push_back(items().float_at(item));
  return numbers;
}

std::string_view Column::text_at(std::int64_t row) const {
  check_row(row, size());
  if (is_list() || type() != ColumnType::kText) refuse(*this, "text");
  const std::int64_t start = data_->offsets[row];
  return text_bytes().substr(start, data_->offsets[row + 1] - start);
}

std::pair<const Blobs*, std::int64_t> Column::blob_at(std::int64_t row) const {
  check_row(row, size());
  if (is_list() || type() != ColumnType::kBytes) refuse(*this, "bytes");
  const std::int64_t index = data_->blob_indices[row];
  if (index < 0) return {nullptr, 0};
  const auto& ends = data_->store_ends;
  const auto store = std::upper_bound(ends.begin(), ends.end(), index) - ends.begin();
  return {data_->stores[store].get(), store == 0 ? index : index - ends[store - 1]};
}

std::string Column::bytes_at(std::int64_t row) const {
  const auto [store, index] = blob_at(row);
  return store == nullptr ? std::string() : read_whole(*store->media(index).open(*store->storage()));
}

std::span<const std::int64_t> Column::ints() const { return data_->ints; }
std::span<const double> Column::floats() const { return data_->floats; }
std::span<const std::uint8_t> Column::bools() const { return data_->bools; }
std::string_view Column::text_bytes() const { return data_->bytes; }
std::span<const std::int64_t> Column::text_offsets() const { return data_->offsets; }
std::span<const std::shared_ptr<const Blobs>> Column::blob_stores() const { return data_->stores; }
std::span<const std::int64_t> Column::blob_indices() const { return data_->blob_indices; }
std::span<const std::int64_t> Column::list_offsets() const { return data_->list_offsets; }

const Column& Column::items() const {
  const std::optional<Column>& items = data_->items;
  return items ? *items : *this;
}

const Column* Column::spelling() const {
  const std::optional<Column>& spelling = data_->spelling;
  return spelling ? &*spelling : nullptr;
}

std::pair<std::int64_t, std::int64_t> Column::items_of(std::int64_t row) const {
  check_row(row, size());
  if (!is_list()) return {row, row + 1};
  return {data_->list_offsets[row], data_->list_offsets[row + 1]};
}

Column Column::with_items(Column items) const {
  if (is_list()) return of_lists(std::move(items), data_->list_offsets);
  return items;
}

Column Column::take(std::span<const std::int64_t> rows) const {
  if (is_list()) {
    std::vector<std::int64_t> taken;
    std::vector<std::int64_t> offsets{0};
    for (const std::int64_t row : rows) {
      poll_at(std::ssize(offsets));
      for (auto [item, end] = items_of(row); item < end; ++item) taken.push_back(item);
      offsets.push_back(std::ssize(taken));
    }
    return of_lists(items().take(taken), std::move(offsets),
                    spelling() != nullptr ? std::optional(spelling()->take(rows)) : std::nullopt);
  }
  switch (type()) {
    case ColumnType::kInt:
      return of_ints(gather(data_->ints, rows));
    case ColumnType::kFloat:
      return of_floats(gather(data_->floats, rows));
    case ColumnType::kBool:
      return of_bools(gather(data_->bools, rows));
    case ColumnType::kBytes:
      return of_blobs(data_->stores, gather(data_->blob_indices, rows));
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
