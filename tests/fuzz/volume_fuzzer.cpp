// Any bytes, taken as a volume file, a marker, a record, a name or a part's key, are refused or else survive
// being written again. Whatever layout a record gives lies within its file.
#include <isa-l/crc.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include "stoker/errors.h"
#include "storage/volume/format.h"

namespace stoker::volume {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void try_as_json(const std::string& text) {
  try {
    const std::string printed = print_spec(parse_spec(text, "volume.json"));
    require(print_spec(parse_spec(printed, "volume.json")) == printed);
  } catch (const DataError& error) {
    require(error.path() == "volume.json");
  }
  if (const auto marker = parse_marker(text)) require(parse_marker(print_marker(*marker)).has_value());
}

// No mutation would get past the checksum, so it is given the right one.
void try_as_record(const std::string& body) {
  std::string bytes = "STKVOL1\n" + body;
  const std::uint32_t checksum =
      ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), ~0U);
  bytes.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  const std::optional<Record> record = decode_record(bytes, "", "");
  if (!record) return;
  require(decode_record(encode_record(*record, "id", "name"), "id", "name") == record);
  require(!decode_record(bytes, "", "another name"));
  const State& state = record->committed;
  if (!state.has_parts()) return require(state.size == state.content.size());
  const Striping file({.parity = 2, .nodes = std::vector<Spec::Node>(5)}, "name", state);
  if (file.stripes() == 0) return require(state.size == 0);
  const std::uint64_t last = file.stripes() - 1;
  const std::uint64_t covered = last * file.stripe_bytes() + std::uint64_t{3} * file.chunk_bytes(last);
  require(covered >= state.size && covered < state.size + 3 && file.chunk_bytes(last) <= state.chunk_bytes);
}

void try_as_key(const std::string& text) {
  if (const auto write = parse_part_key(text)) require(part_key(write->first, write->second) == text);
  if (!flaw_of_name(text).empty()) return;
  const WriteId id{1, text.size()};
  require(parse_part_key(part_key(text, id)) == std::pair(text, id));
}

}  // namespace
}  // namespace stoker::volume

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(data, data + size);
  stoker::volume::try_as_json(bytes);
  stoker::volume::try_as_record(bytes);
  stoker::volume::try_as_key(bytes);
  return 0;
}
