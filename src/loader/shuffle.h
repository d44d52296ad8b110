// Orders that are one sequence of draws, any of which is computed on demand.
#pragma once

#include "loader/order.h"

namespace stoker {

/// The `n`-th draw from `size` rows: one shuffled pass after another. The row is counted within those rows.
Draw shuffled_draw(std::int64_t n, std::int64_t size, std::optional<std::int64_t> block, Key key);

/// An epoch of `total` draws.
std::shared_ptr<EpochOrder> make_sequence(std::int64_t total,
                                          std::function<Draw(std::int64_t position)> draw_at,
                                          std::shared_ptr<const Bucket> bucket, Deal deal);

}  // namespace stoker
