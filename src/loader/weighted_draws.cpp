#include "loader/weighted_draws.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/bisect.h"

namespace stoker {
namespace {

constexpr std::int64_t kStretch = 32;

struct Side {
  bool left = false;
  std::int64_t lefts_before = 0;
};

// Of `total` positions, `lefts` go left. Every stretch has its even share of them, in random places.
Side side_of(std::int64_t position, std::int64_t total, std::int64_t lefts, Key key) {
  const auto phase = Random(key.with("phase")).below(total);
  const auto lefts_before = [&](std::int64_t at) {
    return static_cast<std::int64_t>((static_cast<__int128>(at) * lefts + phase) / total);
  };
  const std::int64_t begin = position - position % kStretch;
  const std::int64_t end = std::min(begin + kStretch, total);
  const std::int64_t lefts_at_end = lefts_before(end);
  Random random(key.with(begin));
  Side side{false, lefts_before(begin)};
  for (std::int64_t at = begin; at <= position; ++at) {
    side.lefts_before += side.left ? 1 : 0;
    side.left = random.below(end - at) < lefts_at_end - side.lefts_before;
  }
  return side;
}

}  // namespace

WeightedDraws::WeightedDraws(std::span<const double> weights) : running_sums_{0.0} {
  running_sums_.reserve(weights.size() + 1);
  for (const double weight : weights) {
    if (!(weight >= 0) || !std::isfinite(running_sums_.back() + weight)) {
      throw std::invalid_argument(
          fmt::format("Shuffle: weights must be finite and not negative, but number {} is {}",
                      running_sums_.size() - 1, weight));
    }
    running_sums_.push_back(running_sums_.back() + weight);
  }
  if (running_sums_.back() == 0) throw std::invalid_argument("Shuffle: the weights are all zero");
}

std::int64_t WeightedDraws::lefts_of(std::int64_t low, std::int64_t high, std::int64_t draws,
                                     Key node) const {
  const double share =
      (running_sums_[(low + high) / 2] - running_sums_[low]) / (running_sums_[high] - running_sums_[low]);
  // The margin keeps rounding errors from moving a share that is a whole number.
  const double rounding = Random(node.with("rounding")).between(1e-6, 1 - 1e-6);
  return std::min(static_cast<std::int64_t>(share * static_cast<double>(draws) + rounding), draws);
}

WeightedDraws::Pick WeightedDraws::at(std::int64_t position, std::int64_t total_draws, Key key) const {
  std::int64_t low = 0;
  std::int64_t high = std::ssize(running_sums_) - 1;
  while (high - low > 1) {
    const std::int64_t middle = (low + high) / 2;
    const Key node = key.with(middle);
    const std::int64_t lefts = lefts_of(low, high, total_draws, node);
    const Side side = side_of(position, total_draws, lefts, node);
    position = side.left ? side.lefts_before : position - side.lefts_before;
    total_draws = side.left ? lefts : total_draws - lefts;
    (side.left ? high : low) = middle;
  }
  return {low, position};
}

std::optional<std::int64_t> WeightedDraws::position_of(Pick pick, std::int64_t total_draws, Key key) const {
  return position_within(pick, 0, std::ssize(running_sums_) - 1, total_draws, key);
}

std::optional<std::int64_t> WeightedDraws::position_within(Pick pick, std::int64_t low, std::int64_t high,
                                                           std::int64_t draws, Key key) const {
  if (pick.occurrence >= draws) return std::nullopt;
  if (high - low == 1) return pick.occurrence;
  const std::int64_t middle = (low + high) / 2;
  const Key node = key.with(middle);
  const std::int64_t lefts = lefts_of(low, high, draws, node);
  const bool left = pick.item < middle;
  const std::optional<std::int64_t> in_half = left ? position_within(pick, low, middle, lefts, key)
                                                   : position_within(pick, middle, high, draws - lefts, key);
  if (!in_half) return std::nullopt;
  return first_where(draws, [&](std::int64_t position) {
    const Side side = side_of(position, draws, lefts, node);
    const std::int64_t lefts_so_far = side.lefts_before + (side.left ? 1 : 0);
    return (left ? lefts_so_far : position + 1 - lefts_so_far) > *in_half;
  });
}

std::int64_t WeightedDraws::sample(Random& random) const {
  const double point =
      std::min(random.unit() * running_sums_.back(), std::nextafter(running_sums_.back(), 0.0));
  return std::upper_bound(running_sums_.begin(), running_sums_.end(), point) - running_sums_.begin() - 1;
}

}  // namespace stoker
