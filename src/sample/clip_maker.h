// Carrying out plans for clips.
#pragma once

#include <span>
#include <vector>

#include "sample/clip_plan.h"
#include "transform/clip_writer.h"

namespace stoker {

struct ClipTarget {
  ClipPlan* plan = nullptr;
  /// If it has no memory yet, as when a Map settles its shape, it is given some.
  Array* values = nullptr;
};

/// Fills all views of several plans for one footage, from one look at each frame.
class ClipMaker final : public PictureSink {
 public:
  explicit ClipMaker(std::span<const ClipTarget> targets);

  /// What it must be given: ascending, without repeats.
  std::vector<std::int64_t> frames() const;
  Region needed(std::int64_t frame, const PictureFormat& format, Orientation orientation) override;
  void take(std::int64_t frame, const Picture& picture, Orientation orientation) override;
  /// Runs the stages after the first pass.
  void finish(const Report& report);

 private:
  struct Use {
    std::int64_t frame = 0;
    std::size_t writer = 0;
    std::int64_t position = 0;
    bool operator<(const Use& other) const { return frame < other.frame; }
  };

  std::span<const Use> uses_of(std::int64_t frame) const;

  std::span<const ClipTarget> targets_;
  std::vector<ClipWriter> writers_;
  std::vector<Use> uses_;
  /// The first passes of the views that have more stages, in order.
  std::vector<Array> unfinished_;
};

}  // namespace stoker
