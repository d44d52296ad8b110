#include "transform/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace stoker {
namespace {

// Collects outputs of any width, and then pads them to the widest.
class TapsBuilder {
 public:
  explicit TapsBuilder(int input_size) : input_size_(input_size) {}

  // Begins an output that reads inputs low..high. Inputs outside the picture count as its edge.
  void begin(int low, int high) {
    rows_.push_back({clamped(low), clamped(high) - clamped(low) + 1, weights_.size()});
    weights_.resize(weights_.size() + rows_.back().count);
  }
  void add(int input, double weight) {
    weights_[rows_.back().start + clamped(input) - rows_.back().first] += weight;
  }

  Taps finish() {
    Taps taps{.input_size = input_size_};
    for (Row& row : rows_) {
      trim(row);
      taps.width = std::max(taps.width, row.count);
    }
    taps.weights.resize(rows_.size() * taps.width);
    for (const Row& row : rows_) {
      const double* weights = &weights_[row.start];
      const double sum = std::accumulate(weights, weights + row.count, 0.0);
      const int first = std::min(row.first, input_size_ - taps.width);
      float* out = &taps.weights[taps.first.size() * taps.width + row.first - first];
      for (int k = 0; k < row.count; ++k) out[k] = static_cast<float>(weights[k] / sum);
      taps.first.push_back(first);
    }
    return taps;
  }

 private:
  struct Row {
    int first;
    int count;
    std::size_t start;
  };

  int clamped(int input) const { return std::clamp(input, 0, input_size_ - 1); }

  void trim(Row& row) const {
    const auto negligible = [this](std::size_t at) { return std::abs(weights_[at]) < 1e-9; };
    while (row.count > 1 && negligible(row.start + row.count - 1)) --row.count;
    while (row.count > 1 && negligible(row.start)) row = {row.first + 1, row.count - 1, row.start + 1};
  }

  int input_size_;
  std::vector<Row> rows_;
  std::vector<double> weights_;
};

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

int radius_of(Filter filter) { return filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1; }

double filter_weight(Resampling resampling, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(resampling.filter)) return 0;
  if (resampling.filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  if (resampling.filter == Filter::kBilinear) return 1 - x;
  // PyTorch takes Pillow's cubic with antialiasing, and OpenCV's without.
  const double a = resampling.antialias ? -0.5 : -0.75;
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * a;
}

// `scale` is inputs per output, and the first output begins at `origin`.
Taps filter_taps(int input_size, int output_size, double origin, double scale, Resampling resampling) {
  TapsBuilder builder(input_size);
  const double stretch = resampling.antialias ? std::max(scale, 1.0) : 1.0;
  const double reach = radius_of(resampling.filter) * stretch;
  for (int i = 0; i < output_size; ++i) {
    const double centre = origin + (i + 0.5) * scale - 0.5;
    int low = static_cast<int>(std::ceil(centre - reach));
    int high = static_cast<int>(std::floor(centre + reach));
    if (resampling.antialias) {  // The filter is cut off at the edge; otherwise the edge is repeated.
      low = std::max(low, 0);
      high = std::min(high, input_size - 1);
    }
    builder.begin(low, high);
    for (int j = low; j <= high; ++j) builder.add(j, filter_weight(resampling, (j - centre) / stretch));
  }
  return builder.finish();
}

Taps area_taps(int input_size, int output_size, double origin, double scale) {
  TapsBuilder builder(input_size);
  for (int i = 0; i < output_size; ++i) {
    const double from = origin + i * scale;
    const double to = origin + (i + 1) * scale;
    builder.begin(static_cast<int>(from), static_cast<int>(to));
    for (int j = static_cast<int>(from); j < to; ++j) {
      builder.add(j, std::min<double>(j + 1, to) - std::max<double>(j, from));
    }
  }
  return builder.finish();
}

template <typename Pick>
Taps picking_taps(int input_size, int output_size, Pick pick) {
  Taps taps{input_size, 1, std::vector<int>(output_size), std::vector<float>(output_size, 1.0F)};
  for (int i = 0; i < output_size; ++i) taps.first[i] = pick(i);
  return taps;
}

}  // namespace

Taps crop_taps(int input_size, int offset, int size) {
  return picking_taps(input_size, size, [offset](int i) { return offset + i; });
}

Taps reverse_taps(int size) {
  return picking_taps(size, size, [size](int i) { return size - 1 - i; });
}

Taps resize_taps(int input_size, int output_size, Resampling resampling) {
  if (resampling.filter == Filter::kNearest || input_size == output_size) {
    return picking_taps(input_size, output_size, [=](std::int64_t i) {
      return static_cast<int>((2 * i + 1) * input_size / (2 * output_size));
    });
  }
  return resize_part_taps(input_size, 0, input_size, output_size, resampling);
}

Taps resize_part_taps(int input_size, double from, double length, int output_size, Resampling resampling) {
  const double scale = length / output_size;
  if (resampling.filter == Filter::kNearest) {
    return picking_taps(input_size, output_size, [=](int i) {
      return std::clamp(static_cast<int>(from + (i + 0.5) * scale), 0, input_size - 1);
    });
  }
  if (resampling.filter == Filter::kArea) return area_taps(input_size, output_size, from, scale);
  return filter_taps(input_size, output_size, from, scale, resampling);
}

Taps chroma_taps(int full_size, int shift) {
  const int step = 1 << shift;
  return filter_taps((full_size + step - 1) / step, full_size, 0, 1.0 / step, {Filter::kBilinear, false});
}

Taps compose(const Taps& before, const Taps& after) {
  TapsBuilder builder(before.input_size);
  for (int i = 0; i < after.output_size(); ++i) {
    const int* middle = &before.first[after.first[i]];
    const auto [low, high] = std::minmax_element(middle, middle + after.width);
    builder.begin(*low, *high + before.width - 1);
    for (int k = 0; k < after.width; ++k) {
      const double outer = after.weights[i * after.width + k];
      const float* inner = &before.weights[(after.first[i] + k) * before.width];
      for (int j = 0; j < before.width; ++j) builder.add(middle[k] + j, outer * inner[j]);
    }
  }
  return builder.finish();
}

std::vector<std::int16_t> fixed_point_weights(const Taps& taps) {
  constexpr int kOne = 1 << 14;
  std::vector<std::int16_t> fixed(taps.weights.size());
  for (std::size_t row = 0; row < fixed.size(); row += taps.width) {
    // Rounding the running sum spreads the error over the taps.
    double sum = 0;
    long given = 0;
    for (int k = 0; k < taps.width; ++k) {
      sum += taps.weights[row + k];
      const long due = k + 1 == taps.width ? kOne : std::lrint(sum * kOne);
      fixed[row + k] = static_cast<std::int16_t>(std::clamp<long>(due - given, -INT16_MAX, INT16_MAX));
      given = due;
    }
  }
  return fixed;
}

}  // namespace stoker
