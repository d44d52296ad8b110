// Floats rounded to 16 bits, to nearest and halves to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace stoker {

inline std::uint16_t bfloat16_bits(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline std::uint16_t float16_bits(float value) {
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (!(size < 65520.0F)) return static_cast<std::uint16_t>(sign | 0x7c00);
  if (size < 0x1p-14F) return static_cast<std::uint16_t>(sign | std::lrint(size * 0x1p24F));
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(size) - ((127 - 15) << 23);
  return static_cast<std::uint16_t>(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13);
}

}  // namespace stoker
