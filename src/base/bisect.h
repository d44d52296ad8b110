#pragma once

#include <cstdint>

namespace stoker {

/// The first of 0..count-1 for which `holds`, as it then does for all later ones; or `count`.
template <typename Predicate>
std::int64_t first_where(std::int64_t count, Predicate holds) {
  std::int64_t low = 0;
  while (low < count) {
    const std::int64_t middle = low + (count - low) / 2;
    if (holds(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace stoker
