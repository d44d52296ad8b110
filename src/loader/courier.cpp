#include "loader/courier.h"

#include <algorithm>
#include <utility>

#include "base/meter.h"
#include "device/memory.h"
#include "transform/kernel_cuda.h"

namespace stoker {
namespace {

constexpr std::uint64_t kBacklogBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kBacklogBatches = 2;

class Sender final : public Destination {
 public:
  explicit Sender(Stream& stream) : stream_(stream) {}

  Array allocate(DType dtype, Shape shape) override {
    return stream_.gpu().memory().allocate(dtype, std::move(shape));
  }
  void fill_with_zeros(std::byte* to, std::size_t size) override { stream_.fill_with_zeros(to, size); }
  void copy_rows(std::byte* to, std::size_t to_stride_bytes, const std::byte* from, std::size_t row_bytes,
                 std::size_t rows) override {
    spread_rows(to, to_stride_bytes, from, row_bytes, rows, stream_);
  }

  Array bring(const Array& array, const OutputFormat* output) override {
    const Array there = array.gpu ? array : upload(array);
    const bool is_levels = output != nullptr && output->dtype != array.dtype;
    Array brought = is_levels ? widen(there, *output, stream_) : there;
    bytes_ += brought.size_bytes();
    return brought;
  }

  std::uint64_t bytes() const { return bytes_; }
  std::vector<TimedCopy> take_copies() { return std::move(copies_); }

 private:
  // Small ones would measure nothing but the latency.
  static constexpr std::size_t kMinTimedBytes = 64 << 10;

  Array upload(const Array& array) {
    if (array.size_bytes() < kMinTimedBytes || !stream_.gpu().memory().owns(array.data.get()))
      return stream_.upload(array);
    Array there = allocate(array.dtype, array.shape);
    stream_.use(there.data.get());
    const Event start = stream_.mark(/*timed=*/true);
    stream_.upload(there.data.get(), array.data.get(), array.size_bytes());
    copies_.push_back({start, stream_.mark(/*timed=*/true), array.size_bytes()});
    return there;
  }

  Stream& stream_;
  std::uint64_t bytes_ = 0;
  std::vector<TimedCopy> copies_;
};

}  // namespace

Courier::Courier(Gpu& gpu, std::uint64_t memory_bytes)
    : stream_(gpu), allowed_backlog_bytes_(std::min(memory_bytes, kBacklogBytes)) {}

void Courier::send(PendingBatch& batch, const SampleMaker& maker) {
  if (batch.sent) return;
  const ActivityScope sending(Activity::kTransfer);
  Sender sender(stream_);
  SentBatch sent;
  try {
    sent.batch = assemble(batch, maker, &sender);
  } catch (const DeviceError&) {
    throw;
  } catch (const std::exception&) {
    sent.failure = std::current_exception();
  }
  sent.arrived = stream_.mark();
  sent.copies = sender.take_copies();
  batch_bytes_ = sender.bytes();
  batch.sent = std::move(sent);
}

Batch Courier::receive(PendingBatch& batch, Recorder::Call& call) {
  SentBatch& sent = *batch.sent;
  if (sent.failure) std::rethrow_exception(sent.failure);
  for (const TimedCopy& copy : sent.copies) {
    call.copy_seconds += copy.end.seconds_since(copy.start);
    call.copy_bytes += static_cast<double>(copy.bytes);
  }
  return std::move(sent.batch);
}

bool Courier::model_is_far_behind() const {
  GpuMemory& memory = stream_.gpu().memory();
  memory.collect();
  return memory.usage().model_backlog_bytes >
         std::max(allowed_backlog_bytes_, kBacklogBatches * batch_bytes_);
}

}  // namespace stoker
