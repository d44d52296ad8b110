#include "media/tensor.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <charconv>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "media/diagnosis.h"
#include "media/raw_bytes.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kHeadBytes = 8 << 10;
constexpr std::size_t kMaxDimensions = 32;
constexpr std::uint64_t kMaxNpyHeaderBytes = 1 << 20;
// An empty array's other extents take no room in the file, but would in a padded batch.
constexpr std::uint64_t kMaxBytesOfEmptyShape = std::uint64_t{1} << 30;
constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::string_view kSaveAgain = "save the values with numpy.save or safetensors";

struct TypeNames {
  DType dtype;
  std::string_view npy;
  std::string_view safetensors;
};
constexpr TypeNames kTypes[] = {
    {DType::kBool, "b1", "BOOL"},   {DType::kUint8, "u1", "U8"},      {DType::kUint16, "u2", "U16"},
    {DType::kUint32, "u4", "U32"},  {DType::kUint64, "u8", "U64"},    {DType::kInt8, "i1", "I8"},
    {DType::kInt16, "i2", "I16"},   {DType::kInt32, "i4", "I32"},     {DType::kInt64, "i8", "I64"},
    {DType::kFloat16, "f2", "F16"}, {DType::kFloat32, "f4", "F32"},   {DType::kFloat64, "f8", "F64"},
    {DType::kBFloat16, "", "BF16"}, {DType::kComplex64, "c8", "C64"}, {DType::kComplex128, "c16", ""}};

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

// An npy header is a Python dict with three keys, and is parsed as no more than that.
class NpyHeader {
 public:
  NpyHeader(const ByteSource& source, std::string_view text) : source_(source), rest_(text) {}

  StoredTensor parse() {
    StoredTensor tensor;
    bool has_type = false, has_order = false, has_shape = false;
    expect("{");
    each_until("}", [&] {
      const std::string_view key = text();
      expect(":");
      if (key == "descr" && !std::exchange(has_type, true)) {
        parse_type(tensor);
      } else if (key == "fortran_order" && !std::exchange(has_order, true)) {
        tensor.column_major = take("True");
        if (!tensor.column_major) expect("False");
      } else if (key == "shape" && !std::exchange(has_shape, true)) {
        expect("(");
        each_until(")", [&] { tensor.shape.push_back(number()); });
      } else {
        fail();
      }
    });
    if (!has_type || !has_order || !has_shape) fail();
    return tensor;
  }

 private:
  [[noreturn]] void fail() const { throw DataError(source_.name(), "has a damaged npy header"); }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail();
  }

  void each_until(std::string_view closer, auto parse_item) {
    while (!take(closer)) {
      parse_item();
      if (!take(",")) return expect(closer);
    }
  }

  std::string_view text() {
    const std::string_view quote = take("'") ? "'" : take("\"") ? "\"" : "";
    const std::size_t end = rest_.find(quote);
    if (quote.empty() || end == std::string_view::npos) fail();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  std::int64_t number() {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) fail();
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2 wrote it.
    return value;
  }

  void parse_type(StoredTensor& tensor) {
    if (take("["))
      throw ForeignArray(source_.name(),
                         "holds a structured array; save each of its fields as an array of its own");
    const std::string_view written = text();
    const std::string_view name = written.substr(std::min(written.find_first_not_of("<>|="), written.size()));
    if (const auto dtype = dtype_named(name, &TypeNames::npy)) {
      tensor.dtype = *dtype;
      tensor.swapped = written.starts_with(std::endian::native == std::endian::little ? '>' : '<');
    } else if (name.starts_with('O')) {
      throw ForeignArray(source_.name(),
                         "holds Python objects, which Stoker never unpickles; save arrays of numbers, "
                         "and those of different shapes under keys of their own");
    } else {
      throw ForeignArray(
          source_.name(),
          fmt::format("holds an array of dtype {}, which Stoker does not read; {}", in_quotes(written),
                      name == "V2" ? "npy has no name for bfloat16, so save that with safetensors"
                                   : "convert it to bool, integers, or floats of up to 64 bits"));
    }
  }

  const ByteSource& source_;
  std::string_view rest_;
};

