// What loops over rows share.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>

#include "stoker/interrupt.h"

namespace stoker {

inline void check_row(std::int64_t row, std::int64_t size) {
  if (row < 0 || row >= size)
    throw std::out_of_range(fmt::format("there is no row {} in {} rows", row, size));
}

/// Lets Ctrl-C into a loop whose steps are too short to poll at each.
inline void poll_at(std::int64_t step) {
  if (step % 4096 == 0) poll_interrupt();
}

}  // namespace stoker
