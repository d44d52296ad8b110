#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <queue>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "loader/order.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

struct Group {
  std::vector<std::int64_t> rows;  // Ascending.
  NamedColumns values;
  std::int64_t batch_size = 0;
};

struct Grouping {
  std::vector<Group> groups;  // In the order of their first rows.
  std::uint64_t signature = 0;
};

void append_cell(const Column& column, std::int64_t row, std::string& key) {
  const auto append = [&](auto value) { key.append(reinterpret_cast<const char*>(&value), sizeof value); };
  if (column.type() == ColumnType::kText) {
    append(column.text_at(row).size());
    key += column.text_at(row);
  } else if (column.type() == ColumnType::kFloat) {
    const double value = column.float_at(row);
    append(std::isnan(value) ? NAN : value + 0.0);  // One NaN, and one zero.
  } else {
    append(column.int_at(row));
  }
}

Grouping group_rows(const NamedColumns& columns, std::int64_t rows) {
  if (columns.empty()) throw std::invalid_argument("Buckets: by must give at least one column");
  for (const auto& [name, column] : columns) {
    if (column.size() == rows) continue;
    throw std::invalid_argument(
        fmt::format("Buckets: '{}' has {} values, but the dataset has {} rows", name, column.size(), rows));
  }
  Grouping grouping;
  std::unordered_map<std::string, std::size_t> numbers;
  std::string key;
  for (std::int64_t row = 0; row < rows; ++row) {
    if (row % 65536 == 0) poll_interrupt();
    key.clear();
    for (const auto& [name, column] : columns) append_cell(column, row, key);
    const auto [entry, is_new] = numbers.try_emplace(key, numbers.size());
    if (is_new) {
      Group& group = grouping.groups.emplace_back();
      for (const auto& [name, column] : columns) group.values.emplace_back(name, column.take({&row, 1}));
    }
    grouping.groups[entry->second].rows.push_back(row);
  }
  for (const Group& group : grouping.groups) {
    const auto bytes = std::as_bytes(std::span(group.rows));
    grouping.signature = XXH3_64bits_withSeed(bytes.data(), bytes.size(), grouping.signature);
  }
  return grouping;
}

// Which bucket comes next depends only on how far each has got, so the order goes on from any Progress at any
// size. Each bucket's batches are spread evenly over the epoch, and the one that is due first is taken.
class BucketEpoch final : public EpochOrder {
 public:
  BucketEpoch(std::shared_ptr<const Grouping> grouping, const Dataset& data, const Buckets& order, Key key,
              Deal deal)
      : grouping_(std::move(grouping)),
        groups_(grouping_->groups),
        key_(key),
        deal_(deal),
        shuffle_(order.shuffle),
        // Unless the ranks share a bucket, each batch is dealt as if to a world of one.
        ranks_per_turn_(order.same_across_ranks ? deal.world_size : 1) {
    for (const Group& group : groups_) {
      const auto substitute = [data, keep = grouping_, &rows = group.rows](std::int64_t row, Random& random) {
        return draw_from_same_source(data, row, [&] { return rows[random.below(std::ssize(rows))]; });
      };
      buckets_.push_back(std::make_shared<Bucket>(Bucket{group.values, substitute}));
    }
  }

  std::optional<Step> next(Progress& progress) override {
    Progress done = progress;
    done.resize(groups_.size());
    using Due = std::pair<double, std::size_t>;
    std::priority_queue<Due, std::vector<Due>, std::greater<>> queue;
    const auto enqueue = [&](std::size_t group) {
      if (steps_left(group, done[group]) > 0) queue.emplace(due(group, done[group]), group);
    };
    for (std::size_t group = 0; group < groups_.size(); ++group) enqueue(group);

    const int turns_wanted = deal_.world_size / ranks_per_turn_;
    std::vector<std::pair<std::size_t, std::int64_t>> turns;  // The bucket, and how far it had got.
    while (std::ssize(turns) < turns_wanted && !queue.empty()) {
      const std::size_t group = queue.top().second;
      queue.pop();
      turns.emplace_back(group, done[group]);
      done[group] = std::min(done[group] + turn_size(group), std::ssize(groups_[group].rows));
      enqueue(group);
    }
    if (turns.empty() || (deal_.drop_last && std::ssize(turns) < turns_wanted)) return std::nullopt;

    const std::size_t turn = deal_.rank / ranks_per_turn_;
    auto [group, start] = turns[turn % turns.size()];
    const std::vector<std::int64_t>& rows = groups_[group].rows;
    const Permutation shuffled(std::ssize(rows), key_.with("rows").with(group));
    Step step{deal_step(deal_for(group), std::ssize(rows), start,
                        [&](std::int64_t position) {
                          return Draw{rows[shuffle_ ? shuffled[position] : position]};
                        }),
              buckets_[group]};
    for (Draw& draw : step.draws) draw.duplicate = draw.duplicate || turn >= turns.size();
    progress = std::move(done);
    return step;
  }

