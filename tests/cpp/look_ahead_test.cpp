#include <gtest/gtest.h>

#include <map>

#include "hard_cases.h"
#include "loader/order.h"
#include "stoker/loader.h"
#include "temp_folder.h"

namespace stoker {
namespace {

using Bookings = std::map<std::int64_t, std::vector<Booking>>;

Dataset rows_of_two_sources(std::int64_t count) {
  std::vector<std::int64_t> kinds;
  std::vector<std::int32_t> sources;
  for (std::int64_t row = 0; row < count; ++row) {
    kinds.push_back(row % 5 % 3);
    sources.push_back(row % 3 == 1 ? 1 : 0);
  }
  return Dataset::from_sources({{"kind", Column::of_ints(kinds)}}, {"a", "b"}, sources);
}

Bookings walked(const Order& order, const Dataset& data, Deal deal, std::int64_t epoch) {
  Bookings bookings;
  for (deal.rank = 0; deal.rank < deal.world_size; ++deal.rank) {
    const auto ordering = Ordering::create(order, data, Key(7), deal);
    const std::shared_ptr<EpochOrder> steps = ordering->epoch(epoch);
    for (Progress progress; const std::optional<Step> step = steps->next(progress);) {
      for (const Draw& draw : step->draws) {
        if (!draw.duplicate) bookings[draw.row].push_back({draw.occurrence, deal.rank});
      }
    }
  }
  for (auto& [row, own] : bookings) std::ranges::sort(own, {}, &Booking::occurrence);
  return bookings;
}

TEST(LookAhead, ForeseesEachDrawOfAWalkThroughTheEpoch) {
  const Dataset data = rows_of_two_sources(53);
  std::vector<double> weights(53);
  for (std::size_t row = 0; row < weights.size(); ++row) weights[row] = static_cast<double>(row % 4);
  const std::vector<Order> orders{Sequential{},
                                  Shuffle{},
                                  Shuffle{.epoch_size = 20},
                                  Shuffle{.epoch_size = 130, .block = 7},
                                  Shuffle{.weights = weights, .epoch_size = 100},
                                  Shuffle{.weights = {1, 3}, .block = 4},
                                  Buckets{.by = std::vector<std::string>{"kind"}}};
  for (const Order& order : orders) {
    for (const Deal deal : {Deal{4, 0, 1, false}, Deal{3, 0, 4, false}, Deal{2, 0, 3, true}}) {
      const Foresight foresight = Ordering::create(order, data, Key(7), deal)->foresight();
      Bookings foreseen;
      for (std::int64_t row = 0; row < data.size(); ++row) {
        if (auto own = foresight(3, row); !own.empty()) foreseen[row] = std::move(own);
      }
      EXPECT_TRUE(foreseen == walked(order, data, deal, 3)) << "order " << &order - orders.data();
    }
  }
}

TEST(LookAhead, ChangesNoByteWhileEpochsOverlapAndTheLoaderJumps) {
  const std::vector<std::string> paths(5, hard_case("ok/vfr.mp4"));
  const Dataset data = Dataset::from_columns({{"path", Column::of_texts(paths)}});
  const NamedFields fields{{"v", Video{"path", Clip{2, 9}, {RandomResizedCrop{{6, 6}}, Flip{}}}}};
  const TempFolder folder;
  const auto run = [&](std::optional<CacheOptions> cache) {
    Loader loader(data, fields,
                  {.batch_size = 2, .order = Shuffle{}, .threads = 4, .cache = std::move(cache)});
    std::string bytes;
    for (const int epoch : {0, 1, 2, 3, 4, 5, 2, 3, 9, 10, 11}) {
      loader.set_epoch(epoch);
      while (const auto batch = loader.next()) {
        const auto& clips = std::get<Array>((*batch)["v"].values);
        bytes.append(reinterpret_cast<const char*>(clips.data.get()), clips.size_bytes());
      }
    }
    return std::pair(bytes, loader.stats().look_ahead.value_or(LookAheadStats{}).hit_clips);
  };
  const std::string right = run(std::nullopt).first;
  for (const std::uint64_t size : {1 << 20, 16 << 10}) {
    const auto [bytes, hits] = run(CacheOptions{.folder = folder.path(), .max_bytes = size, .epochs = 4});
    EXPECT_TRUE(bytes == right);
    EXPECT_GT(hits, 0);
  }
}

}  // namespace
}  // namespace stoker
