// Making one member of a shard out of one original.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pack/original.h"
#include "pack/transcoder.h"

namespace stoker {

/// PackTask::expected.
enum class FileContent : std::int64_t {
  kAnything,  ///< Bytes that no field reads, so none of them is bad unless it is named like media.
  kPictures,
  kSound,
  kTensors,
};

/// By its content. kAnything if it is none of the others, or is bad.
FileContent what_is(const Original& original, const Storage& storage);

struct NewMember {
  std::shared_ptr<Spool> spool = std::make_shared<Spool>();
  std::vector<ByteRange> pieces;  ///< Of the spool. The member is these, end to end.
  std::string annex;
  Provenance provenance;
};

struct MemberRecipe {
  PackSettings settings;
  FileContent expected = FileContent::kPictures;
  bool keeps_bad = false;
  /// It comes from a pack with these very settings, so encoding it again would only lose more.
  bool is_ready = false;
  Spread spread;
  /// Runs what needs a core, once the original has been fetched.
  std::function<void(const std::function<void()>&)> on_core;
};

/// Throws DataError if the original is bad and is not to be kept, or cannot be read at all.
NewMember make_member(const Original& original, const Storage& storage, const MemberRecipe& recipe);

}  // namespace stoker
