#include "loader/scheduler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/gate.h"
#include "base/threads.h"
#include "media/frame_reader.h"
#include "sample/long_pass.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxSubstitutes = 10;
constexpr int kFetchersPerThread = 64;
constexpr int kMaxFetchers = 256;
// Work is interrupted between packets, so this is ample for a thread that is not stuck.
constexpr std::chrono::milliseconds kCloseGrace{500};

struct Cancelled {};

thread_local const Scheduler* employer = nullptr;

// Comes before the hand-in, so that whoever has a batch finds its work in the statistics.
void publish_sample() {
  count(Count::kSamples);
  Meter::of_this_thread()->publish();
}

}  // namespace

Scheduler::Scheduler(std::shared_ptr<const SampleMaker> maker, const LoaderOptions& options,
                     Placement placement, std::shared_ptr<Recorder> recorder)
    : maker_(std::move(maker)),
      placement_(std::move(placement)),
      recorder_(std::move(recorder)),
      on_error_(options.on_error),
      in_order_(options.in_order),
      window_(placement_.threads, options.memory_bytes, options.in_order, *maker_) {}

void Scheduler::wake() {
  const std::lock_guard lock(mutex_);
  if (closed_ || !maker_->has_work()) return;
  std::erase_if(workers_, [](const auto& worker) {
    if (worker->gone) worker->thread.join();
    return worker->gone;
  });
  for (int working = count_workers(false, /*with_replaced=*/false); working < placement_.threads; ++working)
    start_worker(/*fetches=*/false);
  work_available_.notify_all();
  call_fetcher();
}

int Scheduler::count_workers(bool fetches, bool with_replaced) const {
  return static_cast<int>(std::count_if(workers_.begin(), workers_.end(), [&](const auto& worker) {
    return worker->fetches == fetches && (with_replaced || !worker->replaced);
  }));
}

int Scheduler::most_workers(bool fetches) const {
  return fetches ? std::min(kFetchersPerThread * placement_.threads, kMaxFetchers) : placement_.threads;
}

void Scheduler::start_worker(bool fetches) {
  workers_.reserve(workers_.size() + 1);
  auto worker = std::make_unique<Worker>(Worker{.fetches = fetches});
  worker->thread = start_thread(fetches ? "stoker-fetch" : "stoker-loader",
                                [self = shared_from_this(), &own = *worker] { self->work(own); });
  workers_.push_back(std::move(worker));
}

// Each one that takes a sample calls the next.
void Scheduler::call_fetcher() {
  if (closed_ || !window_.has_fetch()) return;
  if (idle_fetchers_ > 0) return fetch_available_.notify_one();
  if (count_workers(true, /*with_replaced=*/false) >= most_workers(true)) return;
  try {
    start_worker(/*fetches=*/true);
    ++idle_fetchers_;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that there are must do.
  }
}

std::vector<MovedDraw> Scheduler::cancel(std::int64_t epoch) {
  const std::lock_guard lock(mutex_);
  std::vector<MovedDraw> moved = window_.moved_draws(epoch);
  window_.clear();
  ++cancellations_;
  return moved;
}

Scheduler::Wait Scheduler::wait_for_front(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto ready = [&] { return closed_ || window_.front().unfinished == 0; };
  const bool waited = !ready();
  wait_interruptibly(front_finished_, lock,
                     [&] { return ready() || (deadline && Clock::now() >= *deadline); });
  if (closed_) return Wait::kClosed;
  return !ready() ? Wait::kTimedOut : waited ? Wait::kWaited : Wait::kReady;
}

