#include "media/tensor.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "media/diagnosis.h"
#include "media/raw_bytes.h"
#include "media/tensor_formats.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

constexpr std::size_t kHeadBytes = 8 << 10;
constexpr std::size_t kMaxDimensions = 32;
// An empty array's other extents take no room in the file, but would in a padded batch.
constexpr std::uint64_t kMaxBytesOfEmptyShape = std::uint64_t{1} << 30;

constexpr TypeNames kTypes[] = {
    {DType::kBool, "b1", "BOOL"},   {DType::kUint8, "u1", "U8"},      {DType::kUint16, "u2", "U16"},
    {DType::kUint32, "u4", "U32"},  {DType::kUint64, "u8", "U64"},    {DType::kInt8, "i1", "I8"},
    {DType::kInt16, "i2", "I16"},   {DType::kInt32, "i4", "I32"},     {DType::kInt64, "i8", "I64"},
    {DType::kFloat16, "f2", "F16"}, {DType::kFloat32, "f4", "F32"},   {DType::kFloat64, "f8", "F64"},
    {DType::kBFloat16, "", "BF16"}, {DType::kComplex64, "c8", "C64"}, {DType::kComplex128, "c16", ""}};

void swap_bytes(std::span<std::byte> values, DType dtype) {
  const bool complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
  const std::size_t size = size_of(dtype) / (complex ? 2 : 1);
  for (std::size_t i = 0; i < values.size(); i += size) std::reverse(&values[i], &values[i] + size);
}

// `stride` is the bytes between neighbours along the first of `shape`'s axes. Returns the end of the output.
std::byte* to_row_major(const std::byte* in, std::span<const std::int64_t> shape, std::size_t stride,
                        std::size_t item_size, std::byte* out) {
  if (shape.empty()) return std::copy_n(in, item_size, out);
  for (std::int64_t i = 0; i < shape[0]; ++i)
    out = to_row_major(in + i * stride, shape.subspan(1), stride * shape[0], item_size, out);
  return out;
}

}  // namespace

std::optional<DType> dtype_named(std::string_view name, std::string_view TypeNames::*format) {
  for (const TypeNames& type : kTypes) {
    if (!name.empty() && type.*format == name) return type.dtype;
  }
  return std::nullopt;
}

std::size_t choose_key(const ByteSource& source, const std::vector<std::string>& keys,
                       const std::optional<std::string>& key, std::vector<std::string>* all_keys) {
  if (keys.empty()) throw DataError(source.name(), "holds no arrays");
  if (all_keys != nullptr) {
    *all_keys = keys;
    if (!key) return 0;
  }
  if (!key && keys.size() == 1) return 0;
  // Of two ZIP members with one name, the later counts.
  if (const auto found = std::find(keys.rbegin(), keys.rend(), key); found != keys.rend())
    return keys.rend() - found - 1;
  const std::string list = in_quotes(keys);
  if (!key)
    throw SeveralArrays(source.name(),
                        fmt::format("holds {} arrays; choose one with key=: {}", keys.size(), list));
  throw DataError(source.name(),
                  fmt::format("has no array named {}; its keys are {}", in_quotes(*key), list));
}

std::uint64_t value_bytes(const ByteSource& source, const StoredTensor& tensor) {
  if (tensor.shape.size() > kMaxDimensions) {
    throw DataError(source.name(), fmt::format("has an array of more than {} dimensions", kMaxDimensions));
  }
  auto size = static_cast<std::int64_t>(size_of(tensor.dtype));
  bool empty = false, impossible = false;
  for (const std::int64_t extent : tensor.shape) {
    empty = empty || extent == 0;
    impossible =
        impossible || extent < 0 || __builtin_mul_overflow(size, std::max<std::int64_t>(extent, 1), &size);
  }
  if (impossible || (empty && std::cmp_greater(size, kMaxBytesOfEmptyShape))) {
    throw DataError(source.name(), "has a damaged header: the array's shape is impossible");
  }
  return empty ? 0 : size;
}

void refuse_pickle(const ByteSource& source, std::string_view head) {
  if (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    throw DataError(
        source.name(),
        fmt::format("is a pickle, which Stoker never loads, since it could run any code; {}", kSaveAgain));
  }
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kMaxBytes = 80;
  const std::string shown = std::string(text.substr(0, kMaxBytes)) + (text.size() > kMaxBytes ? "..." : "");
  return nlohmann::json(shown).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string in_quotes(const std::vector<std::string>& keys) {
  constexpr std::size_t kMaxListed = 20;
  std::string list;
  for (std::size_t i = 0; i < std::min(keys.size(), kMaxListed); ++i)
    list += (i > 0 ? ", " : "") + in_quotes(keys[i]);
  if (keys.size() > kMaxListed) list += fmt::format(" and {} more", keys.size() - kMaxListed);
  return list;
}

StoredTensor find_tensor(const ByteSource& source, const std::optional<std::string>& key,
                         std::vector<std::string>* all_keys) {
  const std::string head = read_text(source, 0, kHeadBytes);
  if (head.starts_with(kNpyMagic)) {
    if (key) {
      throw DataError(source.name(),
                      fmt::format("has no array named {}: an npy file holds one array, without a name, so "
                                  "leave key= out",
                                  in_quotes(*key)));
    }
    return find_in_npy(source, {.packed_size = source.size(), .size = source.size()}, head);
  }
  if (is_safetensors(head)) return find_in_safetensors(source, key, head, all_keys);
  if (head.starts_with("PK\3\4") || head.starts_with("PK\5\6"))
    return find_in_npz(source, key, head, all_keys);
  refuse_pickle(source, head);
  throw DataError(
      source.name(),
      diagnose_unreadable(source, "tensor file").value_or("is not an npy, npz or safetensors file"));
}

void read_tensor(const ByteSource& source, const StoredTensor& tensor, std::byte* out) {
  const std::span values(out, value_bytes(source, tensor));
  const auto read_into = [&](std::byte* place) {
    unpack(source, tensor.place, tensor.header_bytes, tensor.header_crc, {place, values.size()});
  };
  if (tensor.column_major && tensor.shape.size() > 1 && !values.empty()) {
    const auto stored = std::make_unique_for_overwrite<std::byte[]>(values.size());
    read_into(stored.get());
    to_row_major(stored.get(), tensor.shape, size_of(tensor.dtype), size_of(tensor.dtype), out);
  } else {
    read_into(out);
  }
  if (tensor.swapped) swap_bytes(values, tensor.dtype);
}

}  // namespace stoker