  std::int64_t step_count() override {
    std::int64_t turns = 0;
    for (std::size_t group = 0; group < groups_.size(); ++group) turns += steps_left(group, 0);
    return count_steps({1, 0, deal_.world_size / ranks_per_turn_, deal_.drop_last}, turns);
  }

  bool can_reach(const Progress& progress) const override {
    return std::equal(
        progress.begin(), progress.end(), groups_.begin(), groups_.end(),
        [](std::int64_t done, const Group& group) { return done >= 0 && done <= std::ssize(group.rows); });
  }

  std::uint64_t signature(bool with_sizes) const override {
    if (!with_sizes) return grouping_->signature;
    Key key = Key(grouping_->signature).with(ranks_per_turn_);
    for (const Group& group : groups_) key = key.with(group.batch_size);
    return key.bits();
  }

 private:
  Deal deal_for(std::size_t group) const {
    return {groups_[group].batch_size, deal_.rank % ranks_per_turn_, ranks_per_turn_, deal_.drop_last};
  }
  std::int64_t turn_size(std::size_t group) const { return groups_[group].batch_size * ranks_per_turn_; }

  std::int64_t steps_left(std::size_t group, std::int64_t done) const {
    return turn_size(group) == 0 ? 0 : count_steps(deal_for(group), std::ssize(groups_[group].rows) - done);
  }

  double due(std::size_t group, std::int64_t done) const {
    const std::vector<std::int64_t>& rows = groups_[group].rows;
    if (!shuffle_) return static_cast<double>(rows[done]);
    const auto size = static_cast<double>(std::min(turn_size(group), std::ssize(rows) - done));
    const double jitter = Random(key_.with(group).with(done)).unit();
    return (static_cast<double>(done) + jitter * size) / static_cast<double>(rows.size());
  }

  std::shared_ptr<const Grouping> grouping_;
  const std::vector<Group>& groups_;
  std::vector<std::shared_ptr<const Bucket>> buckets_;
  Key key_;
  Deal deal_;
  bool shuffle_;
  int ranks_per_turn_;
};

class BucketOrdering final : public Ordering {
 public:
  BucketOrdering(Buckets order, Dataset data, Key key, Deal deal)
      : order_(std::move(order)), data_(std::move(data)), key_(key), deal_(deal) {
    if (const auto* names = std::get_if<std::vector<std::string>>(&order_.by)) {
      NamedColumns columns;
      for (const std::string& name : *names) columns.emplace_back(name, data_.column(name));
      fixed_ = group(columns);
    }
  }

  std::shared_ptr<EpochOrder> epoch(std::int64_t epoch) override {
    const Key key = key_.with(epoch);
    auto grouping =
        fixed_ ? fixed_ : group(std::get<Buckets::Assign>(order_.by)(epoch, key.with("assign").bits()));
    return std::make_shared<BucketEpoch>(std::move(grouping), data_, order_, key, deal_);
  }

  std::string description() const override { return order_.shuffle ? "shuffled buckets" : "buckets"; }

  Foresight foresight() const override {
    // Otherwise a row's rank follows only from a walk through the epoch.
    if (!fixed_ || (!order_.same_across_ranks && deal_.world_size > 1)) return Ordering::foresight();
    return [grouping = fixed_, key = key_, shuffle = order_.shuffle, deal = deal_](std::int64_t epoch,
                                                                                   std::int64_t row) {
      for (std::size_t number = 0; const Group& group : grouping->groups) {
        const auto found = std::ranges::lower_bound(group.rows, row);
        const Key own = key.with(epoch).with("rows").with(number++);
        if (found == group.rows.end() || *found != row || group.batch_size == 0) continue;
        const std::int64_t size = std::ssize(group.rows);
        const std::int64_t place = found - group.rows.begin();
        const std::optional<int> rank = rank_at({group.batch_size, 0, deal.world_size, deal.drop_last}, size,
                                                shuffle ? Permutation(size, own).position_of(place) : place);
        if (rank) return std::vector<Booking>{{0, rank}};
      }
      return std::vector<Booking>();
    };
  }

 private:
  std::shared_ptr<const Grouping> group(const NamedColumns& columns) const {
    Grouping grouping = group_rows(columns, data_.size());
    for (Group& group : grouping.groups) {
      group.batch_size = order_.batch_size ? order_.batch_size(group.values) : deal_.batch_size;
      if (group.batch_size < 0 || group.batch_size > INT32_MAX) {
        throw std::invalid_argument(fmt::format("Buckets: a batch size cannot be {}", group.batch_size));
      }
    }
    return std::make_shared<Grouping>(std::move(grouping));
  }

  Buckets order_;
  Dataset data_;
  Key key_;
  Deal deal_;
  std::shared_ptr<const Grouping> fixed_;
};

}  // namespace

std::unique_ptr<Ordering> make_ordering(Buckets order, const Dataset& data, Key key, Deal deal) {
  return std::make_unique<BucketOrdering>(std::move(order), data, key, deal);
}

}  // namespace stoker
