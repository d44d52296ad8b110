// Crops, flips and resizes are linear and act on each axis alone, so any sequence of them is one banded
// matrix per axis. The kernel applies two such matrices and never learns which ops they came from.
#pragma once

#include <cstdint>
#include <vector>

#include "stoker/fields.h"

namespace stoker {

/// Output sample i is the sum over k < width of weights[i * width + k] * input[first[i] + k].
struct Taps {
  int input_size = 0;
  int width = 1;
  std::vector<int> first;
  std::vector<float> weights;

  int output_size() const { return static_cast<int>(first.size()); }
};

Taps crop_taps(int input_size, int offset, int size);
Taps reverse_taps(int size);
/// Samples stand at pixel centres, as in torchvision and Pillow.
Taps resize_taps(int input_size, int output_size, Resampling resampling);
/// The same for the inputs from `from` to `from + length`, which need not be whole.
Taps resize_part_taps(int input_size, double from, double length, int output_size, Resampling resampling);
/// Interpolates a plane that has one sample for every 2^shift up to `full_size`.
Taps chroma_taps(int full_size, int shift);

/// Whether each output is the next input.
bool is_crop(const Taps& taps);

/// `before`, then `after`.
Taps compose(const Taps& before, const Taps& after);

/// The weights in units of 2^-14. Each output's sum to exactly one, so that flat areas stay flat.
std::vector<std::int16_t> fixed_point_weights(const Taps& taps);

}  // namespace stoker
