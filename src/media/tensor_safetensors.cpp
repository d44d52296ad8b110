#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <utility>

#include "media/diagnosis.h"
#include "media/raw_bytes.h"
#include "media/tensor_formats.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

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

}  // namespace

bool is_safetensors(std::string_view head) {
  return head.size() > 8 && head.compare(4, 5, "\0\0\0\0{"sv) == 0;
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

}  // namespace stoker
