// Drawing items in proportion to weights, at any position, without looking at the draws before it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/random.h"

namespace stoker {

/// The items are halved again and again. Each half gets its share of the draws, rounded up or down at random,
/// and the two halves' draws are interleaved at random. Following one position down that tree gives the item,
/// and how many earlier positions have the same item. So each item is drawn very nearly as often as its
/// weight asks.
class WeightedDraws {
 public:
  /// Throws std::invalid_argument unless the weights are finite, not negative, and not all zero.
  explicit WeightedDraws(std::span<const double> weights);

  struct Pick {
    std::int64_t item = 0;
    std::int64_t occurrence = 0;
  };
  Pick at(std::int64_t position, std::int64_t total_draws, Key key) const;
  /// The inverse: where that pick stands. Nothing if the item is not drawn so often.
  std::optional<std::int64_t> position_of(Pick pick, std::int64_t total_draws, Key key) const;

  /// One independent draw.
  std::int64_t sample(Random& random) const;

 private:
  /// How many of the draws of items `low` to `high` go to the first half.
  std::int64_t lefts_of(std::int64_t low, std::int64_t high, std::int64_t draws, Key node) const;
  std::optional<std::int64_t> position_within(Pick pick, std::int64_t low, std::int64_t high,
                                              std::int64_t draws, Key key) const;

  std::vector<double> running_sums_;
};

}  // namespace stoker