std::string Scheduler::give_up_on_stuck_threads() {
  const std::lock_guard lock(mutex_);
  const auto holds_up_front = [&](const Worker& worker) {
    return std::any_of(worker.samples.begin(), worker.samples.end(), [&](const SharedSample& sample) {
      return !window_.empty() && sample->batch == &window_.front();
    });
  };
  // If none has a sample of the front batch, all are stuck on others.
  const bool any =
      std::any_of(workers_.begin(), workers_.end(), [&](const auto& w) { return holds_up_front(*w); });
  std::vector<std::string> causes;
  for (const auto& worker : workers_) {
    const std::optional<std::int64_t> row = worker->row;
    if (!row || (any && !holds_up_front(*worker))) continue;
    const std::chrono::duration<double> time = Clock::now() - worker->since;
    causes.push_back(fmt::format("{} {} (row {}) for {:.1f} s", worker->stage,
                                 worker->location.empty() ? "a sample" : without_secrets(worker->location),
                                 *row, time.count()));
    if (count_workers(worker->fetches, /*with_replaced=*/true) < 4 * most_workers(worker->fetches))
      worker->replaced = true;
  }
  if (causes.empty()) return "no thread has got to it yet";
  causes.resize(std::min<std::size_t>(causes.size(), 4));
  return fmt::format("it has been {}", fmt::join(causes, ", and "));
}

void Scheduler::close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  window_.clear();
  ++cancellations_;
  work_available_.notify_all();
  fetch_available_.notify_all();
  front_finished_.notify_all();
  front_finished_.wait_for(lock, kCloseGrace, [&] {
    return std::all_of(workers_.begin(), workers_.end(),
                       [](const auto& worker) { return worker->gone || worker->replaced; });
  });
  std::vector<std::thread> ending;
  for (const auto& worker : workers_) {
    if (worker->gone) {
      ending.push_back(std::move(worker->thread));
    } else {
      worker->thread.detach();
    }
  }
  lock.unlock();
  for (std::thread& thread : ending) thread.join();
}

// One with no samples means that the thread is to end.
Task Scheduler::wait_for_task(Worker& worker, std::unique_lock<std::mutex>& lock) {
  while (!closed_ && !worker.replaced) {
    Task task = worker.fetches ? window_.take_fetch() : window_.take_task();
    if (!task.samples.empty()) {
      if (worker.fetches) call_fetcher();
      return task;
    }
    if (worker.fetches) {
      ++idle_fetchers_;
      fetch_available_.wait(lock);
      --idle_fetchers_;
    } else {
      window_.note_idle_thread();
      work_available_.wait(lock);
    }
  }
  return {};
}

void Scheduler::mark_finished(PendingSample& sample) {
  if (window_.finished(sample)) front_finished_.notify_all();
  call_fetcher();
}

bool Scheduler::runs_this_thread() const { return employer == this; }

void Scheduler::work(Worker& worker) {
  employer = this;
  bind_this_thread(placement_);
  const std::shared_ptr<Meter> meter = recorder_->lend_meter(worker.fetches);
  const Report report = [&](const std::string& location, const char* stage) {
    if (std::string_view(stage) != kLookingFor) meter->turn_to_file(location);
    const std::lock_guard lock(mutex_);
    worker.location = location;
    worker.stage = stage;
    worker.since = Clock::now();
  };
  std::unique_lock lock(mutex_);
  if (worker.fetches) --idle_fetchers_;  // It has counted as idle since it was started.
  for (;;) {
    Task task = wait_for_task(worker, lock);
    if (task.samples.empty()) break;
    worker.samples = task.samples;
    worker.row = task.samples[0]->ordered.row;
    work_asked_at = task.samples[0]->ordered_at;
    const InterruptScope interrupt([this, seen = cancellations_.load()] {
      if (cancellations_.load(std::memory_order_relaxed) != seen) throw Cancelled{};
    });
    lock.unlock();
    try {
      const Job job = worker.fetches ? Job::kFetch : task.planning ? Job::kPlan : Job::kMake;
      const Meter::Task metered(*meter, job, task.planning ? Activity::kPlan : Activity::kDecode);
      meter->turn_to_row(task.samples[0]->draw.row);
      LongPasses for_later;
      task.planning ? plan(task.samples[0], report) : decode(task.samples, report, for_later);
      if (!for_later.empty()) {  // The samples would keep their batch's memory from being used again.
        with_window([&](Window&) { worker.samples.clear(); });
        task.samples.clear();
      }
      for (std::unique_ptr<LongPass>& pass : for_later) std::exchange(pass, nullptr)->finish(report);
    } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): nobody wants these samples any more.
    } catch (...) {
      const std::lock_guard relock(mutex_);
      for (const SharedSample& sample : task.samples) {
        if (sample->batch == nullptr || sample->stage == PendingSample::Stage::kDone) continue;
        sample->fatal = std::current_exception();
        sample->failed = true;
        mark_finished(*sample);
      }
    }
    if (worker.fetches) free_idle_decoders();
    lock.lock();
    worker.samples.clear();
    worker.row.reset();
  }
  worker.gone = true;
  front_finished_.notify_all();
}

