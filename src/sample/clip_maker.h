// Carrying out plans for clips.
#pragma once

#include <exception>
#include <functional>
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
  /// Gives a frame of a view in ClipPlan::first_pass_format(), which lasts until the next call; or null.
  using FirstPass = std::function<const std::byte*(std::size_t view, std::int64_t position)>;
  /// Instead of pictures, for one target on the CPU. False if a frame is not to be had.
  bool take_first_pass(const FirstPass& frame_of);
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
