// The file that makes several files one checkpoint: finding it, and replacing it in one step.
//
// Note [Generations]. An index has a number, one more than that of the index it replaced, and the names of
// its parts carry that number. A commit succeeds only while the index that the writer first saw is still
// there. So after a commit, no part of a lower generation can ever be committed, and all of them may go: the
// old checkpoint's, and those of writers that were killed or have lost. A rival's of the same generation wait
// for the next commit, so that where a store lets both through, neither takes the other's parts.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

constexpr std::string_view kIndexSuffix = ".safetensors.index.json";
constexpr std::string_view kModelIndex = "model.safetensors.index.json";
/// That of a checkpoint of torch.distributed.checkpoint.
constexpr std::string_view kDistributedIndex = "stoker-checkpoint.json";
/// An index has this key, with its generation, within its first kPageBytes.
constexpr std::string_view kGenerationKey = "stoker_generation";

/// What a location names: either an index or files.
struct FoundTensors {
  std::string index;
  std::vector<std::string> files;
};
/// A location that is no folder is taken for a file, whether or not it is there. Throws DataError.
FoundTensors find_tensor_files(const Storage& storage, const std::string& location);
/// Throws StorageError if that takes it for a folder. A store may have a file of the same name, which no load
/// would find.
void check_no_folder(const Storage& storage, const std::string& location);

/// The location of each tensor's file. Throws DataError.
std::map<std::string, std::string> read_index(const ByteSource& index, const std::string& location);

/// `parts` has the name of each tensor's file.
std::string index_text(const std::map<std::string, std::string>& parts, std::uint64_t total_bytes,
                       std::uint64_t generation);

/// The next generation of the index at a location. It may be made by any number of processes, which each
/// write parts, if one of them made its own first and commits.
class NextGeneration {
 public:
  NextGeneration(std::shared_ptr<const Storage> storage, std::string index);

  const Storage& storage() const { return *storage_; }
  std::uint64_t number() const { return number_; }
  /// A file name that no other NextGeneration gives. `part` counts from 0.
  std::string name_part(std::size_t part, std::size_t parts) const;
  std::string location_of(std::string_view part) const;

  /// Makes `text` the index, and then removes the parts that are no longer needed.
  /// Throws WriteConflict if another writer was first, and StorageError if one of `parts` is not there.
  void commit(std::string_view text, std::span<const std::string> parts) const;
  /// Removes what it can of parts that will not be committed.
  void discard(std::span<const std::string> parts) const;

 private:
  std::unique_ptr<ByteSink> create_index(std::uint64_t size) const;

  std::shared_ptr<const Storage> storage_;
  std::string index_;
  std::string folder_;
  std::string stem_;
  std::string replaced_version_;
  std::uint64_t number_ = 1;
  std::uint64_t mark_;
};

}  // namespace stoker
