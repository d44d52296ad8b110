// Stoker's CUDA kernels. `./run kernels` compiles them into kernels_ptx.inc, which the driver finishes for
// its GPU, so neither building nor running needs a toolkit. The tests' driver compiles this file for the CPU.
#include "transform/cuda_jobs.h"

#ifndef STOKER_KERNEL
#define STOKER_KERNEL extern "C" __attribute__((global))
#define STOKER_FIRST_ITEM                                                                            \
  (uint64_t{static_cast<uint32_t>(__nvvm_read_ptx_sreg_ctaid_x())} * __nvvm_read_ptx_sreg_ntid_x() + \
   __nvvm_read_ptx_sreg_tid_x())
#define STOKER_ITEM_STRIDE \
  (uint64_t{static_cast<uint32_t>(__nvvm_read_ptx_sreg_nctaid_x())} * __nvvm_read_ptx_sreg_ntid_x())
#endif

namespace stoker {

// As 16 bits, with the value in the high ones.
STOKER_PIXEL_FUNCTION int surface_sample(const SurfacePlane& plane, int bit_depth, int y, int x) {
  const uint8_t* at = plane.data + y * plane.stride_bytes + x * plane.step_bytes;
  if (bit_depth == 8) return *at << 8;
  return *reinterpret_cast<const uint16_t*>(at) >> (16 - bit_depth) << (16 - bit_depth);
}

// Down the columns and then along the row, in the CPU's order. A thread filters its own columns again rather
// than share them: the GPU has arithmetic to spare, and neighbours find the samples in its cache.
STOKER_PIXEL_FUNCTION int filter_fixed(const SurfacePlane& plane, int bit_depth, int y, int x) {
  const auto* down = static_cast<const int32_t*>(plane.vertical.weights) + y * plane.vertical.width;
  const auto* across = static_cast<const int32_t*>(plane.horizontal.weights) + x * plane.horizontal.width;
  const int top = plane.vertical.first[y];
  const int left = plane.horizontal.first[x];
  int sum = 0;
  for (int i = 0; i < plane.horizontal.width; ++i) {
    int column = 0;
    for (int k = 0; k < plane.vertical.width; ++k)
      column = pixel::add_tap(column, surface_sample(plane, bit_depth, top + k, left + i) >> 1, down[k]);
    sum = pixel::add_tap(sum, column, across[i]);
  }
  return sum;
}

STOKER_PIXEL_FUNCTION float filter_floats(const SurfacePlane& plane, int bit_depth, int y, int x) {
  const auto* down = static_cast<const float*>(plane.vertical.weights) + y * plane.vertical.width;
  const auto* across = static_cast<const float*>(plane.horizontal.weights) + x * plane.horizontal.width;
  const int top = plane.vertical.first[y];
  const int left = plane.horizontal.first[x];
  float sum = 0;
  for (int i = 0; i < plane.horizontal.width; ++i) {
    float column = 0;
    for (int k = 0; k < plane.vertical.width; ++k)
      column += down[k] * 0x1p-8F * static_cast<float>(surface_sample(plane, bit_depth, top + k, left + i));
    sum += across[i] * column;
  }
  return sum;
}

STOKER_PIXEL_FUNCTION Triple<float> levels_at(const ResampleJob& job, int y, int x) {
  const auto& [luma, blue, red] = job.planes.of;
  const int depth = job.bit_depth;
  if (job.in_floats != 0) {
    const Triple<float> sample{{filter_floats(luma, depth, y, x), filter_floats(blue, depth, y, x),
                                filter_floats(red, depth, y, x)}};
    return pixel::float_levels(job.model, job.matrix, sample,
                               depth == 8 || job.encoding.type == PixelType::kUint8);
  }
  const Triple<int> sample{
      {filter_fixed(luma, depth, y, x), filter_fixed(blue, depth, y, x), filter_fixed(red, depth, y, x)}};
  const Triple<int> levels = pixel::fixed_levels(job.model, job.fixed_matrix, sample);
  return {
      {static_cast<float>(levels.of[0]), static_cast<float>(levels.of[1]), static_cast<float>(levels.of[2])}};
}

STOKER_KERNEL void stoker_resample(const ResampleJob job) {
  const uint64_t count = static_cast<uint64_t>(job.height) * job.width;
  for (uint64_t item = STOKER_FIRST_ITEM; item < count; item += STOKER_ITEM_STRIDE) {
    const auto row = static_cast<int>(item / job.width);
    const auto column = static_cast<int>(item % job.width);
    const Triple<float> levels =
        levels_at(job, job.transpose != 0 ? column : row, job.transpose != 0 ? row : column);
    for (int c = 0; c < 3; ++c) {
      pixel::store(job.encoding, c, levels.of[c], job.to,
                   c * job.channel_step + static_cast<int64_t>(item) * job.pixel_step);
    }
  }
}

STOKER_KERNEL void stoker_widen(const WidenJob job) {
  for (uint64_t item = STOKER_FIRST_ITEM; item < job.count; item += STOKER_ITEM_STRIDE) {
    const auto level = static_cast<float>(job.from[item]);
    const auto index = static_cast<int64_t>(item);
    // A constant channel keeps the job in registers.
    const uint64_t channel = item / job.channel_step % 3;
    if (channel == 0) pixel::store(job.encoding, 0, level, job.to, index);
    if (channel == 1) pixel::store(job.encoding, 1, level, job.to, index);
    if (channel == 2) pixel::store(job.encoding, 2, level, job.to, index);
  }
}

STOKER_KERNEL void stoker_spread(const SpreadJob job) {
  for (uint64_t item = STOKER_FIRST_ITEM; item < job.count; item += STOKER_ITEM_STRIDE)
    job.to[item / job.row_bytes * job.to_stride_bytes + item % job.row_bytes] = job.from[item];
}

}  // namespace stoker
