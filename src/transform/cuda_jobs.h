// What the host tells each CUDA kernel. All pointers are to device memory.
#pragma once

#include "transform/pixel_math.h"

namespace stoker {

struct AxisTaps {
  const int32_t* first;
  /// Floats, or AxisFilter's pairs, `width` of them for each output.
  const void* weights;
  int32_t width;
};

struct SurfacePlane {
  const uint8_t* data;
  int64_t stride_bytes;
  int32_t step_bytes;
  AxisTaps vertical;
  AxisTaps horizontal;
};

/// For `stoker_resample`, the twin of the fused kernel. An item is a pixel of the output.
struct ResampleJob {
  Triple<SurfacePlane> planes;
  int32_t bit_depth;
  PixelModel model;
  ColourMatrix<float> matrix;
  ColourMatrix<int16_t> fixed_matrix;
  int32_t in_floats;
  int32_t transpose;
  int32_t height;
  int32_t width;
  LevelEncoding encoding;
  void* to;
  int64_t channel_step;
  int64_t pixel_step;
};

/// For `stoker_widen`, which turns levels into floats. Item i is of channel i / channel_step % 3.
struct WidenJob {
  const uint8_t* from;
  void* to;
  uint64_t count;
  uint64_t channel_step;
  LevelEncoding encoding;
};

/// For `stoker_spread`, which puts dense rows further apart. An item is a byte.
struct SpreadJob {
  const uint8_t* from;
  uint8_t* to;
  uint64_t count;
  uint64_t row_bytes;
  uint64_t to_stride_bytes;
};

}  // namespace stoker
