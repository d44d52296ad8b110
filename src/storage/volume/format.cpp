#include "storage/volume/format.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <isa-l/erasure_code.h>
#include <nlohmann/json.hpp>

#include <array>
#include <bit>
#include <charconv>
#include <chrono>
#include <random>
#include <set>

#include "base/record.h"
#include "base/text.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker::volume {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;
constexpr std::string_view kRecordMagic = "STKVOL1\n";
constexpr std::size_t kIdDigits = 32;
constexpr std::uint64_t kMaxFileBytes = std::uint64_t{1} << 60;
constexpr std::size_t kMaxNamePartBytes = 253;
// With a write's id, a longer name would pass the 255 bytes that file systems allow.
constexpr std::size_t kMaxUncutBytes = 200;
constexpr std::size_t kCutBytes = 128;
constexpr int kMaxJsonDepth = 8;

// The register of CRC-32C. It starts as all ones, and is inverted at the end.
std::uint32_t crc_after(std::uint32_t crc, const void* bytes, std::size_t size) {
  return crc32_iscsi(static_cast<unsigned char*>(const_cast<void*>(bytes)), static_cast<int>(size), crc);
}

std::uint32_t crc_of(std::initializer_list<std::string_view> texts) {
  std::uint32_t crc = ~0U;
  for (const std::string_view text : texts) crc = crc_after(crc, text.data(), text.size());
  return crc;
}

bool is_id(std::string_view text) {
  return text.size() == kIdDigits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool is_chunk_size(std::uint32_t bytes) {
  return std::has_single_bit(bytes) && bytes >= kMinChunkBytes && bytes <= kMaxChunkBytes;
}

Json parse_json(std::string_view text, const std::string& path) {
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kMaxJsonDepth) throw DataError(path, "is not a volume file: it is nested too deeply");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
      throw DataError(path, fmt::format("has the key {} twice", value.dump()));
    return true;
  };
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.find('\0') != text.npos)
    throw DataError(path, "is not a volume file, or is not saved as UTF-8");
  try {
    return Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view words = error.what();
    throw DataError(path, fmt::format("is not a volume file: {}", words.substr(words.find("] ") + 2, 200)));
  }
}

Spec spec_from(const Json& json, const std::string& path) {
  const auto number = [&](const char* key) {
    const auto found = json.find(key);
    const double value = found != json.end() && found->is_number() ? found->get<double>() : -1;
    if (value < 0 || value > 1 << 30 || value != static_cast<int>(value))
      throw DataError(path, fmt::format("needs \"{}\", a whole number", key));
    return static_cast<int>(value);
  };
  const auto text = [&](const Json& object, const char* key, const std::string& owner) {
    const auto found = object.find(key);
    if (found == object.end() || !found->is_string())
      throw DataError(path, fmt::format("{}needs \"{}\", a text", owner, key));
    return found->get<std::string>();
  };
  if (!json.contains("stoker_volume"))
    throw DataError(path, "is not a volume file: it has no \"stoker_volume\"");
  if (const int format = number("stoker_volume"); format != kFormat)
    throw DataError(
        path, fmt::format("is a volume of format {}, and this Stoker reads only format {}", format, kFormat));
  Spec spec{text(json, "id", ""), number("parity"), static_cast<std::uint32_t>(number("chunk_bytes"))};
  const auto nodes = json.find("nodes");
  if (nodes == json.end() || !nodes->is_array()) throw DataError(path, "needs \"nodes\", a list");
  for (const Json& node : *nodes) {
    const std::string owner = fmt::format("node {} ", spec.nodes.size());
    spec.nodes.push_back({text(node, "id", owner), text(node, "location", owner)});
  }
  if (const std::string flaw = flaw_of(spec); !flaw.empty()) throw DataError(path, flaw);
  return spec;
}

Json json_of(const Spec& spec) {
  Json nodes = Json::array();
  for (const auto& [id, location] : spec.nodes) nodes.push_back({{"id", id}, {"location", location}});
  return {{"stoker_volume", kFormat},
          {"id", spec.id},
          {"parity", spec.parity},
          {"chunk_bytes", spec.chunk_bytes},
          {"nodes", std::move(nodes)}};
}

void state_layout(auto& io, MaybeConst<State> auto& state) {
  io.number(state.generation);
  io.word(state.change);
  word_list(io, state.earlier);
  numbers(io, state.fence, state.exists);
  words(io, state.id.began, state.id.random);
  numbers(io, state.size, state.chunk_bytes);
  io.text(state.content);
}

bool is_possible(const State& state) {
  if (state.earlier.size() > kMaxEarlier || state.generation > kMaxFileBytes) return false;
  if (!state.exists) return state.size == 0 && !state.has_parts() && state.content.empty();
  if (!state.has_parts()) return state.size == state.content.size();
  return is_chunk_size(state.chunk_bytes) && state.size <= kMaxFileBytes && state.content.empty();
}

