// From a loader's counters to its rates and its verdict. Pure arithmetic.
#pragma once

#include <optional>

#include "base/meter.h"
#include "stoker/stats.h"

namespace stoker {

/// What is counted on the caller's side.
enum class Pace {
  kBatches,
  kSamples,
  kErrors,
  kPausedSeconds,
  kStartupSeconds,
  kCopySeconds,  ///< Of the copies to a GPU that were timed.
  kCopyBytes,
  // The rest leaves out start-up and pauses.
  kTimedSamples,
  kModelSeconds,
  kWaitSeconds,
  kBlockedSeconds,    ///< Of the wait: until the threads had finished the batch.
  kUnplannedSeconds,  ///< Of that: until its last sample had been planned and fetched.
  kHandoverSeconds,   ///< Of the wait: after next().
  kFreeCoreSeconds,
  kWatchedSeconds,  ///< In which idle cores were counted.
  kGpuBusySeconds,
  kGpuWatchedSeconds,
  kEnd
};

/// Only ever grows, so the difference of two covers the time between them.
struct Totals {
  Tallies work;
  Sums<Pace> pace;
  Latencies latencies;

  void subtract(const Totals& earlier);
};

struct Capacity {
  int threads = 1;
  int fetchers = 1;  ///< At most.
  double cores = 1;  ///< This rank's share.
};

/// `stalled_in` is what the threads are doing, if a wait that is still going on has outgrown all the others.
Stats summarise(const Totals& totals, const Capacity& capacity, std::optional<Activity> stalled_in);
LookAheadStats summarise_look_ahead(const Totals& totals);
/// As far as the counters tell.
GpuStats summarise_gpu(const Totals& totals);

}  // namespace stoker
