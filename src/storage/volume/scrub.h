// Finding what a volume's nodes lack, and writing it again.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/volume.h"
#include "storage/volume/calls.h"

namespace stoker::volume {

/// Who is there, and who has missed writes.
struct RollCall {
  struct Answer {
    std::optional<NodeStore::Space> space;
    std::map<int, std::string> notes;  ///< By the node that missed something.
  };

  explicit RollCall(const Volume& volume);

  Volume::Failures absent;
  std::vector<std::optional<Answer>> answers;
};

enum class ScrubJob {
  kCheck,
  kRepair,
  kFill,     ///< The newcomer, which the volume file does not yet name, and which therefore has no vote.
  kCatchUp,  ///< Only the names whose records differ.
};

ScrubReport scrub(const Volume& volume, ScrubJob job, const VolumeProgress& progress,
                  std::optional<int> newcomer = {});

}  // namespace stoker::volume
