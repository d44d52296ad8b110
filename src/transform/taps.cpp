#include "transform/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

namespace stoker {
namespace {

// Collects outputs of any width, and then pads them to the widest. An image's taps serve one picture only, so
// this is as much on the hot path as the kernel.
class TapsBuilder {
 public:
  TapsBuilder(int input_size, int output_size) : input_size_(input_size), weights_(8 * output_size) {
    rows_.reserve(output_size);
  }

  // Begins an output that reads inputs low..high. Inputs outside the picture count as its edge.
  void begin(int low, int high) {
    const int count = clamped(high) - clamped(low) + 1;
    rows_.push_back({clamped(low), count, used_});
    used_ += count;
    if (used_ > weights_.size()) weights_.resize(2 * used_);
  }
  /// The weight of `input` in the last output, followed by those of the next inputs.
  double* at(int input) { return &weights_[rows_.back().start + clamped(input) - rows_.back().first]; }
  void add(int input, double weight) { *at(input) += weight; }

  Taps finish() {
    Taps taps{.input_size = input_size_};
    for (Row& row : rows_) {
      trim(row);
      taps.width = std::max(taps.width, row.count);
    }
    taps.first.resize(rows_.size());
    taps.weights.resize(rows_.size() * taps.width);
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const Row row = rows_[i];
      const double* weights = &weights_[row.start];
      const double share = 1 / std::accumulate(weights, weights + row.count, 0.0);
      taps.first[i] = std::min(row.first, input_size_ - taps.width);
      float* out = &taps.weights[i * taps.width + row.first - taps.first[i]];
      for (int k = 0; k < row.count; ++k) out[k] = static_cast<float>(weights[k] * share);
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
  std::size_t used_ = 0;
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
  TapsBuilder builder(input_size, output_size);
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
  TapsBuilder builder(input_size, output_size);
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

Taps after_crop(const Taps& crop, Taps taps) {
  taps.input_size = crop.input_size;
  for (int& first : taps.first) first += crop.first[0];
  return taps;
}

Taps picked(const Taps& taps, const std::vector<int>& outputs) {
  Taps result{taps.input_size, taps.width, outputs, std::vector<float>(outputs.size() * taps.width)};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    result.first[i] = taps.first[outputs[i]];
    std::copy_n(&taps.weights[outputs[i] * taps.width], taps.width, &result.weights[i * taps.width]);
  }
  return result;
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
  const int size = (full_size + step - 1) / step;
  if (size == 1) return picking_taps(1, full_size, [](int) { return 0; });
  Taps taps{size, 2, std::vector<int>(full_size), std::vector<float>(2 * full_size)};
  const float unit = 0.5F / static_cast<float>(step);
  for (int i = 0; i < full_size; ++i) {
    const float centre =
        std::clamp(static_cast<float>(2 * i + 1) * unit - 0.5F, 0.0F, static_cast<float>(size - 1));
    taps.first[i] = std::min(static_cast<int>(centre), size - 2);
    taps.weights[2 * i + 1] = centre - static_cast<float>(taps.first[i]);
    taps.weights[2 * i] = 1 - taps.weights[2 * i + 1];
  }
  return taps;
}

bool is_crop(const Taps& taps) {
  const auto jumps = [](int one, int next) { return next != one + 1; };
  return taps.width == 1 && std::ranges::adjacent_find(taps.first, jumps) == taps.first.end();
}

Taps compose(const Taps& before, const Taps& after) {
  if (is_crop(before)) return after_crop(before, after);
  if (after.width == 1) return picked(before, after.first);
  TapsBuilder builder(before.input_size, after.output_size());
  for (int i = 0; i < after.output_size(); ++i) {
    const std::span middle(&before.first[after.first[i]], after.width);
    const auto [low, high] = std::ranges::minmax(middle);
    builder.begin(low, high + before.width - 1);
    double* sums = builder.at(low);
    for (int k = 0; k < after.width; ++k) {
      const double outer = after.weights[i * after.width + k];
      const float* inner = &before.weights[(after.first[i] + k) * before.width];
      for (int j = 0; j < before.width; ++j) sums[middle[k] - low + j] += outer * inner[j];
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
