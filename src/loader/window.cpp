#include "loader/window.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/meter.h"
#include "device/memory.h"
#include "loader/collate.h"

namespace stoker {
namespace {

using State = PendingSample::Stage;

constexpr std::size_t kMaxAddedDepth = 32;
// Without `in_order`, how many steps after its own a sample may be delivered.
constexpr std::int64_t kMaxStepsLate = 32;
// How many samples the mean and the peak of the costs remember.
constexpr double kCostMemory = 512;
constexpr double kMinSamplesFetchedAhead = 16;
constexpr double kMaxSamplesFetchedAhead = 8192;
constexpr double kMaxBatchesFetchedAhead = 1024;
// Planning holds this much for a while, whatever it keeps.
constexpr double kMinFetchBytes = 64 << 10;

bool cheaper(const SharedSample& a, const SharedSample& b) { return a->plan.cost < b->plan.cost; }

bool share_packets(const PendingSample& a, const PendingSample& b) {
  const auto any_part = [](const PendingSample& sample, auto holds) {
    return std::any_of(sample.plan.parts.begin(), sample.plan.parts.end(),
                       [&](const auto& parts) { return std::any_of(parts.begin(), parts.end(), holds); });
  };
  return any_part(a, [&](const Part& own) {
    return own.last_packet >= 0 &&
           any_part(b, [&](const Part& other) { return own.shares_packets_with(other); });
  });
}

}  // namespace

Window::Window(int threads, std::uint64_t memory_bytes, bool in_order, const SampleMaker& maker)
    : threads_(threads),
      memory_bytes_(memory_bytes),
      in_order_(in_order),
      maker_(maker),
      stack_pool_(BufferPool::create(2 * maker.media_count())),
      part_pool_(BufferPool::create(threads * maker.media_count())),
      fetching_(maker.looks_remote()) {}

double Window::batch_time() const { return mean_cost_ * mean_batch_size_ / threads_; }

std::size_t Window::depth() const {
  // Enough to keep every thread busy while the front batch waits to be taken.
  const auto busy = static_cast<std::size_t>(std::ceil(2 * threads_ / mean_batch_size_)) + 1;
  // Expensive samples come in clusters, so cover the time of several.
  const auto uneven = static_cast<std::size_t>(4 * std::max(peak_cost_ - mean_cost_, 0.0) / batch_time());
  return busy + std::min(uneven, kMaxAddedDepth * busy) + added_depth_;
}

std::size_t Window::fetch_depth() const {
  if (!fetching_) return 0;
  const double samples = std::clamp(2 * peak_fetch_time_ * threads_ / mean_cost_, kMinSamplesFetchedAhead,
                                    kMaxSamplesFetchedAhead);
  return static_cast<std::size_t>(std::min(std::ceil(samples / mean_batch_size_), kMaxBatchesFetchedAhead));
}

double Window::likely_fetch_bytes() const { return std::max(mean_fetch_bytes_, kMinFetchBytes); }

std::uint64_t Window::fetch_budget() const {
  if (!fetching_) return 0;
  const double samples = static_cast<double>(depth() + fetch_depth()) * mean_batch_size_;
  // Samples differ, and the budget should seldom be what holds them back.
  return static_cast<std::uint64_t>(
      std::min(2 * samples * likely_fetch_bytes(), static_cast<double>(memory_bytes_) / 2));
}

bool Window::wants_batch(std::size_t leaving) const {
  if (batches_.size() <= leaving) return true;
  const std::size_t staying = batches_.size() - leaving;
  const std::size_t decoding = staying - std::min(staying, fetch_depth());
  // One more than fits is planned, so that its size is known by the time there is room.
  const bool room = batch_bytes_ == 0 || decoding <= (memory_bytes_ - fetch_budget()) / batch_bytes_;
  return room && decoding < depth();
}

void Window::push(std::shared_ptr<PendingBatch> batch, const std::vector<MovedDraw>& moved) {
  batch->step = next_step_++;
  batch->stacks.resize(maker_.fields().size());
  std::vector<Draw> draws = batch->ordered.draws;
  for (const MovedDraw& move : moved) draws[move.slot] = move.draw;
  for (const Draw& draw : draws) {
    batch->samples.push_back(
        std::make_shared<PendingSample>(PendingSample{.batch = batch.get(),
                                                      .slot = batch->samples.size(),
                                                      .ordered = draw,
                                                      .ordered_step = batch->step,
                                                      .ordered_at = std::chrono::steady_clock::now(),
                                                      .epoch = batch->epoch,
                                                      .bucket = batch->ordered.bucket,
                                                      .is_awaited = batches_.empty(),
                                                      .draw = draw}));
  }
  // Samples of columns alone need no work.
  batch->unfinished = maker_.has_work() ? draws.size() : 0;
  batch->next_unplanned = draws.size() - batch->unfinished;
  const auto size = static_cast<double>(draws.size());
  mean_batch_size_ = mean_batch_size_ == 0 ? size : 0.9 * mean_batch_size_ + 0.1 * size;
  batches_.push_back(std::move(batch));
}

std::shared_ptr<PendingBatch> Window::pop(bool waited) {
  std::shared_ptr<PendingBatch> batch = std::move(batches_.front());
  batches_.pop_front();
  if (waited && std::exchange(idled_, false)) added_depth_ = std::min(added_depth_ + 1, kMaxAddedDepth);
  return batch;
}

void Window::clear() {
  for (const auto& batch : batches_) {
    for (const SharedSample& sample : batch->samples) sample->batch = nullptr;
  }
  batches_.clear();
  fetches_under_way_ = 0;
  fetched_bytes_ = 0;
}

Task Window::take_task() {
  PendingBatch* best = nullptr;
  bool planning = false;
  double earliest = 0;
  const auto consider = [&](PendingBatch& batch, bool plan, double latest_start) {
    if (best == nullptr || latest_start < earliest)
      std::tie(best, planning, earliest) = std::tuple{&batch, plan, latest_start};
  };
  if (batches_.empty()) return {};
  std::uint64_t bytes = std::max(fetch_budget(), fetched_bytes_);
  double due = 0;
  const std::size_t count = fetching_ ? std::min(depth(), batches_.size()) : batches_.size();
  for (std::size_t place = 0; place < count; ++place) {
    PendingBatch& batch = *batches_[place];
    // Until it is planned, a sample may be the most expensive of all.
    if (!fetching_ && batch.next_unplanned < batch.samples.size()) consider(batch, true, due - peak_cost_);
    bytes += batch.bytes > 0 || batch.unfinished == 0 ? batch.bytes : batch_bytes_;
    const bool admitted = bytes <= memory_bytes_ || place == 0;
    if (admitted && !batch.ready.empty()) consider(batch, false, due - batch.ready.front()->plan.cost);
    due += batch_time();
  }
  if (best == nullptr) return {};
  if (!planning) return take_decode(*best);
  const SharedSample& sample = best->samples[best->next_unplanned++];
  sample->stage = State::kPlanning;
  return {true, {sample}};
}

PendingBatch* Window::batch_to_fetch() const {
  if (!fetching_) return nullptr;
  const auto next = std::find_if(batches_.begin(), batches_.end(), [](const auto& batch) {
    return batch->next_unplanned < batch->samples.size();
  });
  if (next == batches_.end()) return nullptr;
  // Until a sample has been planned, nothing tells how large they are.
  const double coming = static_cast<double>(fetches_under_way_ + 1) * likely_fetch_bytes();
  const bool fits = costs_seen_ > 0 && fetched_bytes_ + static_cast<std::uint64_t>(coming) <= fetch_budget();
  return fits || next == batches_.begin() ? next->get() : nullptr;
}

Task Window::take_fetch() {
  PendingBatch* batch = batch_to_fetch();
  if (batch == nullptr) return {};
  const SharedSample& sample = batch->samples[batch->next_unplanned++];
  sample->stage = State::kPlanning;
  sample->with_fetcher = true;
  ++fetches_under_way_;
  return {true, {sample}};
}

void Window::count_fetch(PendingSample& sample, std::uint64_t bytes) {
  if (std::exchange(sample.with_fetcher, false)) --fetches_under_way_;
  fetched_bytes_ += bytes - std::exchange(sample.fetched_bytes, bytes);
}

Task Window::take_decode(PendingBatch& batch) {
  std::vector<SharedSample>& ready = batch.ready;
  std::pop_heap(ready.begin(), ready.end(), cheaper);
  Task task{false, {std::move(ready.back())}};
  ready.pop_back();
  for (std::size_t i = 0; i < task.samples.size(); ++i) {
    const PendingSample& member = *task.samples[i];
    std::erase_if(ready, [&](const SharedSample& other) {
      const bool joins = share_packets(member, *other);
      if (joins) task.samples.push_back(other);
      return joins;
    });
  }
  if (task.samples.size() > 1) std::make_heap(ready.begin(), ready.end(), cheaper);
  for (const SharedSample& sample : task.samples) sample->stage = State::kDecoding;
  return task;
}

void Window::planned(const SharedSample& sample, std::chrono::duration<double, std::micro> time) {
  std::uint64_t fetched = 0;
  for (const auto& file : sample->plan.fetched) fetched += file->held_bytes();
  count_fetch(*sample, fetched);
  fetching_ = fetching_ || !sample->plan.fetched.empty();
  if (fetching_) {
    mean_fetch_bytes_ += (static_cast<double>(fetched) - mean_fetch_bytes_) /
                         std::min(static_cast<double>(++fetches_seen_), kCostMemory);
    peak_fetch_time_ = std::max(time.count(), peak_fetch_time_ * (1 - 1 / (4 * kCostMemory)));
  }
  const double cost = std::max(sample->plan.cost, 1.0);
  mean_cost_ += (cost + sample->plan.later_cost - mean_cost_) /
                std::min(static_cast<double>(++costs_seen_), kCostMemory);
  peak_cost_ = std::max(cost, peak_cost_ * (1 - 1 / (4 * kCostMemory)));
  PendingBatch& batch = *sample->batch;
  batch_bytes_ = batch.bytes = std::max(batch.bytes, sample->plan.bytes * batch.samples.size());
  batch.planned_at = steady_seconds();
  sample->stage = State::kPlanned;
  batch.ready.push_back(sample);
  std::push_heap(batch.ready.begin(), batch.ready.end(), cheaper);
}

std::shared_ptr<std::byte> Window::memory_for(const Array& array, std::size_t field, BufferPool& pool) const {
  const Gpu* gpu = maker_.fields()[field].gpu;
  if (gpu == nullptr) return pool.take(array.size_bytes());
  return array.gpu ? gpu->memory().allocate(array.dtype, array.shape).data
                   : gpu->memory().pinned(array.size_bytes());
}

std::shared_ptr<std::byte> Window::slot_memory(PendingSample& sample, std::size_t field) {
  if (!maker_.fields()[field].has_slots()) return nullptr;
  const Array& values = sample.plan.parts[field][0].values;
  Array& stack = sample.batch->stacks[field];
  if (!stack.data) {
    stack = {values.dtype, values.shape, nullptr, values.gpu};
    stack.shape.insert(stack.shape.begin(), std::ssize(sample.batch->samples));
    stack.data = memory_for(stack, field, *stack_pool_);
  }
  if (!is_stack_of(stack, values)) return nullptr;
  return {stack.data, stack.data.get() + sample.slot * values.size_bytes()};
}

void Window::give_memory(PendingSample& sample) {
  for (std::size_t field = 0; field < sample.plan.parts.size(); ++field) {
    for (Part& part : sample.plan.parts[field]) {
      part.values.data = nullptr;
      if (!part.shape_is_known) continue;
      if (in_order_) part.values.data = slot_memory(sample, field);
      if (!part.values.data) part.values.data = memory_for(part.values, field, *part_pool_);
    }
  }
}

Window::Moves Window::moves_of(PendingSample& sample) {
  sample.stage = State::kCopying;
  Moves moves;
  for (std::size_t field = 0; field < sample.plan.parts.size(); ++field) {
    // What is on a GPU is put together there, when the batch is sent.
    if (!maker_.fields()[field].has_slots() || sample.plan.parts[field][0].values.gpu) continue;
    std::shared_ptr<std::byte> slot = slot_memory(sample, field);
    if (!slot || slot == sample.plan.parts[field][0].values.data) continue;
    moves.emplace_back(sample.plan.parts[field].data(), std::move(slot));
  }
  return moves;
}

void Window::place(const SharedSample& sample) {
  PendingBatch& own = *sample->batch;
  const auto can_wait = [&](const SharedSample& other) {
    return (other->stage == State::kPlanning || other->stage == State::kDecoding) &&
           own.step - other->ordered_step <= kMaxStepsLate;
  };
  for (const auto& earlier : batches_) {
    if (earlier->step == own.step) break;
    if (earlier->ordered.bucket != own.ordered.bucket || earlier->epoch != own.epoch) continue;
    const auto late = std::find_if(earlier->samples.begin(), earlier->samples.end(), can_wait);
    if (late == earlier->samples.end()) continue;
    const std::size_t own_slot = sample->slot;
    std::swap((*late)->batch, sample->batch);
    std::swap((*late)->slot, sample->slot);
    std::swap(*late, own.samples[own_slot]);
    break;
  }
}

bool Window::finished(PendingSample& sample) {
  sample.stage = State::kDone;
  count_fetch(sample, 0);
  return --sample.batch->unfinished == 0 && sample.batch == batches_.front().get();
}

std::vector<std::shared_ptr<PendingBatch>> Window::finished_batches(std::size_t count) const {
  std::vector<std::shared_ptr<PendingBatch>> finished;
  for (std::size_t place = 0; place < std::min(count, batches_.size()); ++place) {
    const std::shared_ptr<PendingBatch>& batch = batches_[place];
    if (batch->unfinished > 0) continue;
    if (std::ranges::any_of(batch->samples, [](const SharedSample& sample) { return bool{sample->fatal}; }))
      break;
    finished.push_back(batch);
  }
  return finished;
}

std::vector<MovedDraw> Window::moved_draws(std::int64_t epoch) const {
  std::vector<MovedDraw> moved;
  for (const auto& batch : batches_) {
    if (batch->epoch != epoch) break;
    for (const SharedSample& sample : batch->samples) {
      if (sample->ordered == batch->ordered.draws[sample->slot]) continue;
      moved.push_back({batch->step - front().step, static_cast<std::int64_t>(sample->slot), sample->ordered});
    }
  }
  return moved;
}

}  // namespace stoker
