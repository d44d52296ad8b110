#include "base/meter.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <optional>
#include <utility>

namespace stoker {
namespace {

// Leaving a core and coming back seldom takes less.
constexpr double kShortSeconds = 50e-6;
// Work that never sleeps leaves a core only for another thread's whole turn.
constexpr double kShortTurnSeconds = 400e-6;
// In a trace, a shorter stretch joins the one before it.
constexpr double kMinTracedSeconds = 20e-6;
constexpr std::size_t kStretchesAtOnce = 1024;

bool never_sleeps(Activity activity) {
  return activity == Activity::kDecode || activity == Activity::kTransform;
}

// How long this thread has stood in run queues. The file is not kept open, since threads may be hundreds.
std::optional<double> run_delay_seconds() {
  const int callers_errno = errno;
  std::array<char, 96> text{};
  const int file = ::open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
  const bool known = file >= 0 && ::read(file, text.data(), text.size() - 1) > 0;
  if (file >= 0) ::close(file);
  char* second = nullptr;
  std::strtoull(text.data(), &second, 10);
  const double seconds = 1e-9 * static_cast<double>(std::strtoull(second, nullptr, 10));
  errno = callers_errno;
  return known ? std::optional(seconds) : std::nullopt;
}

}  // namespace

const char* name_of(Activity activity) {
  constexpr std::array kNames{"plan", "storage", "decode", "transform", "python", "transfer", "gil", "wait"};
  return kNames[static_cast<std::size_t>(activity)];
}

double thread_cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Tally::add(const Tally& other, double factor) {
  cpu.add(other.cpu, factor);
  asleep.add(other.asleep, factor);
  core_wait.add(other.core_wait, factor);
  counts.add(other.counts, factor);
}

void rank_visit(std::vector<Visit>& slowest, const Visit& visit) {
  const auto same = std::ranges::find(slowest, visit.location, &Visit::location);
  if (same == slowest.end()) {
    slowest.push_back(visit);
  } else if (same->seconds < visit.seconds) {
    *same = visit;
  }
  std::ranges::sort(slowest, std::greater(), &Visit::seconds);
  if (slowest.size() > kSlowestVisits) slowest.pop_back();
}

bool TraceBuffer::start(std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  if (is_on()) return false;
  capacity_ = capacity;
  return true;
}

std::pair<std::deque<Stretch>, std::int64_t> TraceBuffer::stop() {
  const std::lock_guard lock(mutex_);
  capacity_ = 0;
  return {std::exchange(kept_, {}), std::exchange(dropped_, 0)};
}

void TraceBuffer::add(std::vector<Stretch>& stretches) {
  const std::lock_guard lock(mutex_);
  if (is_on()) std::ranges::move(stretches, std::back_inserter(kept_));
  for (; kept_.size() > capacity_; ++dropped_) kept_.pop_front();
  stretches.clear();
}

Meter::Task::Task(Meter& meter, Job job, Activity activity)
    : meter_(meter), outer_(std::exchange(current_, &meter)) {
  const double now = steady_seconds();
  meter.job_ = job;
  if (job == Job::kDeliver || now - meter.stretch_start_ > kShortSeconds) {
    meter.cpu_clock_ = thread_cpu_seconds();
    if (std::exchange(meter.slept_, false)) meter.run_delay_ = run_delay_seconds().value_or(0);
  }
  meter.stretch_start_ = now;
  meter.visit_.row = -1;
  meter.tracing_ = meter.trace_.is_on();
  meter.activity_.store(activity, std::memory_order_relaxed);
  meter.busy_since_.store(now, std::memory_order_relaxed);
}

Meter::Task::~Task() {
  meter_.publish();
  meter_.end_visit();
  if (!meter_.stretches_.empty()) meter_.trace_.add(meter_.stretches_);
  meter_.busy_since_.store(0, std::memory_order_relaxed);
  current_ = outer_;
}

void Meter::publish() {
  end_stretch();
  const std::lock_guard lock(mutex_);
  published_[static_cast<std::size_t>(job_)].add(task_);
  task_ = {};
}

Activity Meter::switch_to(Activity activity) {
  const Activity before = this->activity();
  if (activity != before) {
    end_stretch();
    activity_.store(activity, std::memory_order_relaxed);
  }
  return before;
}

void Meter::turn_to_row(std::int64_t row) {
  if (row != visit_.row) turn_to_file({});
  visit_.row = row;
}

void Meter::turn_to_file(const std::string& location) {
  if (location == visit_.location) return;
  if (!visit_.location.empty()) {
    end_stretch();
    end_visit();
  }
  visit_.location = location;
  if (tracing_) traced_location_ = std::make_shared<std::string>(location);
}

void Meter::end_stretch() {
  const Activity doing = activity();
  const double now = steady_seconds();
  const double start = std::exchange(stretch_start_, now);
  const double seconds = now - start;
  double cpu = seconds;
  double core_wait = 0;
  if (seconds < (never_sleeps(doing) ? kShortTurnSeconds : kShortSeconds)) {
    cpu_clock_ += seconds;
  } else {
    const double clock = thread_cpu_seconds();
    cpu = std::clamp(clock - std::exchange(cpu_clock_, clock), 0.0, seconds);
    core_wait = core_wait_within(seconds - cpu, doing);
    task_.core_wait[doing] += core_wait;
    task_.asleep[doing] += seconds - cpu - core_wait;
  }
  task_.cpu[doing] += cpu;
  visit_seconds_[doing == Activity::kGil ? Activity::kPython : doing] += seconds - core_wait;

  if (!tracing_) return;
  const char* name = name_of(doing);
  Stretch* last = stretches_.empty() ? nullptr : &stretches_.back();
  if (last != nullptr &&
      (seconds < kMinTracedSeconds || (last->name == name && last->location == traced_location_))) {
    last->end = now;
    return;
  }
  if (stretches_.size() == kStretchesAtOnce) trace_.add(stretches_);
  stretches_.push_back({name, start, now, number_, visit_.row, traced_location_});
}

double Meter::core_wait_within(double off_core, Activity activity) {
  // This also covers a hypervisor's theft, and kernels that keep no run delay.
  if (never_sleeps(activity)) {
    run_delay_ += off_core;
    return off_core;
  }
  if (off_core < kShortSeconds || job_ == Job::kDeliver) return 0;
  slept_ = true;
  const std::optional<double> delay = run_delay_seconds();
  return delay ? std::clamp(*delay - std::exchange(run_delay_, *delay), 0.0, off_core) : 0;
}

void Meter::end_visit() {
  visit_.seconds = visit_seconds_.total();
  // Only this thread writes the list, so it may look without the lock.
  if (!visit_.location.empty() &&
      (slowest_.size() < kSlowestVisits || visit_.seconds > slowest_.back().seconds)) {
    visit_.activity = visit_seconds_.largest();
    const std::lock_guard lock(mutex_);
    rank_visit(slowest_, visit_);
  }
  visit_seconds_ = {};
  visit_.location.clear();
  traced_location_.reset();
}

void Meter::add_published(Tallies& tallies, std::vector<Visit>* slowest) const {
  const std::lock_guard lock(mutex_);
  for (std::size_t job = 0; job < tallies.size(); ++job) tallies[job].add(published_[job]);
  if (slowest != nullptr) slowest->insert(slowest->end(), slowest_.begin(), slowest_.end());
}

}  // namespace stoker
