#include "loader/recorder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "device/memory.h"
#include "media/nvdec.h"
#include "stoker/errors.h"
#include "stoker/storage.h"

namespace stoker {
namespace {

constexpr double kStartupBatches = 2;
constexpr std::size_t kRecentSteps = 15;
// A pause is this many times a usual step. Between epochs, where one is to be expected, less will do.
constexpr double kPauseFactor = 10;
constexpr double kMinPauseSeconds = 0.5;
constexpr double kEpochPauseFactor = 3;
constexpr double kMinEpochPauseSeconds = 0.05;
// Absences recur if they lie this few batches apart, and neither is this many times the other.
constexpr double kRecurrenceBatches = 64;
constexpr double kAlikeFactor = 2;
constexpr double kStallSeconds = 1;
constexpr double kSnapshotSeconds = 0.1;
// Snapshots lie at most this share of their age apart.
constexpr double kSnapshotSpacing = 0.2;
constexpr double kMinCoreSeconds = 0.2;
constexpr double kMaxCoreSeconds = 5;

template <typename Range, typename Measure>
double median(const Range& range, Measure measure) {
  std::vector<double> values;
  values.reserve(range.size());
  for (const auto& item : range) values.push_back(measure(item));
  std::ranges::sort(values);
  return values.empty() ? 0 : values[(values.size() - 1) / 2];
}

std::size_t bucket_of(double seconds) {
  const double place = std::ceil(4 * std::log2(seconds / Latencies::upper_bound(0)));
  return place > 0 ? static_cast<std::size_t>(std::min<double>(place, Latencies::kBuckets - 1)) : 0;
}

std::vector<SlowFile> slowest_of(std::vector<Visit> visits) {
  std::vector<Visit> slowest;
  for (Visit& visit : visits) {
    visit.location = without_secrets(visit.location);
    rank_visit(slowest, visit);
  }
  std::vector<SlowFile> files;
  files.reserve(slowest.size());
  for (Visit& visit : slowest)
    files.push_back(
        {std::move(visit.location), visit.row, visit.seconds, static_cast<Stage>(visit.activity)});
  return files;
}

void add_gpu_facts(const Gpu& gpu, GpuStats& stats) {
  stats.number = gpu.number();
  stats.name = gpu.name();
  if (gpu.inherited()) return;
  const GpuMemory::Usage usage = gpu.memory().usage();
  stats.memory_bytes = static_cast<std::int64_t>(usage.device_bytes);
  stats.peak_memory_bytes = static_cast<std::int64_t>(usage.peak_device_bytes);
  stats.pinned_bytes = static_cast<std::int64_t>(usage.pinned_bytes);
}

}  // namespace

std::shared_ptr<Monitor> Monitor::create() { return std::make_shared<Recorder>(); }

std::unique_lock<std::mutex> Recorder::locked() const {
  if (started_.load(std::memory_order_acquire) && witness_.forked())
    throw Error("this loader was running when the process forked, and its counters stayed in the parent");
  return std::unique_lock(mutex_);
}

void Recorder::introduce(std::shared_ptr<const LoaderFacts> facts) {
  const auto lock = locked();
  if (!started_) facts_ = std::move(facts);
}

void Recorder::note_new_loop() {
  const auto lock = locked();
  new_loop_ = true;
}

std::shared_ptr<Meter> Recorder::lend_meter(bool fetches) {
  return lend(fetches ? Kind::kFetcher : Kind::kWorker);
}

std::shared_ptr<Meter> Recorder::lend(Kind kind) {
  const std::lock_guard lock(mutex_);
  const auto is_free = [&](const Seat& seat) { return seat.kind == kind && !seat.taken; };
  const auto number = static_cast<int>(std::ranges::find_if(seats_, is_free) - seats_.begin());
  if (number == std::ssize(seats_)) seats_.push_back({std::make_unique<Meter>(trace_, number), kind});
  seats_[number].taken = true;
  return {seats_[number].meter.get(), [this, number](Meter*) {
            const std::lock_guard relock(mutex_);
            seats_[number].taken = false;
          }};
}

// The first caller has seat 0, since no thread starts before it.
Recorder::Call::Call(Recorder& recorder, std::shared_ptr<const LoaderFacts> facts, bool afresh)
    : recorder_(recorder), meter_(recorder.lend(Kind::kCaller)) {
  {
    const auto lock = recorder.locked();
    if (!recorder.started_) recorder.witness_ = {};
    recorder.started_.store(true, std::memory_order_release);
    recorder.facts_ = std::move(facts);
    if (recorder.awaits_handover_) recorder.finish_step(recorder.returned_at_);
    recorder.starting_ = recorder.starting_ || afresh;
    recorder.begin_call(steady_seconds());
  }
  task_.emplace(*meter_, Job::kDeliver, Activity::kPlan);
}

Recorder::Call::~Call() {
  task_.reset();
  const std::lock_guard lock(recorder_.mutex_);
  recorder_.end_call(*this, steady_seconds());
}

bool Recorder::recurs(double away) const {
  return pace_[Pace::kBatches] - long_absence_.after_batches <= kRecurrenceBatches &&
         std::max(away, long_absence_.seconds) < kAlikeFactor * std::min(away, long_absence_.seconds);
}

bool Recorder::is_pause(double away) const {
  if (away < (epoch_ended_ ? kMinEpochPauseSeconds : kMinPauseSeconds) || recent_steps_.empty()) return false;
  // Pauses do not follow each other: the model has become slower.
  if (!epoch_ended_ && away < kAlikeFactor * recent_steps_.back().away) return false;
  const double usual = median(recent_steps_, [](Step step) { return step.away + step.wait; });
  return away > usual * (epoch_ended_ ? kEpochPauseFactor : kPauseFactor);
}

void Recorder::begin_call(double now) {
  asked_at_ = now;
  const bool within_loop = !std::exchange(new_loop_, false) && !epoch_ended_ && !starting_;
  if (returned_at_ == 0) return;
  const double away = now - returned_at_;
  const bool paused = is_pause(away) && !(within_loop && recurs(away));
  if (within_loop && away > kMinPauseSeconds / kAlikeFactor) long_absence_ = {away, pace_[Pace::kBatches]};
  // After an epoch's end, the step has had its absence already.
  const double usual =
      paused && !epoch_ended_ ? median(recent_steps_, [](Step step) { return step.away; }) : 0;
  pace_[starting_ ? Pace::kStartupSeconds : Pace::kModelSeconds] += paused ? usual : away;
  if (paused) pace_[Pace::kPausedSeconds] += away - usual;
  cores_spoilt_ = cores_spoilt_ || paused;
  if (!epoch_ended_) step_.away += away;
  if (trace_.is_on()) {
    std::vector<Stretch> absence{{paused ? "pause" : "model", returned_at_, now}};
    trace_.add(absence);
  }
}

void Recorder::count_wait(double seconds) {
  pace_[starting_ ? Pace::kStartupSeconds : Pace::kWaitSeconds] += seconds;
  step_.wait += seconds;
}

void Recorder::end_call(const Call& call, double now) {
  if (asked_at_ > 0) count_wait(now - std::exchange(asked_at_, 0));
  returned_at_ = now;
  epoch_ended_ = call.ends_epoch;
  epoch_ = call.epoch;
  pace_[Pace::kErrors] += static_cast<double>(call.errors);
  pace_[Pace::kCopySeconds] += call.copy_seconds;
  pace_[Pace::kCopyBytes] += call.copy_bytes;
  if (const auto nvdec = facts_->nvdec.lock()) nvdec_fallback_ = nvdec->latest_fallback();
  if (!starting_ && call.blocked_at > 0) {
    const double blocked = (call.unblocked_at > 0 ? call.unblocked_at : now) - call.blocked_at;
    pace_[Pace::kBlockedSeconds] += blocked;
    pace_[Pace::kUnplannedSeconds] += std::clamp(call.planned_at - call.blocked_at, 0.0, blocked);
  }
  if (!call.samples) return;
  pace_[Pace::kBatches] += 1;
  pace_[Pace::kSamples] += static_cast<double>(*call.samples);
  if (!starting_) pace_[Pace::kTimedSamples] += static_cast<double>(*call.samples);
  awaits_handover_ = hands_over_;
  if (!hands_over_) finish_step(now);
}

void Recorder::note_handover() {
  const auto lock = locked();
  hands_over_ = true;
  if (!awaits_handover_) return;
  const double now = steady_seconds();
  const double start = std::exchange(returned_at_, now);
  count_wait(now - start);
  if (!starting_) pace_[Pace::kHandoverSeconds] += now - start;
  if (trace_.is_on()) {
    std::vector<Stretch> handover{{name_of(Activity::kPython), start, now}};
    trace_.add(handover);
  }
  finish_step(now);
}

void Recorder::finish_step(double now) {
  awaits_handover_ = false;
  const Step step = std::exchange(step_, {});
  if (!starting_) latencies_.counts[bucket_of(step.wait)] += 1;
  if (pace_[Pace::kBatches] > 1) recent_steps_.push_back(step);
  if (recent_steps_.size() > kRecentSteps) recent_steps_.pop_front();
  cores_spoilt_ = cores_spoilt_ || starting_;
  starting_ = pace_[Pace::kBatches] < kStartupBatches;
  if (!starting_ && facts_->gpu != nullptr) watch_gpu(now, cores_spoilt_);
  if (!starting_ && (now >= cores_due_ || cores_spoilt_)) watch_cores(now);
  if (snapshots_.empty() || now - snapshots_.back().at >= kSnapshotSeconds) take_snapshot(now);
}

void Recorder::watch_cores(double now) {
  if (!cores_) cores_.emplace();
  const double start = steady_seconds();
  const std::optional<CoreWatch::Span> span = cores_->look();
  if (!std::exchange(cores_spoilt_, false) && span) {
    pace_[Pace::kFreeCoreSeconds] += span->free_cores * span->seconds;
    pace_[Pace::kWatchedSeconds] += span->seconds;
  }
  // A look costs more on a large machine, and is kept to a thousandth of the time.
  cores_due_ = now + std::clamp(1000 * (steady_seconds() - start), kMinCoreSeconds, kMaxCoreSeconds);
}

void Recorder::watch_gpu(double now, bool spoilt) {
  if (!gpu_watch_) {
    gpu_watch_ = {new UtilizationWatch(facts_->gpu->pci_address()),
                  [witness = witness_](UtilizationWatch* gone) {
                    if (!witness.forked()) delete gone;
                  }};
  }
  const std::optional<double> busy = gpu_watch_->look();
  if (!busy && !spoilt) return;
  const double seconds = now - std::exchange(gpu_looked_at_, now);
  if (spoilt) return;
  pace_[Pace::kGpuBusySeconds] += *busy * seconds;
  pace_[Pace::kGpuWatchedSeconds] += seconds;
}

void Recorder::take_snapshot(double now) {
  for (std::size_t i = 1; i + 1 < snapshots_.size(); ++i) {
    if (snapshots_[i + 1].at - snapshots_[i - 1].at < kSnapshotSpacing * (now - snapshots_[i + 1].at))
      snapshots_.erase(snapshots_.begin() + static_cast<std::ptrdiff_t>(i));
  }
  snapshots_.push_back({now, totals(nullptr)});
}

Totals Recorder::totals(std::vector<Visit>* slowest) const {
  Totals totals{.pace = pace_, .latencies = latencies_};
  for (const Seat& seat : seats_) seat.meter->add_published(totals.work, slowest);
  return totals;
}

// The caller's own work counts only if it is not waiting for the others.
std::optional<Activity> Recorder::longest_running() const {
  const Meter* oldest = nullptr;
  for (const Seat& seat : seats_) {
    const Meter& meter = *seat.meter;
    if (meter.busy_since() == 0 || meter.activity() == Activity::kWait) continue;
    if (seat.kind == Kind::kCaller) return meter.activity();
    if (oldest == nullptr || meter.busy_since() < oldest->busy_since()) oldest = &meter;
  }
  return oldest != nullptr ? std::optional(oldest->activity()) : std::nullopt;
}

Stats Recorder::stats(std::optional<double> last_seconds) const {
  if (last_seconds && !(*last_seconds > 0))
    throw std::invalid_argument(fmt::format("last must be above 0 seconds, not {}", *last_seconds));
  auto lock = locked();
  std::vector<Visit> visits;
  Totals span = totals(&visits);
  const double end = asked_at_ > 0 ? steady_seconds() : returned_at_;
  if (last_seconds && !snapshots_.empty() && end - *last_seconds > snapshots_.front().at) {
    // The earliest within that time; but if one step is longer, that step.
    auto first = std::ranges::lower_bound(snapshots_, end - *last_seconds, {}, &Snapshot::at);
    if (first != snapshots_.begin() && (first == snapshots_.end() || first->at >= end)) --first;
    span.subtract(first->totals);
  }
  const double waiting = asked_at_ > 0 ? end - asked_at_ : 0;
  const bool stalled = waiting > std::max(kStallSeconds, span.pace[Pace::kWaitSeconds]);
  span.pace[starting_ ? Pace::kStartupSeconds : Pace::kWaitSeconds] += waiting;
  if (!starting_) span.pace[Pace::kBlockedSeconds] += waiting;
  const LoaderFacts facts = facts_ ? *facts_ : LoaderFacts{};
  Stats stats = summarise(span, facts.capacity, stalled ? longest_running() : std::nullopt);
  stats.epoch = epoch_;
  if (facts.looks_ahead) stats.look_ahead = summarise_look_ahead(span);
  if (facts.gpu != nullptr) {
    stats.gpu = summarise_gpu(span);
    if (stats.gpu->nvdec_fallback_clips > 0) stats.gpu->nvdec_fallback_reason = nvdec_fallback_;
  }
  lock.unlock();
  if (stats.gpu) add_gpu_facts(*facts.gpu, *stats.gpu);
  stats.data_versions = facts.data_versions;
  stats.slowest_files = slowest_of(std::move(visits));
  return stats;
}

void Recorder::start_trace(std::size_t max_events) {
  if (max_events == 0) throw std::invalid_argument("max_events must be at least 1, not 0");
  const auto lock = locked();
  if (!trace_.start(max_events)) throw std::invalid_argument("this loader is being traced already");
}

Trace Recorder::stop_trace() {
  auto lock = locked();
  const auto [stretches, dropped] = trace_.stop();
  std::vector<std::string> threads;
  std::array<int, 3> seen{};
  for (const Seat& seat : seats_) {
    const int number = ++seen[static_cast<std::size_t>(seat.kind)];
    threads.push_back(seat.kind == Kind::kCaller
                          ? "caller"
                          : fmt::format("{} {}", seat.kind == Kind::kWorker ? "worker" : "fetcher", number));
  }
  lock.unlock();
  Trace trace{.dropped = dropped};
  trace.events.reserve(stretches.size());
  for (const Stretch& stretch : stretches) {
    trace.events.push_back({stretch.name, threads[stretch.thread], stretch.start, stretch.end - stretch.start,
                            stretch.location ? without_secrets(*stretch.location) : "",
                            stretch.row >= 0 ? std::optional(stretch.row) : std::nullopt});
  }
  return trace;
}

}  // namespace stoker