std::string key_below(std::string_view top, std::string_view name) {
  std::string key(top);
  for (const char c : name) {
    if (c == '/') key += kFolderSuffix;
    key += c;
  }
  return key;
}

}  // namespace

std::uint64_t random_word() {
  std::random_device entropy;  // A generator's state would be the same on both sides of a fork().
  return std::uint64_t{entropy()} << 32 | entropy();
}

std::string random_id() { return WriteId{random_word(), random_word()}.text(); }

std::string flaw_of(const Spec& spec) {
  if (spec.nodes.empty() || spec.width() > kMaxNodes)
    return fmt::format("a volume has 1 to {} nodes, not {}", kMaxNodes, spec.width());
  if (spec.parity < 0 || spec.parity >= spec.width()) {
    return fmt::format("the parity must be from 0 to {}, one less than the number of nodes, not {}",
                       spec.width() - 1, spec.parity);
  }
  if (!is_chunk_size(spec.chunk_bytes))
    return fmt::format("the chunk size must be a power of two from 4 KiB to 16 MiB, not {}",
                       spec.chunk_bytes);
  if (!is_id(spec.id)) return "the volume's id must be 32 hexadecimal digits in lower case";
  for (int number = 0; number < spec.width(); ++number) {
    const auto& [id, location] = spec.nodes[number];
    if (!is_id(id)) return fmt::format("node {}'s id must be 32 hexadecimal digits in lower case", number);
    if (location.empty() || location.find('\0') != location.npos || !is_utf8(location) ||
        (is_url(location) && scheme_of(location) != "s3")) {
      return fmt::format("node {} must be a folder or an s3:// URL, in UTF-8, not '{}'", number,
                         without_secrets(location).c_str());
    }
    for (int other = 0; other < number; ++other) {
      if (spec.nodes[other].id == id || spec.nodes[other].location == location)
        return fmt::format("nodes {} and {} are the same", other, number);
    }
  }
  return {};
}

Spec parse_spec(std::string_view text, const std::string& path) {
  return spec_from(parse_json(text, path), path);
}

std::string print_spec(const Spec& spec) { return json_of(spec).dump(2) + "\n"; }

std::optional<Marker> parse_marker(std::string_view text) {
  try {
    const Json json = parse_json(text, "");
    const auto number = json.find("node");
    if (number == json.end() || !number->is_number_unsigned()) return std::nullopt;
    Spec spec = spec_from(json, "");
    if (number->get<std::uint64_t>() >= spec.nodes.size()) return std::nullopt;
    return Marker{number->get<int>(), std::move(spec)};
  } catch (const DataError&) {
    return std::nullopt;
  }
}

std::string print_marker(const Marker& marker) {
  Json json = json_of(marker.spec);
  json["node"] = marker.number;
  return json.dump(2) + "\n";
}

WriteId WriteId::fresh() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return {static_cast<std::uint64_t>(now / std::chrono::microseconds(1)), random_word()};
}

std::string WriteId::text() const { return fmt::format("{:016x}{:016x}", began, random); }

std::string encode_record(const Record& record, std::string_view volume_id, std::string_view name) {
  std::string bytes(kRecordMagic);
  RecordWriter writer(bytes);
  state_layout(writer, record.committed);
  words(writer, record.promised, record.accepted_at);
  writer.number(record.accepted.has_value());
  if (record.accepted) state_layout(writer, *record.accepted);
  const std::uint32_t checksum = ~crc_of({volume_id, name, bytes});
  return bytes.append(reinterpret_cast<const char*>(&checksum), kChecksumBytes);
}

std::optional<Record> decode_record(std::string_view bytes, std::string_view volume_id,
                                    std::string_view name) {
  if (bytes.size() < kRecordMagic.size() + kChecksumBytes || !bytes.starts_with(kRecordMagic))
    return std::nullopt;
  std::uint32_t checksum = 0;
  std::memcpy(&checksum, bytes.data() + bytes.size() - kChecksumBytes, kChecksumBytes);
  bytes.remove_suffix(kChecksumBytes);
  if (checksum != ~crc_of({volume_id, name, bytes})) return std::nullopt;

  RecordReader reader(bytes.substr(kRecordMagic.size()));
  Record record;
  bool has_accepted = false;
  state_layout(reader, record.committed);
  words(reader, record.promised, record.accepted_at);
  reader.number(has_accepted);
  if (has_accepted) {
    state_layout(reader, record.accepted.emplace());
    reader.require(is_possible(*record.accepted) &&
                   record.accepted->generation == record.committed.generation + 1);
  }
  reader.require(is_possible(record.committed));
  return reader.finished() ? std::optional(std::move(record)) : std::nullopt;
}

