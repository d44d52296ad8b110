#include "loader/shuffle.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/bisect.h"
#include "loader/weighted_draws.h"

namespace stoker {
namespace {

constexpr std::int64_t kMaxEpochSize = std::int64_t{1} << 52;

template <typename Number>
std::uint64_t hash_of(std::span<const Number> numbers) {
  return XXH3_64bits(numbers.data(), numbers.size_bytes());
}

// The inverse of shuffled_draw().
std::int64_t shuffled_position(Draw draw, std::int64_t size, std::optional<std::int64_t> block, Key key) {
  key = key.with(draw.occurrence);
  const std::int64_t start = draw.occurrence * size;
  if (!block || *block >= size) return start + Permutation(size, key).position_of(draw.row);

  const std::int64_t last_block = (size - 1) / *block;
  const std::int64_t last_size = size - last_block * *block;
  const Permutation blocks(last_block + 1, key.with("blocks"));
  const std::int64_t own = draw.row / *block;
  const Permutation rows(own == last_block ? last_size : *block, key.with(own));
  const std::int64_t place = blocks.position_of(own);
  const std::int64_t shortfall = place > blocks.position_of(last_block) ? *block - last_size : 0;
  return start + place * *block - shortfall + rows.position_of(draw.row % *block);
}

class Sequence final : public EpochOrder {
 public:
  Sequence(std::int64_t total, std::function<Draw(std::int64_t)> draw_at,
           std::shared_ptr<const Bucket> bucket, Deal deal)
      : total_(total), draw_at_(std::move(draw_at)), bucket_(std::move(bucket)), deal_(deal) {}

  std::optional<Step> next(Progress& progress) override {
    std::int64_t done = progress.empty() ? 0 : progress[0];
    std::vector<Draw> draws = deal_step(deal_, total_, done, draw_at_);
    if (draws.empty()) return std::nullopt;
    progress = {done};
    return Step{std::move(draws), bucket_};
  }

  std::int64_t step_count() override { return count_steps(deal_, total_); }

  bool can_reach(const Progress& progress) const override {
    return progress.size() == 1 && progress[0] >= 0 && progress[0] <= total_;
  }

 private:
  std::int64_t total_;
  std::function<Draw(std::int64_t)> draw_at_;
  std::shared_ptr<const Bucket> bucket_;
  Deal deal_;
};

class SequentialOrdering final : public Ordering {
 public:
  SequentialOrdering(Dataset data, Deal deal) : data_(std::move(data)), deal_(deal) {}

  std::shared_ptr<EpochOrder> epoch(std::int64_t) override {
    return make_sequence(
        data_.size(), [](std::int64_t position) { return Draw{position}; }, whole_dataset(data_), deal_);
  }
  std::string description() const override { return "sequential"; }

  Foresight foresight() const override {
    return [deal = deal_, rows = data_.size()](std::int64_t, std::int64_t row) {
      const std::optional<int> rank = rank_at(deal, rows, row);
      return rank ? std::vector<Booking>{{0, rank}} : std::vector<Booking>();
    };
  }

 private:
  Dataset data_;
  Deal deal_;
};

class ShuffleOrdering final : public Ordering {
 public:
  ShuffleOrdering(const Shuffle& shuffle, Dataset data, Key key, Deal deal)
      : data_(std::move(data)),
        key_(key),
        deal_(deal),
        total_(shuffle.epoch_size.value_or(data_.size())),
        block_(shuffle.block),
        by_row_(std::ssize(shuffle.weights) == data_.size()) {
    if (total_ < 1 || total_ > kMaxEpochSize) {
      throw std::invalid_argument(fmt::format("Shuffle: epoch_size must be from 1 to 2^52, not {}", total_));
    }
    if (block_.value_or(1) < 1) throw std::invalid_argument("Shuffle: block must be at least 1");
    description_ = fmt::format("shuffle of {}", total_);
    if (block_) description_ += fmt::format(", block {}", *block_);
    if (shuffle.weights.empty()) return;
    check_weights(shuffle.weights);
    weights_ = std::make_shared<WeightedDraws>(shuffle.weights);
    description_ += fmt::format(", weights {:016x}", hash_of(std::span(shuffle.weights)));
    // The fingerprint does not say where one concatenated dataset ends and the next begins.
    if (!by_row_) description_ += fmt::format(", datasets {:016x}", hash_of(data_.sources()));
  }

