#include <fmt/core.h>

#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "loader/order.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

// Progress counts batches. The caller's batches can only be walked forwards, so going back starts them again.
class CustomEpoch final : public EpochOrder {
 public:
  CustomEpoch(std::function<CustomOrder::Batches()> start, const Dataset& data, Deal deal)
      : start_(std::move(start)), rows_(data.size()), bucket_(whole_dataset(data)), deal_(deal) {}

  std::optional<Step> next(Progress& progress) override {
    const std::int64_t done = progress.empty() ? 0 : progress[0];
    if (ended_at_ && done >= *ended_at_) return std::nullopt;
    // Taken out while it is used, so that after an exception it starts again.
    Walk walk = std::exchange(walk_, {});
    if (!walk.batches || walk.taken > done) walk = {start_()};
    while (walk.taken < done && take(walk)) {
    }
    std::vector<std::vector<Draw>> batches;
    while (!walk.ended && std::ssize(batches) < deal_.world_size) {
      if (auto batch = take(walk)) batches.push_back(std::move(*batch));
    }
    if (walk.ended) ended_at_ = walk.taken;
    if (!walk.ended) walk_ = std::move(walk);
    if (batches.empty() || (deal_.drop_last && std::ssize(batches) < deal_.world_size)) return std::nullopt;

    progress = {done + std::ssize(batches)};
    Step step{std::move(batches[deal_.rank % batches.size()]), bucket_};
    for (Draw& draw : step.draws) draw.duplicate = deal_.rank >= std::ssize(batches);
    return step;
  }

  std::int64_t step_count() override {
    if (!ended_at_) {
      Walk walk{start_()};
      while (take(walk)) {
      }
      ended_at_ = walk.taken;
    }
    return count_steps({1, 0, deal_.world_size, deal_.drop_last}, *ended_at_);
  }

  bool can_reach(const Progress& progress) const override { return progress.size() == 1 && progress[0] >= 0; }

 private:
  struct Walk {
    CustomOrder::Batches batches;
    std::int64_t taken = 0;
    bool ended = false;
    std::unordered_map<std::int64_t, std::int64_t> occurrences;
  };

  std::optional<std::vector<Draw>> take(Walk& walk) const {
    poll_interrupt();
    const auto rows = walk.batches();
    walk.ended = !rows;
    if (!rows) return std::nullopt;
    if (rows->empty()) throw std::invalid_argument(fmt::format("order: batch {} is empty", walk.taken));
    std::vector<Draw> draws;
    for (const std::int64_t row : *rows) {
      if (row < 0 || row >= rows_) {
        throw std::out_of_range(
            fmt::format("order: batch {} has row {}, but the dataset has {} rows", walk.taken, row, rows_));
      }
      draws.push_back({row, walk.occurrences[row]++});
    }
    ++walk.taken;
    return draws;
  }

  std::function<CustomOrder::Batches()> start_;
  std::int64_t rows_;
  std::shared_ptr<const Bucket> bucket_;
  Deal deal_;
  Walk walk_;
  std::optional<std::int64_t> ended_at_;
};

class CustomOrdering final : public Ordering {
 public:
  CustomOrdering(CustomOrder order, Dataset data, Key key, Deal deal)
      : order_(std::move(order)), data_(std::move(data)), key_(key), deal_(deal) {}

  std::shared_ptr<EpochOrder> epoch(std::int64_t epoch) override {
    const auto start = [this, epoch] { return order_.batches(epoch, key_.with(epoch).bits()); };
    return std::make_shared<CustomEpoch>(start, data_, deal_);
  }

  // The caller's function may well depend on the sizes.
  std::string description() const override {
    return fmt::format("custom, for world size {} and batch size {}", deal_.world_size, deal_.batch_size);
  }

 private:
  CustomOrder order_;
  Dataset data_;
  Key key_;
  Deal deal_;
};

}  // namespace

std::unique_ptr<Ordering> make_ordering(CustomOrder order, const Dataset& data, Key key, Deal deal) {
  return std::make_unique<CustomOrdering>(std::move(order), data, key, deal);
}

}  // namespace stoker
