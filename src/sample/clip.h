// A clip is planned from the index alone, and then carried out.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "media/frame_reader.h"
#include "sample/frame_choice.h"
#include "transform/geometry.h"

namespace stoker {

struct ClipPlan {
  std::shared_ptr<const VideoIndex> index;
  std::vector<ChosenFrame> frames;
  Geometry geometry;
  OutputFormat output;

  Shape shape() const;
  std::size_t size_bytes() const;
  /// Ascending, without repeats or padding zeros.
  std::vector<std::int64_t> distinct_frames() const;
};

/// Every choice is a function of `key` and the index. `name` is the file's, for errors.
ClipPlan plan_clip(const Video& video, std::shared_ptr<const VideoIndex> index, Key key,
                   const std::string& name);

/// The shape that the field's clips have, with 0 for whatever depends on the file.
Shape fixed_clip_shape(const Video& video);

struct ClipTarget {
  const ClipPlan* plan = nullptr;
  std::byte* memory = nullptr;
};

/// Fills clips of the reader's video, decoding no frame twice.
void read_clips(FrameReader& reader, std::span<const ClipTarget> targets);

}  // namespace stoker
