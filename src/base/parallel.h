#pragma once

#include <cstddef>
#include <functional>

namespace stoker {

/// Enough requests at once to hide a remote store's latency.
constexpr int kRemoteThreads = 32;

/// Calls `work(i)` for each i below `count`. The first failure stops the rest and is thrown here.
/// An interrupted call does not wait for a thread that is stuck, so `work` must own all that it touches.
/// This thread calls `meanwhile` some ten times a second, and its failure counts as an interrupt.
void for_each_in_parallel(std::size_t count, int threads, std::function<void(std::size_t)> work,
                          const std::function<void()>& meanwhile = {});

}  // namespace stoker
