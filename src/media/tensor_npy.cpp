#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "media/raw_bytes.h"
#include "media/tensor_formats.h"

namespace stoker {
namespace {

constexpr std::uint64_t kMaxNpyHeaderBytes = 1 << 20;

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

}  // namespace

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

}  // namespace stoker
