// Whether a rank's planning time and memory stay flat up to 4,096 ranks and a billion rows. It runs the
// loader's own order code on row numbers alone. With --whole-epoch, all ranks then walk the largest epoch.
#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <string_view>
#include <vector>

#include "loader/shuffle.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::int64_t kBatchSize = 8;
constexpr std::int64_t kMostRows = 1'000'000'000;
constexpr int kMostRanks = 4096;
constexpr int kDrawsTimed = 1 << 20;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// What Shuffle makes for an epoch.
std::shared_ptr<EpochOrder> epoch_of(std::int64_t rows, std::optional<std::int64_t> block, int rank,
                                     int ranks) {
  const auto draw_at = [=, key = Key(0)](std::int64_t position) {
    return shuffled_draw(position, rows, block, key);
  };
  return make_sequence(rows, draw_at, std::make_shared<Bucket>(), {kBatchSize, rank, ranks});
}

// Always 4,096 ranks are set up, so that small jobs are timed as well as large ones.
void measure(std::int64_t rows, int ranks, std::optional<std::int64_t> block) {
  std::vector<std::shared_ptr<EpochOrder>> orders;
  orders.reserve(kMostRanks);
  const std::size_t heap_before = heap_bytes();
  auto start = Clock::now();
  for (int i = 0; i < kMostRanks; ++i) {
    orders.push_back(epoch_of(rows, block, i % ranks, ranks));
    Progress resumed{rows / 10 * 9};
    orders.back()->next(resumed);
  }
  const double first_step = seconds_since(start) / kMostRanks;

  const std::int64_t steps = kDrawsTimed / kMostRanks / kBatchSize;
  std::int64_t draws = 0;
  start = Clock::now();
  for (std::int64_t i = 0; i < kMostRanks; ++i) {
    Progress progress{rows / 2 / kMostRanks * i};
    for (std::int64_t step = 0; step < steps; ++step) {
      if (const auto own = orders[i]->next(progress)) draws += std::ssize(own->draws);
    }
  }
  const double each = seconds_since(start) / static_cast<double>(draws);
  fmt::print("{:>13} {:>6} {:>6} {:>22.2f} {:>12.0f} {:>13}\n", rows, ranks,
             block ? fmt::to_string(*block) : "-", first_step * 1e6, each * 1e9,
             (heap_bytes() - heap_before) / kMostRanks);
}

bool walk_whole_epoch() {
  std::vector<bool> seen(kMostRows);
  std::int64_t twice = 0;
  std::int64_t repeats = 0;
  int out_of_step = 0;
  const std::int64_t expected_steps = epoch_of(kMostRows, std::nullopt, 0, kMostRanks)->step_count();
  const auto start = Clock::now();
  for (int rank = 0; rank < kMostRanks; ++rank) {
    const auto order = epoch_of(kMostRows, std::nullopt, rank, kMostRanks);
    Progress progress;
    std::int64_t steps = 0;
    for (; const auto step = order->next(progress); ++steps) {
      for (const Draw& draw : step->draws) {
        if (draw.duplicate) {
          ++repeats;
        } else {
          twice += seen[draw.row] ? 1 : 0;
          seen[draw.row] = true;
        }
      }
    }
    out_of_step += steps == expected_steps ? 0 : 1;
  }
  const std::int64_t missing = std::count(seen.begin(), seen.end(), false);
  fmt::print(
      "whole epoch in {:.0f} s: {} steps, {} ranks out of step, {} rows missing, {} twice, {} marked "
      "repeats\n",
      seconds_since(start), expected_steps, out_of_step, missing, twice, repeats);
  return out_of_step == 0 && missing == 0 && twice == 0;
}

}  // namespace
}  // namespace stoker

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  const bool whole_epoch = count == 2 && std::string_view(arguments[1]) == "--whole-epoch";
  if (count > 1 && !whole_epoch) {
    fmt::print(stderr, "usage: many_ranks [--whole-epoch]\n");
    return 2;
  }
  fmt::print("         rows  ranks  block   resume to 1st step us  ns per draw  bytes a rank\n");
  for (const auto block : {std::optional<std::int64_t>(), std::optional<std::int64_t>(1000)}) {
    for (const std::int64_t rows : {stoker::kMostRows / 1000, stoker::kMostRows}) {
      for (const int ranks : {1, 64, stoker::kMostRanks}) stoker::measure(rows, ranks, block);
    }
  }
  return whole_epoch && !stoker::walk_whole_epoch() ? 1 : 0;
}
