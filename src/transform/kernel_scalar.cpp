#include <algorithm>
#include <cstring>

#include "transform/half.h"
#include "transform/kernel.h"

namespace stoker {
namespace {

int multiply(int a, int b) { return (a * b + (1 << 14)) >> 15; }
int add(int a, int b) { return std::clamp(a + b, INT16_MIN, INT16_MAX); }
int twice(int a) { return add(a, a); }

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
    const auto weight = static_cast<std::int16_t>(filter.weight_pairs[output * filter.taps.width + k]);
    sum = add(sum, multiply(input(filter.taps.first[output] + k), weight));
  }
  return sum;
}

std::array<int, 3> to_rgb(const KernelPlan& plan, const std::array<int, 3>& sample) {
  const ColourMatrix<std::int16_t>& matrix = plan.fixed_matrix;
  const auto scaled = [&](int value) { return multiply(twice(add(value, -matrix.black)), matrix.gain); };
  const int luma = scaled(sample[0]);
  if (plan.format.colour.model == ColourModel::kGrey) return {luma, luma, luma};
  if (plan.format.colour.model == ColourModel::kRgb) return {luma, scaled(sample[1]), scaled(sample[2])};
  const int u = twice(twice(add(sample[1], -(128 << 5))));
  const int v = twice(twice(add(sample[2], -(128 << 5))));
  return {add(luma, multiply(v, matrix.red_v)),
          add(add(luma, multiply(u, matrix.green_u)), multiply(v, matrix.green_v)),
          add(luma, multiply(u, matrix.blue_u))};
}

}  // namespace

void store_level(const Encoding& encoding, int channel, float level, std::byte* base, std::ptrdiff_t index) {
  if (encoding.dtype == DType::kUint8) {
    base[index] = static_cast<std::byte>(static_cast<int>(level));
    return;
  }
  const float value = level * encoding.scale[channel] + encoding.bias[channel];
  if (encoding.dtype == DType::kFloat32) {
    reinterpret_cast<float*>(base)[index] = value;
  } else {
    reinterpret_cast<std::uint16_t*>(base)[index] =
        encoding.dtype == DType::kFloat16 ? float16_bits(value) : bfloat16_bits(value);
  }
}

void scalar_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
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
      std::array<int, 3> sample{};
      for (int p = 0; p < plan.plane_count(); ++p) {
        sample[p] = filtered(plan.filter(p).horizontal, x, [&](int column) { return rows[p][column]; });
      }
      const std::array<int, 3> rgb = to_rgb(plan, sample);
      const std::ptrdiff_t width = plan.output_size.width;
      const std::ptrdiff_t pixel = plan.transpose ? x * width + y : y * width + x;
      for (int c = 0; c < 3; ++c) {
        const int level = std::clamp(multiply(rgb[c], 1 << 10), 0, 255);
        store_level(plan.encoding, c, static_cast<float>(level), slot.data,
                    c * slot.channel_step + pixel * slot.pixel_step);
      }
    }
  }
}

}  // namespace stoker
