// Takes batches to a GPU.
//
// Note: sending. Workers write a batch into pinned memory, pictures as 8-bit levels. Each next() queues the
// copy of its own batch and of the two after it, if they are finished, with the kernel that turns levels into
// floats. Those run while the model does, and next() returns once its own are done. That needs no thread: a
// loader that keeps up has the later batches ready, and one that does not gains nothing by copying them
// sooner.
#pragma once

#include <memory>
#include <optional>

#include "device/gpu.h"
#include "loader/pending_batch.h"
#include "loader/recorder.h"

namespace stoker {

/// For one thread at a time.
class Courier {
 public:
  /// Batches on the device before the caller has them.
  static constexpr std::size_t kBatchesAhead = 2;

  Courier(Gpu& gpu, std::uint64_t memory_bytes);

  /// Assembles a finished batch and queues its copies, unless that has been done. Throws only DeviceError,
  /// and may then be called again; any other failure is kept for receive().
  void send(PendingBatch& batch, const SampleMaker& maker);
  /// For a batch that has arrived.
  static Batch receive(PendingBatch& batch, Recorder::Call& call);

  /// Whether the model's streams are still at work on so many dropped batches that no more should be sent.
  /// The host may otherwise run ahead of the GPU until its memory is full.
  bool model_is_far_behind() const;

 private:
  Stream stream_;
  const std::uint64_t allowed_backlog_bytes_;
  std::uint64_t batch_bytes_ = 0;
};

}  // namespace stoker