StoredTensor find_in_npy(const ByteSource& source, const StoredBytes& place, std::string_view head) {
  constexpr std::size_t kUsualHeaderBytes = 256;
  const auto fail_as_short = [&] { throw DataError(source.name(), "is truncated inside its npy header"); };
  std::string header = peek(source, place, kUsualHeaderBytes, head);
  if (!header.starts_with(kNpyMagic))
    throw DataError(source.name(), "has a member that is not in the npy format");
  if (header.size() < 12) fail_as_short();
  const int version = static_cast<unsigned char>(header[6]);
  if (version < 1 || version > 3) {
    throw DataError(source.name(),
                    fmt::format("is in version {} of the npy format, and Stoker reads 1 to 3", version));
  }
  const std::size_t text_offset = version == 1 ? 10 : 12;
  const std::uint64_t size = text_offset + little_endian(header, 8, text_offset - 8);
  if (size > place.size) fail_as_short();
  if (size > kMaxNpyHeaderBytes) throw DataError(source.name(), "has a damaged npy header");
  if (size > header.size()) header = peek(source, place, size, head);
  header.resize(size);

  StoredTensor tensor = NpyHeader(source, std::string_view(header).substr(text_offset)).parse();
  tensor.place = place;
  tensor.header_bytes = size;
  if (place.crc) tensor.header_crc = crc_of(std::as_bytes(std::span(header)));
  const std::uint64_t needed = value_bytes(source, tensor), present = place.size - size;
  // NumPy reads the first of several arrays that were saved into one file.
  if (needed > present || (place.crc && needed != present)) {
    throw DataError(source.name(), fmt::format("is {}: its array needs {} bytes, and {} are there",
                                               needed > present ? "truncated" : "damaged", needed, present));
  }
  return tensor;
}

StoredTensor find_in_npz(const ByteSource& source, const std::optional<std::string>& key,
                         std::string_view head, std::vector<std::string>* all_keys) {
  std::vector<ZipMember> members = list_zip(source, head);
  if (std::any_of(members.begin(), members.end(),
                  [](const ZipMember& member) { return member.name.ends_with("/data.pkl"); })) {
    throw DataError(
        source.name(),
        fmt::format("was written by torch.save, which pickles, and Stoker never unpickles; {}", kSaveAgain));
  }
  constexpr std::string_view kSuffix = ".npy";
  std::erase_if(members, [&](const ZipMember& member) {
    return !member.name.ends_with(kSuffix) || member.name.starts_with("__MACOSX/");
  });
  std::vector<std::string> keys;
  keys.reserve(members.size());
  for (const ZipMember& member : members)
    keys.push_back(member.name.substr(0, member.name.size() - kSuffix.size()));
  const ZipMember& chosen = members[choose_key(source, keys, key, all_keys)];
  return find_in_npy(source, open_zip_member(source, chosen, head), head);
}

[[noreturn]] void fail_as_bad_safetensors(const ByteSource& source, std::string_view cause) {
  throw DataError(source.name(), fmt::format("has a damaged safetensors header: {}", cause));
}

std::vector<std::int64_t> counts_in(const ByteSource& source, const nlohmann::json& entry, const char* name) {
  const auto list = entry.find(name);
  const auto is_count = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && item.get<std::int64_t>() >= 0;
  };
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    fail_as_bad_safetensors(source, fmt::format("a tensor's \"{}\" is not a list of counts", name));
  }
  return list->get<std::vector<std::int64_t>>();
}

SafetensorsHeader::Entry entry_of(const ByteSource& source, const std::string& name,
                                  const nlohmann::json& entry) {
  const std::vector<std::int64_t> offsets = counts_in(source, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    fail_as_bad_safetensors(source, "a tensor's offsets are not a range");
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) fail_as_bad_safetensors(source, "a tensor has no dtype");
  return {name,
          type->get<std::string>(),
          counts_in(source, entry, "shape"),
          {static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1] - offsets[0])}};
}

