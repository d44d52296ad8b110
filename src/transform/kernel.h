// The fused kernel: from a decoder's planes to a frame of the batch, in one pass.
//
// Note: fixed point. Each plane is resampled down its columns and then along its rows, and only the result is
// converted to RGB. Every step is a 16-bit rounding multiply, (a * b + 2^14) >> 15, and a saturating add:
//
//   sample, as 8 bits << 7   x weight << 14   ->  6 fractional bits
//                            x weight << 14   ->  5 fractional bits
//   colour matrix                             ->  5 fractional bits, rounded to a level of 0..255
//
// Integers make the result the same on every CPU, and let the scalar twin judge the others exactly.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "media/picture.h"
#include "stoker/array.h"
#include "transform/pixel_math.h"
#include "transform/taps.h"

namespace stoker {

/// Taps, and what the fixed-point kernels need of them.
struct AxisFilter {
  AxisFilter() = default;
  explicit AxisFilter(Taps taps);

  Taps taps;
  /// Each weight twice over, since a 32-bit broadcast is a plain load and a 16-bit one is not.
  std::vector<std::int32_t> weight_pairs;
  /// The inputs that are read.
  int begin = 0;
  int end = 0;
};

struct PlaneFilter {
  AxisFilter vertical;
  AxisFilter horizontal;
};

/// How levels of 0..255 are stored.
struct Encoding {
  DType dtype = DType::kUint8;
  /// Floats are level * scale + bias.
  std::array<float, 3> scale;
  std::array<float, 3> bias;
  /// For 16-bit floats, the bits of each channel's 256 levels.
  std::vector<std::uint16_t> half_levels;
  /// The output is too large to stay in the cache, so it is written past it.
  bool streaming = false;

  LevelEncoding for_levels() const {
    static_assert(static_cast<int>(DType::kBFloat16) == static_cast<int>(PixelType::kBFloat16));
    return {static_cast<PixelType>(dtype), {{scale[0], scale[1], scale[2]}}, {{bias[0], bias[1], bias[2]}}};
  }
};

Encoding encoding_of(const OutputFormat& output);

/// All that is the same for the frames of a clip. The filters run along the stored picture's axes.
struct KernelPlan {
  PictureFormat format;
  PlaneFilter luma;
  PlaneFilter chroma;  ///< For the second and third planes.
  /// The filtered picture's rows are the output's columns.
  bool transpose = false;
  /// The picture's samples are the output's levels, each in its place.
  bool only_encodes = false;
  /// Its rows are at most cropped, and have a chroma sample for two pixels, as in a video at its own size.
  bool only_doubles_chroma = false;
  Size output_size;
  ColourMatrix<float> matrix;
  /// `black` with 5 fractional bits, `gain` with 14 and the rest with 13.
  ColourMatrix<std::int16_t> fixed_matrix;
  Encoding encoding;

  int plane_count() const { return format.colour.model == ColourModel::kGrey ? 1 : 3; }
  PixelModel pixel_model() const { return static_cast<PixelModel>(format.colour.model); }
  const PlaneFilter& filter(int plane) const { return plane == 0 ? luma : chroma; }
};

/// Where one frame goes. Steps count elements: (1, 3) for interleaved channels, (plane size, 1) for planes.
struct FrameSlot {
  std::byte* data = nullptr;
  std::ptrdiff_t channel_step = 0;
  std::ptrdiff_t pixel_step = 1;
};

using Kernel = void (*)(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot);

/// The plain fixed-point kernel, which defines the result.
void scalar_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot);
/// The same bytes, from the best instruction set of this CPU.
void simd_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot);
const char* simd_target_name();
/// Slower, in floats, for what fixed point would spoil: deep pictures wanted as floats, and very wide
/// filters.
void float_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot);

}  // namespace stoker
