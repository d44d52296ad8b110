#include "transform/colour_jitter.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "stoker/interrupt.h"

namespace stoker {
namespace {

// The loops below clamp and choose among integers, which is what lets the compiler vectorise them.
using Channel = std::uint8_t* __restrict;

std::uint8_t to_level(float value) {
  return static_cast<std::uint8_t>(std::clamp(static_cast<int>(value), 0, 255));
}

int grey_of(int red, int green, int blue) {
  return static_cast<int>(0.2989F * static_cast<float>(red) + 0.587F * static_cast<float>(green) +
                          0.114F * static_cast<float>(blue));
}

void blend_with(float other, float amount, Channel levels, std::int64_t count) {
  const float rest = (1 - amount) * other;
  for (std::int64_t i = 0; i < count; ++i)
    levels[i] = to_level(amount * static_cast<float>(levels[i]) + rest);
}

float mean_grey(Channel red, Channel green, Channel blue, std::int64_t count) {
  std::int64_t sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += grey_of(red[i], green[i], blue[i]);
  return static_cast<float>(static_cast<double>(sum) / static_cast<double>(count));
}

void saturate(float amount, Channel red, Channel green, Channel blue, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const float rest = (1 - amount) * static_cast<float>(grey_of(red[i], green[i], blue[i]));
    red[i] = to_level(amount * static_cast<float>(red[i]) + rest);
    green[i] = to_level(amount * static_cast<float>(green[i]) + rest);
    blue[i] = to_level(amount * static_cast<float>(blue[i]) + rest);
  }
}

// Hue is measured along the edge of the colour's own hexagon, whose sides are `chroma` long, so nothing is
// divided.
void turn_hue(float turns, Channel red, Channel green, Channel blue, std::int64_t count) {
  const float sides = 6 * (turns < 0 ? turns + 1 : turns);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int16_t r = red[i];
    const std::int16_t g = green[i];
    const std::int16_t b = blue[i];
    const std::int16_t top = std::max(r, std::max(g, b));
    const auto chroma = static_cast<std::int16_t>(top - std::min(r, std::min(g, b)));
    const auto wrapped = [chroma](int along) {
      const auto value = static_cast<std::int16_t>(along);
      const auto round = static_cast<std::int16_t>(6 * chroma);
      return static_cast<std::int16_t>(value >= round ? value - round : value);
    };
    const int from = top == r ? 6 * chroma + g - b : top == g ? 2 * chroma + b - r : 4 * chroma + r - g;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative, and lround would not vectorise.
    const auto turn = static_cast<int>(sides * static_cast<float>(chroma) + 0.5F);
    const std::int16_t hue = wrapped(wrapped(from) + turn);
    const auto level = [&](int lead) {
      const std::int16_t along = wrapped(hue + lead * chroma);
      const auto fall = std::min(along, static_cast<std::int16_t>(4 * chroma - along));
      return static_cast<std::uint8_t>(top - std::max(std::min(fall, chroma), std::int16_t{0}));
    };
    red[i] = level(5);
    green[i] = level(3);
    blue[i] = level(1);
  }
}

}  // namespace

Jitter::Jitter(const ColorJitter& ranges, Key key) {
  Random random(key);
  const auto draw = [&](Kind kind, const std::array<double, 2>& range) {
    return Adjustment{kind, static_cast<float>(random.between(range[0], range[1]))};
  };
  adjustments_ = {draw(kBrightness, ranges.brightness), draw(kContrast, ranges.contrast),
                  draw(kSaturation, ranges.saturation), draw(kHue, ranges.hue)};
  for (int i = 3; i > 0; --i) std::swap(adjustments_[i], adjustments_[random.below(i + 1)]);
}

void Jitter::apply(const Array& pixels) const {
  const std::int64_t count = pixels.shape[2] * pixels.shape[3];
  for (std::int64_t frame = 0; frame < pixels.shape[0]; ++frame) {
    poll_interrupt();
    std::uint8_t* red = &pixels.values<std::uint8_t>()[frame * 3 * count];
    std::uint8_t* green = red + count;
    std::uint8_t* blue = green + count;
    for (const auto& [kind, amount] : adjustments_) {
      if (amount == (kind == kHue ? 0.0F : 1.0F)) continue;
      if (kind == kBrightness) blend_with(0, amount, red, 3 * count);
      if (kind == kContrast) blend_with(mean_grey(red, green, blue, count), amount, red, 3 * count);
      if (kind == kSaturation) saturate(amount, red, green, blue, count);
      if (kind == kHue) turn_hue(amount, red, green, blue, count);
    }
  }
}

}  // namespace stoker
