#include "loader/order.h"

#include <algorithm>
#include <utility>

namespace stoker {

std::unique_ptr<Ordering> Ordering::create(Order order, const Dataset& data, Key key, Deal deal) {
  return std::visit([&](auto& kind) { return make_ordering(std::move(kind), data, key, deal); }, order);
}

Foresight Ordering::foresight() const {
  return [](std::int64_t, std::int64_t) { return std::vector<Booking>(1); };
}

std::vector<Draw> deal_step(const Deal& deal, std::int64_t total, std::int64_t& done,
                            const std::function<Draw(std::int64_t)>& draw_at) {
  const std::int64_t left = total - done;
  const std::int64_t whole_step = deal.batch_size * deal.world_size;
  if (left <= 0 || (deal.drop_last && left < whole_step)) return {};
  const std::int64_t first = done + deal.rank * deal.batch_size;
  done += std::min(left, whole_step);

  const bool repeats = first >= total;
  std::vector<Draw> draws(std::min(deal.batch_size, repeats ? left : total - first));
  for (std::int64_t i = 0; i < std::ssize(draws); ++i) {
    draws[i] = draw_at((first + i) % total);
    draws[i].duplicate = repeats;
  }
  return draws;
}

std::int64_t count_steps(const Deal& deal, std::int64_t total) {
  const std::int64_t whole_step = deal.batch_size * deal.world_size;
  return total / whole_step + (!deal.drop_last && total % whole_step != 0 ? 1 : 0);
}

std::optional<int> rank_at(const Deal& deal, std::int64_t total, std::int64_t position) {
  const std::int64_t batch = position / deal.batch_size;
  if (position >= total || batch / deal.world_size >= count_steps(deal, total)) return std::nullopt;
  return static_cast<int>(batch % deal.world_size);
}

std::int64_t draw_from_same_source(const Dataset& data, std::int64_t row,
                                   const std::function<std::int64_t()>& draw) {
  for (int tries = 0; tries < 100'000; ++tries) {
    const std::int64_t other = draw();
    if (data.source_of(other) == data.source_of(row)) return other;
  }
  return row;
}

std::shared_ptr<const Bucket> whole_dataset(const Dataset& data) {
  return std::make_shared<Bucket>(Bucket{{}, [data](std::int64_t row, Random& random) {
                                           const int source = data.source_of(row);
                                           return data.source_row(source,
                                                                  random.below(data.source_size(source)));
                                         }});
}

}  // namespace stoker