std::string flaw_of_name(std::string_view name) {
  if (name.find('\0') != name.npos) return "the name holds a NUL byte";
  for (std::size_t start = 0; start <= name.size();) {
    const std::string_view part = name.substr(start, name.find('/', start) - start);
    if (part.empty() || part == "." || part == "..") return "the name has an empty, '.' or '..' part";
    if (part.size() > kMaxNamePartBytes)
      return fmt::format("a part of the name is longer than {} bytes", kMaxNamePartBytes);
    start += part.size() + 1;
  }
  return {};
}

std::string records_key(std::string_view folder) { return key_below("names/", folder); }

std::string record_key(std::string_view name) { return key_below("names/", name).append(kRecordSuffix); }

std::string part_key(std::string_view name, WriteId id) {
  std::string key = key_below("parts/", name);
  if (const std::size_t last = key.rfind('/') + 1; key.size() - last > kMaxUncutBytes) {
    std::size_t cut = last + kCutBytes;
    for (int back = 0; back < 3 && (key[cut] & 0xC0) == 0x80; ++back) --cut;  // Not within a letter.
    key.insert(cut, std::string(kContinuedSuffix) + "/");
  }
  return key + "." + id.text();
}

std::optional<std::pair<std::string, WriteId>> parse_part_key(std::string_view key) {
  constexpr std::string_view kTop = "parts/";
  if (key.size() < kTop.size() + kIdDigits + 1) return std::nullopt;
  WriteId id;
  const char* digits = key.data() + key.size() - kIdDigits;
  std::from_chars(digits, digits + kIdDigits / 2, id.began, 16);
  std::from_chars(digits + kIdDigits / 2, digits + kIdDigits, id.random, 16);
  std::string name;
  for (const char c : key.substr(kTop.size(), key.size() - kTop.size() - kIdDigits - 1)) {
    const bool continues = c == '/' && name.ends_with(kContinuedSuffix);
    if (c == '/') name.resize(name.size() - std::min(name.size(), kFolderSuffix.size()));
    if (!continues) name += c;
  }
  if (!flaw_of_name(name).empty() || part_key(name, id) != key) return std::nullopt;
  return std::pair(std::move(name), id);
}

std::string missed_key(int node) { return fmt::format("missed/{}", node); }

Striping::Striping(const Spec& spec, std::string_view name, const State& state)
    : key_(part_key(name, state.id)),
      data_(spec.data()),
      width_(spec.width()),
      id_(state.id),
      size_(state.size),
      chunk_bytes_(state.chunk_bytes),
      seed_(crc_of({spec.id, name, state.id.text()})) {}

std::uint32_t Striping::chunk_bytes(std::uint64_t stripe) const {
  return (std::min(size_ - stripe * stripe_bytes(), stripe_bytes()) + data_ - 1) / data_;
}

std::uint32_t Striping::checksum(std::uint64_t stripe, int part, std::uint32_t block,
                                 std::span<const std::byte> bytes) const {
  const std::array<std::uint64_t, 3> place{stripe, static_cast<std::uint64_t>(part), block};
  return ~crc_after(crc_after(seed_, place.data(), sizeof place), bytes.data(), bytes.size());
}

Coder::Coder(int data, int width, Mask sources, Mask targets)
    : sources_(sources), targets_(targets), tables_(32 * data * std::popcount(targets)) {
  std::vector<unsigned char> matrix(width * data);
  gf_gen_cauchy1_matrix(matrix.data(), width, data);
  std::vector<unsigned char> known;
  for (int part = 0; part < width; ++part) {
    if (has(sources, part)) known.insert(known.end(), &matrix[part * data], &matrix[part * data] + data);
  }
  std::vector<unsigned char> inverse(known.size());
  gf_invert_matrix(known.data(), inverse.data(), data);  // Any rows of this matrix have an inverse.
  std::vector<unsigned char> factors;
  for (int part = 0; part < width; ++part) {
    for (int source = 0; has(targets, part) && source < data; ++source) {
      unsigned char& factor = factors.emplace_back();
      for (int i = 0; i < data; ++i) factor ^= gf_mul(matrix[part * data + i], inverse[i * data + source]);
    }
  }
  if (targets != 0) ec_init_tables(data, std::popcount(targets), factors.data(), tables_.data());
}

void Coder::apply(std::span<std::byte* const> parts, std::size_t bytes) const {
  std::array<unsigned char*, kMaxNodes> in{};
  std::array<unsigned char*, kMaxNodes> out{};
  int sources = 0;
  int targets = 0;
  for (int part = 0; part < std::ssize(parts); ++part) {
    if (has(sources_, part)) in[sources++] = reinterpret_cast<unsigned char*>(parts[part]);
    if (has(targets_, part)) out[targets++] = reinterpret_cast<unsigned char*>(parts[part]);
  }
  if (targets == 0) return;
  ec_encode_data(static_cast<int>(bytes), sources, targets, const_cast<unsigned char*>(tables_.data()),
                 in.data(), out.data());
}

}  // namespace stoker::volume