std::map<std::string, std::string> metadata_of(const nlohmann::json& given) {
  std::map<std::string, std::string> metadata;
  if (!given.is_object()) return metadata;
  for (const auto& [name, value] : given.items()) {
    // What is nested may be too deep to print.
    if (value.is_primitive()) metadata[name] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return metadata;
}

// It is asked before the other formats, since the length that it starts with may spell anything.
bool is_safetensors(std::string_view head) {
  return head.size() > 8 && head.compare(4, 5, "\0\0\0\0{"sv) == 0;
}

void refuse_pickle(const ByteSource& source, std::string_view head) {
  if (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    throw DataError(
        source.name(),
        fmt::format("is a pickle, which Stoker never loads, since it could run any code; {}", kSaveAgain));
  }
}

StoredTensor find_in_safetensors(const ByteSource& source, const std::optional<std::string>& key,
                                 std::string_view head, std::vector<std::string>* all_keys) {
  const SafetensorsHeader header = read_safetensors_header(source, head);
  std::vector<std::string> keys;
  keys.reserve(header.entries.size());
  for (const SafetensorsHeader::Entry& entry : header.entries) keys.push_back(entry.name);
  const auto& [name, type_name, shape, range] = header.entries[choose_key(source, keys, key, all_keys)];
  const auto dtype = dtype_named(type_name, &TypeNames::safetensors);
  if (!dtype) {
    throw ForeignArray(
        source.name(),
        fmt::format("holds a tensor of dtype {}, which Stoker does not read; save it as bfloat16, "
                    "or viewed as uint8",
                    in_quotes(type_name)));
  }
  StoredTensor tensor{.dtype = *dtype,
                      .shape = shape,
                      .swapped = std::endian::native != std::endian::little,
                      .place = {.offset = range.offset, .packed_size = range.size, .size = range.size}};
  if (value_bytes(source, tensor) != range.size)
    fail_as_bad_safetensors(source, "a tensor's shape does not match its offsets");
  return tensor;
}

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

SafetensorsHeader read_safetensors_header(const ByteSource& source, std::string_view head) {
  if (!is_safetensors(head)) {
    refuse_pickle(source, head);
    if (head.starts_with("PK\3\4"))
      throw DataError(source.name(),
                      "is a ZIP archive, as torch.save and numpy.savez write, not a safetensors file");
    throw DataError(source.name(),
                    diagnose_unreadable(source, "safetensors file").value_or("is not a safetensors file"));
  }
  const std::uint64_t text_size = little_endian(head, 0, 8);
  SafetensorsHeader header{.data_offset = 8 + text_size};
  if (header.data_offset > source.size())
    throw DataError(source.name(), "is truncated inside its safetensors header");
  if (text_size > SafetensorsHeader::kMaxBytes) fail_as_bad_safetensors(source, "it is too long");
  const std::string text = header.data_offset <= head.size() ? std::string(head.substr(8, text_size))
                                                             : read_text(source, 8, text_size);
  const nlohmann::json object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) fail_as_bad_safetensors(source, "it is not JSON");

  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  for (const auto& [name, entry] : object.items()) {
    if (name == "__metadata__") {
      header.metadata = metadata_of(entry);
      continue;
    }
    ByteRange& range = header.entries.emplace_back(entry_of(source, name, entry)).range;
    ranges.emplace_back(range.offset, range.end());
    range.offset += header.data_offset;
  }
  std::sort(ranges.begin(), ranges.end());
  const auto overlap = [](const auto& first, const auto& second) { return first.second > second.first; };
  if (std::adjacent_find(ranges.begin(), ranges.end(), overlap) != ranges.end())
    fail_as_bad_safetensors(source, "two tensors overlap");
  const std::uint64_t present = source.size() - header.data_offset;
  if (!ranges.empty() && ranges.back().second > present) {
    throw DataError(source.name(), fmt::format("is truncated: its tensors need {} bytes, and {} are there",
                                               ranges.back().second, present));
  }
  return header;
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
