// Making and keeping volumes. Their files are read and written through any Storage, by volume:// URLs.
// See docs/volumes.md.
//
// Each function takes the path of the volume file. It throws DataError if that file is missing or wrong, and
// StorageError if too few nodes answer. All may run while others read and write.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stoker/stores.h"

namespace stoker {

struct VolumeLayout {
  /// Folders, or s3://BUCKET/PREFIX with an optional ?endpoint=URL&region=NAME&profile=NAME.
  std::vector<std::string> nodes;
  /// How many nodes may be lost.
  int parity = 0;
  /// How much of a file goes to one node before the next has its turn. 0 chooses by the number of nodes.
  std::uint32_t chunk_bytes = 0;
};

/// Marks the nodes, which must be empty, and writes the volume file, which must not exist.
/// Throws std::invalid_argument for a layout that cannot be.
void create_volume(const std::string& path, const VolumeLayout& layout, const StorageOptions& options = {});

struct VolumeStatus {
  struct Node {
    std::string location;
    std::string problem;  ///< Empty if it answers, and is the node that it should be.
    bool missed_writes = false;
    std::optional<std::uint64_t> free_bytes;  ///< Only a folder tells.
    std::optional<std::uint64_t> total_bytes;
  };

  std::string id;
  int parity = 0;
  std::uint32_t chunk_bytes = 0;
  int nodes_to_write = 0;
  std::vector<Node> nodes;
};

/// Asks each node, and reads no file.
VolumeStatus volume_status(const std::string& path, const StorageOptions& options = {});

struct ScrubReport {
  struct Node {
    std::string location;
    std::string problem;       ///< Why it could not be read or mended.
    std::uint64_t faults = 0;  ///< Names for which it lacks something, or holds something wrong.
  };
  struct Loss {
    std::string name;
    std::string reason;
  };

  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t degraded = 0;  ///< Names that can be read, and still have a fault on some node.
  std::uint64_t repaired = 0;  ///< Names that had one, and have none now.
  std::vector<Loss> lost;
  std::vector<Node> nodes;
};

/// Called often, on the caller's thread, with the files and bytes seen so far.
using VolumeProgress = std::function<void(std::uint64_t files, std::uint64_t bytes)>;

/// Checks every record and every block on every node, and changes nothing.
ScrubReport scrub_volume(const std::string& path, const StorageOptions& options = {},
                         const VolumeProgress& progress = {});

/// The same, and writes again whatever is missing or wrong on the nodes that answer.
ScrubReport repair_volume(const std::string& path, const StorageOptions& options = {},
                          const VolumeProgress& progress = {});

/// Rebuilds node `number` at `location`, which may be where it was, and then changes the volume file.
/// If it is interrupted, the same call goes on from what is there.
ScrubReport replace_volume_node(const std::string& path, int number, const std::string& location,
                                const StorageOptions& options = {}, const VolumeProgress& progress = {});

struct GarbageOptions {
  /// A write that began this long ago and is not committed counts as abandoned. If it does still run, its
  /// commit fails.
  std::chrono::duration<double> older_than = std::chrono::hours(24);
  bool dry_run = false;
};

struct GarbageReport {
  std::uint64_t writes = 0;  ///< Abandoned or replaced ones, whose parts were removed.
  std::uint64_t bytes = 0;
  std::uint64_t recent_writes = 0;  ///< Left alone, since they may still run.
  std::vector<std::string> problems;
};

/// Removes the parts that belong to no file.
GarbageReport collect_volume_garbage(const std::string& path, const GarbageOptions& garbage = {},
                                     const StorageOptions& options = {}, const VolumeProgress& progress = {});

}  // namespace stoker