// True if the sample now has a substitute to try.
bool Scheduler::record_failure(PendingSample& sample, const DataError& error) {
  sample.errors.emplace_back(without_secrets(error.path()), error.reason(), sample.draw.row);
  sample.failed = on_error_ != OnError::kReplace || sample.substitutes == kMaxSubstitutes;
  if (!sample.failed)
    sample.draw = maker_->substitute(sample.epoch, sample.ordered, sample.substitutes++, *sample.bucket);
  return !sample.failed;
}

bool Scheduler::plan_or_replace(PendingSample& sample, const Report& report) {
  for (;;) {
    poll_interrupt();
    const ActivityScope planning(Activity::kPlan);
    Meter::of_this_thread()->turn_to_row(sample.draw.row);
    try {
      sample.plan = maker_->plan(sample.epoch, sample.draw, *sample.bucket, report,
                                 /*for_later=*/!sample.is_awaited && sample.substitutes == 0);
      return true;
    } catch (const DataError& error) {
      if (!record_failure(sample, error)) return false;
    }
  }
}

void Scheduler::plan(const SharedSample& sample, const Report& report) {
  const Clock::time_point start = Clock::now();
  if (!plan_or_replace(*sample, report)) return finish(sample);
  publish_sample();
  const std::lock_guard lock(mutex_);
  if (sample->batch == nullptr) return;
  window_.planned(sample, Clock::now() - start);
  work_available_.notify_one();
  call_fetcher();
}

// False if the samples need another try: each alone, or the one with a substitute.
bool Scheduler::try_decode(const std::vector<SharedSample>& samples, const Report& report,
                           LongPasses& for_later) {
  std::vector<SamplePlan*> plans;
  for (const SharedSample& sample : samples) {
    const std::lock_guard lock(mutex_);
    if (sample->batch == nullptr) throw Cancelled{};
    window_.give_memory(*sample);
    plans.push_back(&sample->plan);
  }
  try {
    maker_->decode(plans, report, for_later);
    return true;
  } catch (const DataError& error) {
    return samples.size() == 1 &&
           !(record_failure(*samples[0], error) && plan_or_replace(*samples[0], report));
  }
}

void Scheduler::decode(const std::vector<SharedSample>& samples, const Report& report,
                       LongPasses& for_later) {
  const bool together = samples.size() > 1 && try_decode(samples, report, for_later);
  for (const SharedSample& sample : samples) {
    Meter::of_this_thread()->turn_to_row(sample->draw.row);
    while (!together && !try_decode({sample}, report, for_later)) {
    }
    if (maker_->has_map() && !sample->failed) {
      sample->mapped = maker_->map(sample->epoch, sample->draw, *sample->bucket, sample->plan, report);
    }
    finish(sample);
  }
}

void Scheduler::finish(const SharedSample& sample) {
  sample->plan.fetched.clear();
  publish_sample();
  std::unique_lock lock(mutex_);
  const bool made = sample->batch != nullptr && !sample->failed;
  if (made && !in_order_) window_.place(sample);
  // What `map` returned may hold views of the parts, so those stay where they are.
  if (made && !maker_->has_map()) {
    const Window::Moves moves = window_.moves_of(*sample);
    lock.unlock();
    for (const auto& [part, slot] : moves) {
      const ActivityScope copying(Activity::kTransform);
      std::memcpy(slot.get(), part->values.data.get(), part->values.size_bytes());
      part->values.data = slot;
    }
    lock.lock();
  }
  if (sample->batch != nullptr) mark_finished(*sample);
}

}  // namespace stoker
