#include "base/random.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace stoker {
namespace {

constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
constexpr int kFeistelRounds = 8;
// Narrower halves leave too few round functions for a small shuffle to be even.
constexpr int kMinHalfBits = 4;

// The output function of SplitMix64: a bijection in which each bit depends on all.
std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

Key::Key(std::uint64_t seed) : bits_(mix(seed + kGoldenRatio)) {}

Key Key::with(std::uint64_t value) const { return Key(bits_ ^ mix(value + 2 * kGoldenRatio)); }

Key Key::with(std::string_view text) const {
  Key key = with(text.size());
  for (const unsigned char byte : text) key = key.with(byte);
  return key;
}

std::uint64_t Random::next() { return mix(state_ += kGoldenRatio); }

std::int64_t Random::below(std::int64_t bound) {
  const auto range = static_cast<std::uint64_t>(bound);
  const std::uint64_t uneven = -range % range;
  std::uint64_t bits = next();
  while (bits < uneven) bits = next();
  return static_cast<std::int64_t>(bits % range);
}

double Random::unit() { return static_cast<double>(next() >> 11) * 0x1p-53; }

// A Feistel network shuffles a power of four; applying it until the value is in range shuffles any size.
Permutation::Permutation(std::int64_t size, Key key) : size_(size), key_(key.bits()) {
  const int bits = static_cast<int>(std::bit_width(std::max<std::uint64_t>(size_, 1) - 1));
  half_bits_ = std::max(kMinHalfBits, (bits + 1) / 2);
}

std::uint64_t Permutation::scramble(int round, std::uint64_t half) const {
  return mix(key_ + kGoldenRatio * (half * kFeistelRounds + round + 1)) >> (64 - half_bits_);
}

std::int64_t Permutation::operator[](std::int64_t position) const {
  auto value = static_cast<std::uint64_t>(position);
  do {
    std::uint64_t high = value >> half_bits_;
    std::uint64_t low = value - (high << half_bits_);
    for (int round = 0; round < kFeistelRounds; ++round)
      high = std::exchange(low, high ^ scramble(round, low));
    value = high << half_bits_ | low;
  } while (value >= size_);
  return static_cast<std::int64_t>(value);
}

std::int64_t Permutation::position_of(std::int64_t value) const {
  auto position = static_cast<std::uint64_t>(value);
  do {
    std::uint64_t high = position >> half_bits_;
    std::uint64_t low = position - (high << half_bits_);
    for (int round = kFeistelRounds; round-- > 0;) low = std::exchange(high, low ^ scramble(round, high));
    position = high << half_bits_ | low;
  } while (position >= size_);
  return static_cast<std::int64_t>(position);
}

}  // namespace stoker
