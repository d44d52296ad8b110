// Carrying out plans for clips.
#pragma once

#include <exception>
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

/// A picture has more than 8 bits, unlike the first of its footage, and a plan was made `as_levels`.
struct DeeperThanPlanned : std::exception {};

/// Fills all views of several plans for one footage, from one look at each frame.
class ClipMaker final : public PictureSink {
 public:
  /// With a `stream`, the pictures are on its GPU, and so are the values of the plans without stages.
  explicit ClipMaker(std::span<const ClipTarget> targets, Stream* stream = nullptr);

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
  Stream* stream_;
  bool needs_8_bits_ = false;
  std::vector<ClipWriter> writers_;
  std::vector<Use> uses_;
  /// The first passes of the views that have more stages, in order.
  std::vector<Array> unfinished_;
};

}  // namespace stoker
