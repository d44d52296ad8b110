// What a volume stores, byte for byte: docs/volume-format.md. Nothing here reads or writes a node.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stoker::volume {

constexpr int kMaxNodes = 64;
constexpr std::uint32_t kMinChunkBytes = 4 << 10;
constexpr std::uint32_t kMaxChunkBytes = 16 << 20;
constexpr std::uint32_t kBlockBytes = 16 << 10;
constexpr std::uint32_t kChecksumBytes = 4;
constexpr std::uint32_t kFrameBytes = kBlockBytes + kChecksumBytes;
constexpr std::size_t kMaxInlineBytes = 2 << 10;
constexpr std::size_t kMaxEarlier = 32;
constexpr const char* kMarkerKey = "stoker-node.json";

/// A set of nodes, or of a stripe's parts.
using Mask = std::uint64_t;
constexpr Mask bit(int number) { return Mask{1} << number; }
constexpr bool has(Mask mask, int number) { return (mask & bit(number)) != 0; }

std::uint64_t random_word();
/// 32 hexadecimal digits.
std::string random_id();

/// The volume file.
struct Spec {
  struct Node {
    std::string id;
    std::string location;
  };

  std::string id;
  int parity = 0;
  std::uint32_t chunk_bytes = 0;
  std::vector<Node> nodes;

  int width() const { return static_cast<int>(nodes.size()); }
  int data() const { return width() - parity; }
  Mask all() const { return ~Mask{0} >> (kMaxNodes - width()); }
  /// What is written survives one more loss, and any data() nodes include one that knows of it.
  int write_quorum() const { return std::min(width(), std::max(data(), parity) + 1); }
  int read_quorum() const { return std::min(data(), parity + 1); }
};

/// Why there can be no such volume, or nothing.
std::string flaw_of(const Spec& spec);
/// Throws DataError, which calls the file `path`.
Spec parse_spec(std::string_view text, const std::string& path);
std::string print_spec(const Spec& spec);

/// What a node says of itself.
struct Marker {
  int number = 0;
  Spec spec;
};
std::optional<Marker> parse_marker(std::string_view text);
std::string print_marker(const Marker& marker);

/// Names one write of one file.
struct WriteId {
  std::uint64_t began = 0;  ///< Microseconds of Unix time.
  std::uint64_t random = 0;

  static WriteId fresh();
  std::string text() const;
  bool operator==(const WriteId&) const = default;
  bool operator<(const WriteId& other) const {
    return began != other.began ? began < other.began : random < other.random;
  }
};

/// What a name stands for, from one change to the next.
struct State {
  std::uint64_t generation = 0;        ///< How many changes the name has had.
  std::uint64_t change = 0;            ///< A random number. A write's is that of its id.
  std::vector<std::uint64_t> earlier;  ///< The changes before, latest first.
  std::uint64_t fence = 0;             ///< No write that began at or before this time may commit.

  bool exists = false;
  WriteId id;
  std::uint64_t size = 0;
  std::uint32_t chunk_bytes = 0;  ///< 0 if there are no parts.
  std::string content;            ///< The file, if there are none.

  bool has_parts() const { return chunk_bytes != 0; }
  bool follows(std::uint64_t other_change) const { return std::ranges::count(earlier, other_change) != 0; }
  bool operator==(const State&) const = default;
};

/// One node's knowledge of a name. See "Note: agreement" in names.h.
struct Record {
  State committed;
  std::uint64_t promised = 0;
  std::uint64_t accepted_at = 0;
  std::optional<State> accepted;  ///< Proposed as the next generation.

  bool operator==(const Record&) const = default;
};

std::string encode_record(const Record& record, std::string_view volume_id, std::string_view name);
/// Nothing if it is damaged, or belongs elsewhere.
std::optional<Record> decode_record(std::string_view bytes, std::string_view volume_id,
                                    std::string_view name);

/// Why no file can have this name, or nothing.
std::string flaw_of_name(std::string_view name);

constexpr std::string_view kFolderSuffix = ".d";
constexpr std::string_view kRecordSuffix = ".f";
constexpr std::string_view kContinuedSuffix = ".c";
/// `folder` is empty, or ends in a slash.
std::string records_key(std::string_view folder);
std::string record_key(std::string_view name);
std::string part_key(std::string_view name, WriteId id);
/// The reverse of part_key().
std::optional<std::pair<std::string, WriteId>> parse_part_key(std::string_view key);
std::string missed_key(int node);

/// Where a file's bytes lie.
class Striping {
 public:
  Striping(const Spec& spec, std::string_view name, const State& state);

  const std::string& key() const { return key_; }
  int data() const { return data_; }
  int width() const { return width_; }
  std::uint64_t stripe_bytes() const { return std::uint64_t{chunk_bytes_} * data_; }
  std::uint64_t stripes() const { return (size_ + stripe_bytes() - 1) / stripe_bytes(); }
  /// The last stripe's chunks are only as long as they must be.
  std::uint32_t chunk_bytes(std::uint64_t stripe) const;
  /// Where a stripe's chunk starts, in a part that is one file.
  std::uint64_t offset_of(std::uint64_t stripe) const { return stripe * framed_bytes(chunk_bytes_); }
  int node_of(std::uint64_t stripe, int part) const {
    return static_cast<int>((id_.random % width_ + stripe * data_ + part) % width_);
  }
  std::uint32_t checksum(std::uint64_t stripe, int part, std::uint32_t block,
                         std::span<const std::byte> bytes) const;

  static std::uint32_t blocks_in(std::uint32_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }
  static std::uint32_t framed_bytes(std::uint32_t bytes) { return bytes + kChecksumBytes * blocks_in(bytes); }

 private:
  std::string key_;
  int data_;
  int width_;
  WriteId id_;
  std::uint64_t size_;
  std::uint32_t chunk_bytes_;
  std::uint32_t seed_;
};

/// Computes some parts of a stripe from as many others as it has data parts.
class Coder {
 public:
  Coder(int data, int width, Mask sources, Mask targets);

  bool is_for(Mask sources, Mask targets) const { return sources == sources_ && targets == targets_; }
  /// `parts` has an address for each source and each target, by the part's number.
  void apply(std::span<std::byte* const> parts, std::size_t bytes) const;

 private:
  Mask sources_;
  Mask targets_;
  std::vector<unsigned char> tables_;
};

}  // namespace stoker::volume
