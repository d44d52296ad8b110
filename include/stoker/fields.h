// What a sample holds: which frames, what is done to them, and how they are stored.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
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

/// Where a clip lies in a video, or a crop in a picture. Clips take the first four.
enum class Position { kRandom, kStart, kCenter, kSpread, kThree, kTen };

/// What stands in for frames that lie outside the window.
enum class Pad { kRepeatLast, kLoop, kZeros, kError };

/// `count` frames, `stride` apart; or, with `fps`, the frames shown 1/fps seconds apart.
struct Clip {
  int count = 0;
  int stride = 1;
  std::optional<double> fps;
  Position at = Position::kRandom;
  Pad pad = Pad::kRepeatLast;
  int clips = 1;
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

/// Exactly these frames: by number, or by time in seconds, from the window's start.
struct At {
  std::vector<std::int64_t> indices;
  std::vector<double> times;
  Pad pad = Pad::kRepeatLast;
  /// Each is added to each index or time.
  std::vector<double> offsets;
  /// Takes the frame that is nearest to each time, which must be within this many seconds.
  std::optional<double> tolerance;
  /// The indices or times are this many clips, one after another.
  std::optional<int> clips;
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

/// A crop at this place. Its edges are rounded to whole pixels.
struct Box {
  double top = 0;
  double left = 0;
  double height = 1;
  double width = 1;
};

/// The ranges from which torchvision's four adjustments are drawn. They are made in a random order.
struct ColorJitter {
  std::array<double, 2> brightness = {1, 1};
  std::array<double, 2> contrast = {1, 1};
  std::array<double, 2> saturation = {1, 1};
  std::array<double, 2> hue = {0, 0};
};

struct Context;  // In context.h.

/// The caller's own work on uint8 pixels of [T, 3, H, W], or [3, H, W] for an Image. It may change them in
/// place, and may change H and W. Several threads call it at once.
struct Map {
  std::function<Array(const Array& pixels, const Context& context)> apply;
};

using Op = std::variant<Resize, Crop, RandomResizedCrop, Flip, Box, ColorJitter, Map>;

/// An Image has no T.
enum class Layout { kTCHW, kTHWC, kCTHW };

/// Floats are (value in 0..1 - mean) / std, for red, green and blue.
struct OutputFormat {
  Layout layout = Layout::kTCHW;
  DType dtype = DType::kUint8;
  std::array<double, 3> mean = {0, 0, 0};
  std::array<double, 3> std = {1, 1, 1};
};

/// What a hook gives.
struct Numbers {
  std::vector<double> values;
  /// If they form a table, as the indices of several clips do.
  std::optional<int> rows;
};

/// Several threads call it at once.
using Hook = std::function<Numbers(const Context& context)>;

/// A number, size or list in a field that is settled anew for each sample.
struct Variable {
  /// A column of the bucket if it has one of that name, else of the row; or a function.
  std::variant<std::string, Hook> source;
  /// The op whose member it is, or nothing for the field's own and those of its frames.
  std::optional<int> op;
  /// The member's name, such as "start", "count", "size", "size.height" or "scale.0"; or "box".
  std::string parameter;
};

/// With kNvdec, what the card cannot decode goes to the CPU. The pixels are the same either way.
enum class VideoDecoder { kCpu, kNvdec };

/// Clips from the video, the folder of frames or the still image that `column` names or holds.
/// Ops take one draw for a whole clip. Several clips, copies and crops form one axis, in that order.
struct Video {
  std::string column;
  /// With `like`, nothing stands for the moments of that field's frames.
  std::optional<Frames> frames;
  std::vector<Op> ops;
  OutputFormat output;
  std::vector<Variable> variables;
  /// The window that frames are taken from, in seconds.
  std::optional<double> start;
  std::optional<double> end;
  int copies = 1;
  /// The field whose seconds, relative boxes and flips this one shares.
  std::optional<std::string> like;
  /// The rate of a folder of frames.
  double folder_fps = 30;
  /// Which of its images are the frames, such as "img_*".
  std::optional<std::string> folder_pattern;
  VideoDecoder decoder = VideoDecoder::kCpu;
};

struct Image {
  std::string column;
  std::vector<Op> ops;
  OutputFormat output;
  std::vector<Variable> variables;
  int copies = 1;
  std::optional<std::string> like;
};

/// float32 of [channels, samples]. By default the whole track, at its own rate and with its own channels.
struct Audio {
  std::string column;
  std::optional<int> rate;
  std::optional<int> channels;
  std::optional<double> start;
  std::optional<double> end;
  /// Exactly this many seconds, filled up with silence.
  std::optional<double> duration;
  std::optional<std::string> like;
  std::vector<Variable> variables;
};

/// An array from an npy, npz or safetensors file. Without a `key`, the file must hold only one.
struct Tensor {
  std::string column;
  std::optional<std::string> key;
};

/// A column's value as it is, or the media that it stands for.
using Field = std::variant<std::string, Video, Image, Audio, Tensor>;

/// Each throws std::invalid_argument, naming the value that is wrong.
void validate(const Frames& frames);
void validate(const Op& op);
void validate(const OutputFormat& output);
void validate(const Video& video);
void validate(const Image& image);
void validate(const Audio& audio);

}  // namespace stoker
