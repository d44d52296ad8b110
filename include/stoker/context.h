#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stoker/audio.h"
#include "stoker/dataset.h"
#include "stoker/video_reader.h"

namespace stoker {

/// What is known of a sample when one of the caller's functions is called for it.
struct Context {
  /// Nothing for a VideoReader.
  std::optional<std::int64_t> row;
  std::int64_t epoch = 0;
  /// The values that the batch's rows share, as columns of one row.
  NamedColumns bucket;
  /// For the function's random choices. It depends only on the draw and on where the function stands.
  std::uint64_t seed = 0;

  std::string location;
  /// Where the cell is a list, which of its media this is.
  std::size_t item = 0;
  /// For images and folders of frames too.
  std::optional<VideoInfo> video;
  std::optional<AudioInfo> audio;
  /// The frames between `start` and `end`, once those are known.
  std::int64_t first_frame = 0;
  std::int64_t frame_count = 0;

  // For ops.
  std::vector<std::int64_t> frames;
  /// Of the op's input.
  std::optional<Size> size;
  /// Counts the clips and their copies.
  int view = 0;
};

}  // namespace stoker