  std::shared_ptr<EpochOrder> epoch(std::int64_t epoch) override {
    const auto draw_at = [this, key = key_.with(epoch)](std::int64_t position) {
      if (!weights_) return shuffled_draw(position, data_.size(), block_, key);
      const auto [item, occurrence] = weights_->at(position, total_, key.with("weights"));
      if (by_row_) return Draw{item, occurrence};
      const auto source = static_cast<int>(item);
      Draw draw =
          shuffled_draw(occurrence, data_.source_size(source), block_, key.with("source").with(source));
      draw.row = data_.source_row(source, draw.row);
      return draw;
    };
    return make_sequence(total_, draw_at, weights_ && by_row_ ? weighted_rows() : whole_dataset(data_),
                         deal_);
  }

  std::string description() const override { return description_; }

  Foresight foresight() const override {
    return [order = *this](std::int64_t epoch, std::int64_t row) {
      std::vector<Booking> bookings;
      for (std::int64_t occurrence = 0; occurrence < kMaxBookings; ++occurrence) {
        const std::optional<std::int64_t> position = order.position_of({row, occurrence}, epoch);
        const std::optional<int> rank =
            position ? rank_at(order.deal_, order.total_, *position) : std::nullopt;
        if (!rank) break;
        bookings.push_back({occurrence, rank});
      }
      return bookings;
    };
  }

 private:
  // It may lie past the epoch's end.
  std::optional<std::int64_t> position_of(Draw draw, std::int64_t epoch) const {
    const Key key = key_.with(epoch);
    if (!weights_) return shuffled_position(draw, data_.size(), block_, key);
    if (by_row_) return weights_->position_of({draw.row, draw.occurrence}, total_, key.with("weights"));
    const int source = data_.source_of(draw.row);
    const std::int64_t size = data_.source_size(source);
    const std::int64_t within =
        first_where(size, [&](std::int64_t n) { return data_.source_row(source, n) >= draw.row; });
    const std::int64_t turn =
        shuffled_position({within, draw.occurrence}, size, block_, key.with("source").with(source));
    return weights_->position_of({source, turn}, total_, key.with("weights"));
  }

  void check_weights(const std::vector<double>& weights) const {
    if (by_row_ && block_)
      throw std::invalid_argument("Shuffle: block does not go with a weight for each row");
    if (by_row_) return;
    if (weights.size() != data_.roots().size()) {
      throw std::invalid_argument(
          fmt::format("Shuffle: there are {} weights, but the dataset has {} rows from {} "
                      "concatenated datasets; give one for each row or for each dataset",
                      weights.size(), data_.size(), data_.roots().size()));
    }
    for (int source = 0; source < std::ssize(weights); ++source) {
      if (weights[source] > 0 && data_.source_size(source) == 0) {
        throw std::invalid_argument(fmt::format("Shuffle: dataset {} has a weight but no rows", source));
      }
    }
  }

  std::shared_ptr<const Bucket> weighted_rows() const {
    const auto substitute = [data = data_, weights = weights_](std::int64_t row, Random& random) {
      return draw_from_same_source(data, row, [&] { return weights->sample(random); });
    };
    return std::make_shared<Bucket>(Bucket{{}, substitute});
  }

  Dataset data_;
  Key key_;
  Deal deal_;
  std::int64_t total_;
  std::optional<std::int64_t> block_;
  bool by_row_;
  std::shared_ptr<const WeightedDraws> weights_;
  std::string description_;
};

}  // namespace

Draw shuffled_draw(std::int64_t n, std::int64_t size, std::optional<std::int64_t> block, Key key) {
  const std::int64_t pass = n / size;
  std::int64_t position = n % size;
  key = key.with(pass);
  if (!block || *block >= size) return {Permutation(size, key)[position], pass};

  const std::int64_t last_block = (size - 1) / *block;
  const std::int64_t last_size = size - last_block * *block;
  const Permutation blocks(last_block + 1, key.with("blocks"));
  // Positions after the one short block count as if it were whole.
  if (position >= blocks.position_of(last_block) * *block + last_size) position += *block - last_size;
  const std::int64_t chosen = blocks[position / *block];
  const Permutation rows(chosen == last_block ? last_size : *block, key.with(chosen));
  return {chosen * *block + rows[position % *block], pass};
}

std::shared_ptr<EpochOrder> make_sequence(std::int64_t total, std::function<Draw(std::int64_t)> draw_at,
                                          std::shared_ptr<const Bucket> bucket, Deal deal) {
  return std::make_shared<Sequence>(total, std::move(draw_at), std::move(bucket), deal);
}

std::unique_ptr<Ordering> make_ordering(Sequential, const Dataset& data, Key, Deal deal) {
  return std::make_unique<SequentialOrdering>(data, deal);
}

std::unique_ptr<Ordering> make_ordering(const Shuffle& order, const Dataset& data, Key key, Deal deal) {
  return std::make_unique<ShuffleOrdering>(order, data, key, deal);
}

}  // namespace stoker
