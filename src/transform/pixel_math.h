// The arithmetic of one pixel, which the plain kernels and the CUDA ones share. kernel.h explains the fixed
// point. It is also compiled for the GPU, and so includes nothing of the standard library's but integers.
#pragma once

#include <stdint.h>

#ifdef __CUDA_ARCH__
#define STOKER_PIXEL_FUNCTION __attribute__((device, always_inline)) inline
#else
#define STOKER_PIXEL_FUNCTION inline
#endif

namespace stoker {

/// For samples scaled to 8 bits: luma = gain * (Y - black), and then U - 128 and V - 128 add their shares.
template <typename T>
struct ColourMatrix {
  T black;
  T gain;
  T red_v;
  T green_u;
  T green_v;
  T blue_u;
};

template <typename T>
struct Triple {
  T of[3];
};

/// In the order of ColourModel.
enum class PixelModel : int32_t { kYuv, kGrey, kRgb };
/// In the order of the first four of DType.
enum class PixelType : int32_t { kUint8, kFloat32, kFloat16, kBFloat16 };

/// Floats are level * scale + bias.
struct LevelEncoding {
  PixelType type;
  Triple<float> scale;
  Triple<float> bias;
};

namespace pixel {

template <typename T>
STOKER_PIXEL_FUNCTION T clamp(T value, T low, T high) {
  return value < low ? low : high < value ? high : value;
}

STOKER_PIXEL_FUNCTION int multiply(int a, int b) { return (a * b + (1 << 14)) >> 15; }
STOKER_PIXEL_FUNCTION int add(int a, int b) { return clamp(a + b, -32768, 32767); }
STOKER_PIXEL_FUNCTION int twice(int a) { return add(a, a); }

/// One step of a filter. `weight_pair` is as in AxisFilter.
STOKER_PIXEL_FUNCTION int add_tap(int sum, int input, int32_t weight_pair) {
  return add(sum, multiply(input, static_cast<int16_t>(weight_pair)));
}

/// From filtered samples to levels of 0..255.
STOKER_PIXEL_FUNCTION Triple<int> fixed_levels(PixelModel model, const ColourMatrix<int16_t>& matrix,
                                               Triple<int> sample) {
  Triple<int> rgb{};
  for (int c = 0; c < 3; ++c) {
    const int own = sample.of[model == PixelModel::kRgb ? c : 0];
    rgb.of[c] = multiply(twice(add(own, -matrix.black)), matrix.gain);
  }
  if (model == PixelModel::kYuv) {
    const int u = twice(twice(add(sample.of[1], -(128 << 5))));
    const int v = twice(twice(add(sample.of[2], -(128 << 5))));
    rgb.of[0] = add(rgb.of[0], multiply(v, matrix.red_v));
    rgb.of[1] = add(add(rgb.of[1], multiply(u, matrix.green_u)), multiply(v, matrix.green_v));
    rgb.of[2] = add(rgb.of[2], multiply(u, matrix.blue_u));
  }
  for (int& level : rgb.of) level = clamp(multiply(level, 1 << 10), 0, 255);
  return rgb;
}

/// The same in floats, rounded if the levels are to be `whole`.
STOKER_PIXEL_FUNCTION Triple<float> float_levels(PixelModel model, const ColourMatrix<float>& matrix,
                                                 Triple<float> sample, bool whole) {
  Triple<float> rgb{};
  for (int c = 0; c < 3; ++c)
    rgb.of[c] = (sample.of[model == PixelModel::kRgb ? c : 0] - matrix.black) * matrix.gain;
  if (model == PixelModel::kYuv) {
    const float u = sample.of[1] - 128;
    const float v = sample.of[2] - 128;
    rgb.of[0] = rgb.of[0] + v * matrix.red_v;
    rgb.of[1] = rgb.of[1] + u * matrix.green_u + v * matrix.green_v;
    rgb.of[2] = rgb.of[2] + u * matrix.blue_u;
  }
  for (float& level : rgb.of) {
    level = clamp(level, 0.0F, 255.0F);
    if (whole) level = __builtin_floorf(level + 0.5F);
  }
  return rgb;
}

// Floats rounded to 16 bits, to nearest and halves to even.

STOKER_PIXEL_FUNCTION uint16_t bfloat16_bits(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

STOKER_PIXEL_FUNCTION uint16_t float16_bits(float value) {
  const uint32_t sign = __builtin_bit_cast(uint32_t, value) >> 16 & 0x8000;
  const float size = __builtin_fabsf(value);
  if (!(size < 65520.0F)) return static_cast<uint16_t>(sign | 0x7c00);
  // A half's last place is worth 2^-24 here, as is that of a float from 0.5 to 1.
  if (size < 0x1p-14F)
    return static_cast<uint16_t>(sign | (__builtin_bit_cast(uint32_t, size + 0.5F) & 0x7ff));
  const uint32_t bits = __builtin_bit_cast(uint32_t, size) - ((127 - 15) << 23);
  return static_cast<uint16_t>(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13);
}

/// Stores one channel of one pixel. `level` need not be whole unless the output is uint8.
STOKER_PIXEL_FUNCTION void store(const LevelEncoding& encoding, int channel, float level, void* base,
                                 int64_t index) {
  if (encoding.type == PixelType::kUint8) {
    static_cast<uint8_t*>(base)[index] = static_cast<uint8_t>(static_cast<int>(level));
    return;
  }
  const float value = level * encoding.scale.of[channel] + encoding.bias.of[channel];
  if (encoding.type == PixelType::kFloat32) {
    static_cast<float*>(base)[index] = value;
  } else {
    static_cast<uint16_t*>(base)[index] =
        encoding.type == PixelType::kFloat16 ? float16_bits(value) : bfloat16_bits(value);
  }
}

}  // namespace pixel
}  // namespace stoker
