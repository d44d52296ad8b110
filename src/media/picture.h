// Decoded pixels, described without FFmpeg's types.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "stoker/fields.h"

namespace stoker {

enum class ColourModel { kYuv, kGrey, kRgb };

struct ColourSpace {
  ColourModel model = ColourModel::kYuv;
  /// Above 8, each sample is the low bits of a native 16-bit word; in a GPU's memory, the high bits.
  int bit_depth = 8;
  bool full_range = false;
  /// The shares of red and blue in luma. The defaults are BT.601's.
  double red_share = 0.299;
  double blue_share = 0.114;
  bool operator==(const ColourSpace&) const = default;
};

struct PictureFormat {
  Size size;
  /// The second and third planes have one sample for every 2^shift of the first.
  int chroma_shift_y = 0;
  int chroma_shift_x = 0;
  ColourSpace colour;
  bool operator==(const PictureFormat&) const = default;
};

struct Plane {
  const std::uint8_t* data = nullptr;
  std::ptrdiff_t stride_bytes = 0;
  /// Only in a GPU's memory, where U and V may take turns in one plane.
  int step_bytes = 0;
};

/// A view of Y, U, V; of Y alone; or of R, G, B. It owns nothing.
struct Picture {
  PictureFormat format;
  std::array<Plane, 3> planes;
};

/// The rows top..bottom-1 and the columns left..right-1 of a stored picture.
struct Region {
  int top = 0;
  int left = 0;
  int bottom = 0;
  int right = 0;
};

/// What turns a stored picture upright: first swap rows with columns, then reverse either.
struct Orientation {
  bool transpose = false;
  bool reverse_rows = false;
  bool reverse_columns = false;

  Size upright(Size stored) const { return transpose ? Size{stored.width, stored.height} : stored; }
  /// The same as a turn by these degrees clockwise, and then perhaps a swap of left and right.
  int rotation() const { return (transpose ? 90 : 0) + (reverse_rows ? 180 : 0); }
  bool mirrored() const { return transpose == (reverse_rows == reverse_columns); }
  bool operator==(const Orientation&) const = default;
};

}  // namespace stoker
