// A file that is to be packed, and how it is known again once it has been.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "dataset/packed.h"
#include "media/annex.h"
#include "stoker/pack.h"
#include "storage/shard.h"

namespace stoker {

/// Where a member came from, and what was done to it. A shard's directory holds it as the member's note.
struct Provenance {
  enum class Scaling : std::uint8_t { kNone, kScaled, kLeftLarge };

  OriginalId original;
  /// A hash of the location and version of what was read; 0 if that has none. It spares reading it again.
  std::uint64_t origin = 0;
  std::uint64_t size = 0;       ///< Of what was read.
  bool is_second_hand = false;  ///< That was a member of another pack, and not the original itself.
  Scaling scaling = Scaling::kNone;
  Fidelity fidelity;
  std::string failure;  ///< Why it is bad, if it was kept all the same.
  bool is_truncated = false;

  std::string encoded() const;
  static std::optional<Provenance> decode(std::string_view note);
};

/// An open file, or the listing of a folder of frames.
class Original {
 public:
  /// Throws DataError if it is neither.
  Original(const Dataset& data, const PackTask& task);

  const std::string& name() const { return name_; }
  std::uint64_t key() const { return key_; }
  /// Set if it is a member of a pack.
  const std::optional<OriginalId>& inherited() const { return inherited_; }
  std::uint64_t origin() const { return origin_; }
  std::uint64_t size() const { return size_; }
  /// Null for a folder.
  const std::shared_ptr<ByteSource>& file() const { return file_; }
  /// What a copy of its bytes needs beside it.
  Annex annex() const;

  using Take = std::function<void(std::span<const std::byte> bytes)>;
  /// Reads all of it, and returns OriginalId::content.
  std::uint64_t read(const Take& take = {}) const;

 private:
  void list_folder();

  std::shared_ptr<const Storage> storage_;
  Media media_;
  std::string name_;
  std::uint64_t key_ = 0;
  std::optional<OriginalId> inherited_;
  std::uint64_t origin_ = 0;
  std::uint64_t size_ = 0;
  std::shared_ptr<ByteSource> file_;
  std::vector<Annex::File> images_;
};

const Column& column_of(const Dataset& data, const PackTask& task);
/// Its place among the column's items.
std::int64_t item_of(const Dataset& data, const PackTask& task);
/// PackItem::key.
std::uint64_t key_of(const Dataset& data, const PackTask& task);

struct HeldItem {
  const PackedItems* holder = nullptr;
  const PackItem* item = nullptr;
};
/// Nulls unless the source has it from a pack.
HeldItem held_item_of(const Dataset& data, const PackTask& task);
/// OriginalId::key.
std::uint64_t original_key_of(const Dataset& data, const PackTask& task);

Media media_of(const Dataset& data, const PackTask& task);

/// Whether opening it is a trip to a server.
bool is_far(const Dataset& data, const PackTask& task);

struct KnownMember {
  const ShardLabel* shard = nullptr;
  MemberPlace place;
  Provenance provenance;
};

/// The members of some shards. Many threads may search while none adds. What it returns lasts as it does.
class KnownMembers {
 public:
  /// Throws DataError if the shard is missing or damaged.
  static ShardDirectory read(const Storage& storage, const std::string& pack, const std::string& name);
  void add(const ShardDirectory& directory);

  bool empty() const { return shards_.empty(); }
  bool has_shard(const std::string& name) const { return shards_.contains(name); }
  /// False also if one of that name has another stamp.
  bool has_shard(const ShardLabel& label) const;
  bool has_key(std::uint64_t key) const { return by_key_.contains(key); }
  /// Null if there is none.
  const KnownMember* at(const std::string& shard, std::uint64_t number) const;

  /// The member that was made of this very file; or else of one with the same name and bytes, as after a
  /// move.
  const KnownMember* find(const Original& original) const;

 private:
  struct Shard {
    ShardLabel label;
    std::vector<KnownMember> members;
  };

  std::unordered_map<std::string, Shard> shards_;
  std::unordered_map<std::uint64_t, const KnownMember*> by_origin_;
  std::unordered_multimap<std::uint64_t, const KnownMember*> by_key_;
};

}  // namespace stoker
