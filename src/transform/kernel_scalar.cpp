#include <cstring>

#include "transform/kernel.h"

namespace stoker {
namespace {

int sample_at(const Plane& plane, int bit_depth, int y, int x) {
  const std::uint8_t* row = plane.data + y * plane.stride_bytes;
  if (bit_depth == 8) return row[x] << 7;
  std::uint16_t word = 0;
  std::memcpy(&word, row + 2 * x, 2);
  return static_cast<std::uint16_t>(word << (16 - bit_depth)) >> 1;
}

template <typename Input>
int filtered(const AxisFilter& filter, int output, Input input) {
  int sum = 0;
  for (int k = 0; k < filter.taps.width; ++k) {
    sum = pixel::add_tap(sum, input(filter.taps.first[output] + k),
                         filter.weight_pairs[output * filter.taps.width + k]);
  }
  return sum;
}

}  // namespace

void scalar_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
  const LevelEncoding encoding = plan.encoding.for_levels();
  std::array<std::vector<int>, 3> rows;
  for (int y = 0; y < plan.luma.vertical.taps.output_size(); ++y) {
    for (int p = 0; p < plan.plane_count(); ++p) {
      const PlaneFilter& filter = plan.filter(p);
      rows[p].resize(filter.horizontal.end);
      for (int x = filter.horizontal.begin; x < filter.horizontal.end; ++x) {
        rows[p][x] = filtered(filter.vertical, y, [&](int row) {
          return sample_at(picture.planes[p], plan.format.colour.bit_depth, row, x);
        });
      }
    }
    for (int x = 0; x < plan.luma.horizontal.taps.output_size(); ++x) {
      Triple<int> sample{};
      for (int p = 0; p < plan.plane_count(); ++p) {
        sample.of[p] = filtered(plan.filter(p).horizontal, x, [&](int column) { return rows[p][column]; });
      }
      const Triple<int> levels = pixel::fixed_levels(plan.pixel_model(), plan.fixed_matrix, sample);
      const std::ptrdiff_t width = plan.output_size.width;
      const std::ptrdiff_t place = plan.transpose ? x * width + y : y * width + x;
      for (int c = 0; c < 3; ++c) {
        pixel::store(encoding, c, static_cast<float>(levels.of[c]), slot.data,
                     c * slot.channel_step + place * slot.pixel_step);
      }
    }
  }
}

}  // namespace stoker
