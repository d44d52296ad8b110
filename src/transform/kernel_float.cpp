#include <cmath>
#include <cstring>

#include "transform/kernel.h"

namespace stoker {
namespace {

template <typename Sample>
void filter_down(const PlaneFilter& filter, const Plane& plane, int y, float unit, std::vector<float>& out) {
  const Taps& taps = filter.vertical.taps;
  out.assign(filter.horizontal.end, 0.0F);
  for (int k = 0; k < taps.width; ++k) {
    const std::uint8_t* row = plane.data + (taps.first[y] + k) * plane.stride_bytes;
    const float weight = taps.weights[y * taps.width + k] * unit;
    for (int x = filter.horizontal.begin, end = filter.horizontal.end; x < end; ++x) {
      Sample sample = 0;
      std::memcpy(&sample, row + x * sizeof sample, sizeof sample);
      out[x] += weight * static_cast<float>(sample);
    }
  }
}

float filter_across(const Taps& taps, const std::vector<float>& row, int x) {
  float sum = 0;
  for (int k = 0; k < taps.width; ++k) sum += taps.weights[x * taps.width + k] * row[taps.first[x] + k];
  return sum;
}

}  // namespace

void float_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
  const int bit_depth = plan.format.colour.bit_depth;
  const bool whole_levels = bit_depth == 8 || plan.encoding.dtype == DType::kUint8;
  const auto down = bit_depth == 8 ? filter_down<std::uint8_t> : filter_down<std::uint16_t>;
  const float unit = std::ldexp(1.0F, 8 - bit_depth);
  const std::ptrdiff_t width = plan.output_size.width;
  const LevelEncoding encoding = plan.encoding.for_levels();
  std::array<std::vector<float>, 3> rows;
  for (int y = 0; y < plan.luma.vertical.taps.output_size(); ++y) {
    for (int p = 0; p < plan.plane_count(); ++p) down(plan.filter(p), picture.planes[p], y, unit, rows[p]);
    for (int x = 0; x < plan.luma.horizontal.taps.output_size(); ++x) {
      Triple<float> sample{};
      for (int p = 0; p < plan.plane_count(); ++p) {
        sample.of[p] = filter_across(plan.filter(p).horizontal.taps, rows[p], x);
      }
      const Triple<float> levels = pixel::float_levels(plan.pixel_model(), plan.matrix, sample, whole_levels);
      const std::ptrdiff_t place = plan.transpose ? x * width + y : y * width + x;
      for (int c = 0; c < 3; ++c)
        pixel::store(encoding, c, levels.of[c], slot.data, c * slot.channel_step + place * slot.pixel_step);
    }
  }
}

}  // namespace stoker
