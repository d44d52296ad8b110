// What a sample holds: which frames, what is done to them, and how they are stored.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "stoker/array.h"

namespace stoker {

struct Size {
  int height = 0;
  int width = 0;
  bool operator==(const Size&) const = default;
};

enum class Position { kRandom, kStart, kCenter };

/// What stands in for frames past the end of a video.
enum class Pad { kRepeatLast, kLoop, kZeros, kError };

/// `count` frames, `stride` apart; or, with `fps`, the frames shown 1/fps seconds apart.
struct Clip {
  int count = 0;
  int stride = 1;
  std::optional<double> fps;
  Position at = Position::kRandom;
  Pad pad = Pad::kRepeatLast;
};

/// One frame from each of `count` equal parts.
struct Segments {
  int count = 0;
  Position at = Position::kRandom;
  Pad pad = Pad::kRepeatLast;
};

/// Frames spread evenly from the first to the last: `count` of them, or `fps` for each second. A count that
/// comes from `fps` is kept within `min` and `max`, and rounded down to a `multiple`.
struct Uniform {
  std::optional<int> count;
  std::optional<double> fps;
  std::optional<int> min;
  std::optional<int> max;
  int multiple = 1;
};

/// Exactly these frames: by number, or by time in seconds.
struct At {
  std::vector<std::int64_t> indices;
  std::vector<double> times;
  Pad pad = Pad::kRepeatLast;
};

using Frames = std::variant<Clip, Segments, Uniform, At>;

enum class Filter { kBilinear, kBicubic, kArea, kLanczos, kNearest };

struct Resampling {
  Filter filter = Filter::kBilinear;
  bool antialias = true;
};

/// To exactly `size`; or, keeping the shape, to a `short_side` or to the smallest size that covers `cover`.
struct Resize {
  std::optional<Size> size;
  std::optional<int> short_side;
  std::optional<Size> cover;
  Resampling resampling;
};

struct Crop {
  Size size;
  Position at = Position::kCenter;
};

/// A box of random area (`scale`, as a share of the picture) and shape (`ratio`, width over height),
/// resized to `size`.
struct RandomResizedCrop {
  Size size;
  std::array<double, 2> scale = {0.08, 1.0};
  std::array<double, 2> ratio = {3.0 / 4, 4.0 / 3};
  Resampling resampling;
};

/// Mirrors left and right with probability `p`.
struct Flip {
  double p = 0.5;
};

using Op = std::variant<Resize, Crop, RandomResizedCrop, Flip>;

enum class Layout { kTCHW, kTHWC, kCTHW };

/// Floats are (value in 0..1 - mean) / std, for red, green and blue.
struct OutputFormat {
  Layout layout = Layout::kTCHW;
  DType dtype = DType::kUint8;
  std::array<double, 3> mean = {0, 0, 0};
  std::array<double, 3> std = {1, 1, 1};
};

/// Takes one number of a Video from a column: the bucket's if it has one of that name, else the row's.
struct Col {
  std::string column;
  /// The op whose number it is, or nothing for the frames.
  std::optional<int> op;
  /// The member's name, such as "count", "size.height" or "scale.0".
  std::string parameter;
};

/// A clip from the video that `column` names. Ops take one draw for the whole clip.
struct Video {
  std::string column;
  Frames frames;
  std::vector<Op> ops;
  OutputFormat output;
  std::vector<Col> cols;
};

/// A column's value as it is, or a clip.
using Field = std::variant<std::string, Video>;

/// Each throws std::invalid_argument, naming the value that is wrong.
void validate(const Frames& frames);
void validate(const Op& op);
void validate(const OutputFormat& output);
void validate(const Video& video);

/// Sets the number that `col` stands for. Throws std::invalid_argument if there is none, or `value` cannot be
/// it.
void assign(Video& video, const Col& col, double value);

}  // namespace stoker
