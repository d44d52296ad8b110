// Brightness, contrast, saturation and hue, with torchvision's arithmetic for bytes.
#pragma once

#include <array>

#include "base/random.h"
#include "stoker/fields.h"

namespace stoker {

/// A ColorJitter with its choices made.
class Jitter {
 public:
  Jitter(const ColorJitter& ranges, Key key);

  /// Changes uint8 pixels of [T, 3, H, W] in place.
  void apply(const Array& pixels) const;

 private:
  enum Kind { kBrightness, kContrast, kSaturation, kHue };
  struct Adjustment {
    Kind kind;
    float amount;
  };

  std::array<Adjustment, 4> adjustments_;
};

}  // namespace stoker
