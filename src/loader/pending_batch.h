// A batch on its way. The scheduler's lock guards all of it until it is delivered, except that the members of
// a sample that is being planned or decoded belong to the thread doing that.
#pragma once

#include <any>
#include <chrono>
#include <exception>
#include <memory>
#include <vector>

#include "device/gpu.h"
#include "loader/collate.h"
#include "loader/sample_maker.h"

namespace stoker {

struct PendingBatch;

struct PendingSample {
  enum class Stage { kUnplanned, kPlanning, kPlanned, kDecoding, kCopying, kDone };

  // Always under the lock.
  Stage stage = Stage::kUnplanned;
  PendingBatch* batch = nullptr;
  std::size_t slot = 0;
  bool with_fetcher = false;
  std::uint64_t fetched_bytes = 0;  ///< As the window has counted them.

  Draw ordered;  ///< What the order asked for.
  std::int64_t ordered_step = 0;
  std::chrono::steady_clock::time_point ordered_at;
  std::int64_t epoch = 0;
  std::shared_ptr<const Bucket> bucket;
  /// Its batch is the first after a start or a jump, so the caller waits for all that is done for it.
  bool is_awaited = false;

  Draw draw;  ///< `ordered`, or its substitute.
  int substitutes = 0;
  SamplePlan plan;
  std::any mapped;
  std::vector<DataError> errors;
  bool failed = false;
  /// An exception that no error policy covers.
  std::exception_ptr fatal;
};

struct TimedCopy {
  Event start;
  Event end;
  std::size_t bytes = 0;
};

/// A batch on its way to a GPU.
struct SentBatch {
  Batch batch;
  /// Why it could not be assembled, if so.
  std::exception_ptr failure;
  Event arrived;
  std::vector<TimedCopy> copies;
};

struct PendingBatch {
  std::int64_t step = 0;  ///< Counts on through the epochs.
  std::int64_t epoch = 0;
  Progress progress_after;
  std::uint64_t signature = 0;
  Step ordered;

  std::vector<std::shared_ptr<PendingSample>> samples;
  /// For each field, the array that its samples are written into. The first of them settles the shape.
  std::vector<Array> stacks;
  std::size_t next_unplanned = 0;
  /// When the last of its samples was planned, by steady_seconds().
  double planned_at = 0;
  /// Planned and not started: a heap, with the most expensive on top.
  std::vector<std::shared_ptr<PendingSample>> ready;
  std::size_t unfinished = 0;
  /// An estimate from the samples that are planned.
  std::size_t bytes = 0;
  /// The caller's, once the batch is finished.
  std::optional<SentBatch> sent;
};

/// Leaves out the failed samples. Throws std::invalid_argument if the others cannot be collated. The fields
/// that have a GPU go to `destination`.
Batch assemble(PendingBatch& pending, const SampleMaker& maker, Destination* destination = nullptr);

}  // namespace stoker
