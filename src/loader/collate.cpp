#include "loader/collate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <stdexcept>
#include <utility>

namespace stoker {
namespace {

std::string how_it_differs(const Array& array, const Array& other) {
  // In the order of DType.
  constexpr std::array kNames{"uint8",  "float32", "float16", "bfloat16",  "bool",
                              "int64",  "float64", "int8",    "int16",     "int32",
                              "uint16", "uint32",  "uint64",  "complex64", "complex128"};
  if (array.dtype != other.dtype) return kNames.at(static_cast<std::size_t>(array.dtype));
  return fmt::format("({})", fmt::join(array.shape, ", "));
}

using Extents = std::span<const std::int64_t>;

void fill(const Array& array, double value) {
  const auto fill_with = [&](auto typed) { std::ranges::fill(array.values<decltype(typed)>(), typed); };
  if (value == 0) return fill_with(std::byte{0});
  if (array.dtype == DType::kFloat64) fill_with(value);
  if (array.dtype == DType::kInt64) fill_with(static_cast<std::int64_t>(value));
  if (array.dtype == DType::kBool) fill_with(true);
}

void copy_rows(std::byte* to, std::size_t to_stride_bytes, const std::byte* from, std::size_t row_bytes,
               std::size_t rows, Destination* destination) {
  if (destination != nullptr) return destination->copy_rows(to, to_stride_bytes, from, row_bytes, rows);
  for (std::size_t i = 0; i < rows; ++i)
    std::memcpy(to + i * to_stride_bytes, from + i * row_bytes, row_bytes);
}

// Copies a block into the first corner of a larger one. The sizes are the whole blocks', in bytes.
void copy_into(std::byte* to, Extents room, std::size_t room_bytes, const std::byte* from, Extents block,
               std::size_t block_bytes, Destination* destination) {
  if (block_bytes == 0) return;
  const auto alike_from = [&](std::size_t axis) {
    return axis >= block.size() || std::ranges::equal(room.subspan(axis), block.subspan(axis));
  };
  if (alike_from(1)) return copy_rows(to, room_bytes, from, block_bytes, 1, destination);
  const std::size_t room_step = room_bytes / room[0];
  const std::size_t block_step = block_bytes / block[0];
  if (alike_from(2)) return copy_rows(to, room_step, from, block_step, block[0], destination);
  for (std::int64_t i = 0; i < block[0]; ++i) {
    copy_into(to + i * room_step, room.subspan(1), room_step, from + i * block_step, block.subspan(1),
              block_step, destination);
  }
}

// The type and the shape that hold any of the arrays.
Array room_for(const Cells& cells, Collate how, const std::string& field, const Origin& origin) {
  const Array* first = nullptr;
  std::pair<std::size_t, std::size_t> first_place;
  Array room{cells.blank.dtype, cells.blank.shape};
  for (std::size_t sample = 0; sample < cells.arrays.size(); ++sample) {
    for (std::size_t item = 0; item < cells.arrays[sample].size(); ++item) {
      const Array& array = cells.arrays[sample][item];
      if (first == nullptr) {
        first = &array;
        first_place = {sample, item};
        room = {array.dtype, array.shape};
      }
      const bool paddable = array.dtype == room.dtype && array.shape.size() == room.shape.size();
      if (!paddable || (how == Collate::kStack && array.shape != room.shape)) {
        throw std::invalid_argument(
            fmt::format("field '{}' has different {} in one batch: {} from {} and {} from {}; {}", field,
                        array.dtype == room.dtype ? "shapes" : "dtypes", how_it_differs(*first, array),
                        origin(first_place.first, first_place.second), how_it_differs(array, *first),
                        origin(sample, item),
                        paddable ? "give them one size (with a Crop, a Resize to a height and width, or a "
                                   "duration), batch alike "
                                   "ones with Buckets, or "
                                   "pass collate='pad' or 'list'"
                                 : "batch alike ones with Buckets, or pass collate='list'"));
      }
      for (std::size_t axis = 0; axis < room.shape.size(); ++axis) {
        room.shape[axis] = std::max(room.shape[axis], array.shape[axis]);
      }
    }
  }
  return room;
}

std::size_t longest_list(const Cells& cells, Collate how, const std::string& field, const Origin& origin) {
  std::size_t longest = 0;
  for (std::size_t sample = 0; sample < cells.arrays.size(); ++sample) {
    const std::size_t length = cells.arrays[sample].size();
    if (how == Collate::kStack && length != cells.arrays[0].size()) {
      throw std::invalid_argument(fmt::format(
          "field '{}' has lists of different lengths in one batch: {} from {} and {} from {}; pass "
          "collate='pad' or 'list'",
          field, cells.arrays[0].size(), origin(0, 0), length, origin(sample, 0)));
    }
    longest = std::max(longest, length);
  }
  return longest;
}

}  // namespace

Values collate(Cells cells, Collate how, const std::string& field, const Origin& origin,
               Destination* destination) {
  if (how == Collate::kList && cells.are_lists) return std::move(cells.arrays);
  if (how == Collate::kList) {
    std::vector<Array> list;
    list.reserve(cells.arrays.size());
    for (std::vector<Array>& cell : cells.arrays) list.push_back(std::move(cell[0]));
    return list;
  }
  const std::size_t length = cells.are_lists ? longest_list(cells, how, field, origin) : 1;
  const Array room = room_for(cells, how, field, origin);
  Shape shape{std::ssize(cells.arrays)};
  if (cells.are_lists) shape.push_back(static_cast<std::int64_t>(length));
  shape.insert(shape.end(), room.shape.begin(), room.shape.end());
  Array joined = destination != nullptr ? destination->allocate(room.dtype, std::move(shape))
                                        : Array::allocate(room.dtype, std::move(shape));

  const std::size_t room_bytes = room.size_bytes();
  for (std::size_t place = 0; place < cells.arrays.size() * length; ++place) {
    const std::vector<Array>& cell = cells.arrays[place / length];
    const Array* array = place % length < cell.size() ? &cell[place % length] : nullptr;
    std::byte* to = joined.data.get() + place * room_bytes;
    if (array == nullptr || array->shape != room.shape) {
      destination != nullptr ? destination->fill_with_zeros(to, room_bytes)
                             : fill({room.dtype, room.shape, {joined.data, to}}, cells.fill);
    }
    if (array != nullptr)
      copy_into(to, room.shape, room_bytes, array->data.get(), array->shape, array->size_bytes(),
                destination);
  }
  return joined;
}

bool is_stack_of(const Array& stack, const Array& one) {
  return stack.data && stack.dtype == one.dtype && stack.gpu == one.gpu &&
         std::equal(stack.shape.begin() + 1, stack.shape.end(), one.shape.begin(), one.shape.end());
}

}  // namespace stoker
