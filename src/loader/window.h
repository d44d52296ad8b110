// The batches ahead of the caller, and which of their samples to work on next. It starts no threads and takes
// no locks: the scheduler does both.
//
// Note: scheduling. A sample is first planned, which tells its cost, and later decoded. If batches leave at
// the pace that the threads can keep up, the k-th from the front is due k batch-times from now, so its sample
// must start by k * batch time - cost. The most urgent goes first: an expensive sample starts several batches
// early, and within a batch the longest goes first. The window is as deep as the spread of costs requires,
// and deepens whenever the caller had to wait although threads had been idle. The memory budget bounds it.
//
// Note: fetching ahead. Where reads have latency, planning is mostly waiting, and ends with the sample's
// bytes in memory (sample/fetcher.h). It then passes to threads of its own, and the window grows at the back
// by as many batches as are made during the slowest recent fetch, twice over. Those are fetched in order, and
// not yet decoded. Their bytes have a share of the budget, up to half.
#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "base/buffer.h"
#include "loader/pending_batch.h"
#include "loader/resume_state.h"

namespace stoker {

using SharedSample = std::shared_ptr<PendingSample>;

/// One sample to plan, or some to decode together. No samples means that there is nothing to do.
struct Task {
  bool planning = false;
  std::vector<SharedSample> samples;
};

class Window {
 public:
  Window(int threads, std::uint64_t memory_bytes, bool in_order, const SampleMaker& maker);

  bool empty() const { return batches_.empty(); }
  const PendingBatch& front() const { return *batches_.front(); }
  /// Whether there is room for another once `leaving` batches have left.
  bool wants_batch(std::size_t leaving) const;
  /// `moved` are the draws that stand in for some of the step's own.
  void push(std::shared_ptr<PendingBatch> batch, const std::vector<MovedDraw>& moved);
  /// The front batch must be finished. `waited` says that it was not when the caller asked for it.
  std::shared_ptr<PendingBatch> pop(bool waited);
  /// Threads that are still at work find that their samples have no batch.
  void clear();

  Task take_task();
  void note_idle_thread() { idled_ = true; }
  /// Whether there is a sample for a fetching thread to plan.
  bool has_fetch() const { return batch_to_fetch() != nullptr; }
  Task take_fetch();
  /// `time` is how long that took.
  void planned(const SharedSample& sample, std::chrono::duration<double, std::micro> time);
  /// Gives a planned sample the memory to be decoded into.
  void give_memory(PendingSample& sample);
  /// Without `in_order`, settles a decoded sample's batch.
  void place(const SharedSample& sample);
  using Moves = std::vector<std::pair<Part*, std::shared_ptr<std::byte>>>;
  /// The parts of a decoded sample that have a slot in the batch and do not lie there yet, with that slot.
  Moves moves_of(PendingSample& sample);
  /// True if that finished the front batch.
  bool finished(PendingSample& sample);

  /// The draws of this epoch that have changed places.
  std::vector<MovedDraw> moved_draws(std::int64_t epoch) const;
  /// Of the first `count` batches, those that are finished, as far as the first whose store has failed.
  std::vector<std::shared_ptr<PendingBatch>> finished_batches(std::size_t count) const;

 private:
  std::size_t depth() const;
  double batch_time() const;
  std::size_t fetch_depth() const;
  std::uint64_t fetch_budget() const;
  double likely_fetch_bytes() const;
  PendingBatch* batch_to_fetch() const;
  void count_fetch(PendingSample& sample, std::uint64_t bytes);
  std::shared_ptr<std::byte> memory_for(const Array& array, std::size_t field, BufferPool& pool) const;
  std::shared_ptr<std::byte> slot_memory(PendingSample& sample, std::size_t field);
  Task take_decode(PendingBatch& batch);

  const int threads_;
  const std::uint64_t memory_bytes_;
  const bool in_order_;
  const SampleMaker& maker_;
  std::shared_ptr<BufferPool> stack_pool_;
  std::shared_ptr<BufferPool> part_pool_;

  std::deque<std::shared_ptr<PendingBatch>> batches_;
  std::int64_t next_step_ = 0;
  std::int64_t costs_seen_ = 0;
  double mean_cost_ = 1;
  double peak_cost_ = 1;
  double mean_batch_size_ = 0;
  std::size_t batch_bytes_ = 0;  // The latest estimate.
  std::size_t added_depth_ = 0;
  bool idled_ = false;

  bool fetching_;
  std::int64_t fetches_seen_ = 0;
  double mean_fetch_bytes_ = 0;
  double peak_fetch_time_ = 0;
  std::size_t fetches_under_way_ = 0;
  std::uint64_t fetched_bytes_ = 0;  // Held by planned samples.
};

}  // namespace stoker
