#include "stoker/loader.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>

#include "base/fork.h"
#include "base/turns.h"
#include "loader/courier.h"
#include "loader/error_log.h"
#include "loader/scheduler.h"
#include "sample/look_ahead.h"

namespace stoker {
namespace {

constexpr std::int64_t kErrorsAlwaysAllowed = 10;
constexpr int kMaxThreads = 4096;
constexpr std::int64_t kMaxEpoch = std::int64_t{1} << 53;

void check(const Dataset& data, const LoaderOptions& options) {
  const auto require = [](bool holds, std::string_view rule, auto value) {
    if (!holds) throw std::invalid_argument(fmt::format("{}, not {}", rule, value));
  };
  if (data.size() == 0) throw std::invalid_argument("the dataset has no rows");
  const int threads = options.threads.value_or(1);
  const double timeout = options.timeout_seconds.value_or(1);
  require(options.batch_size >= 1 && options.batch_size <= INT32_MAX, "batch_size must be at least 1",
          options.batch_size);
  require(options.world_size >= 1, "world_size must be at least 1", options.world_size);
  require(options.rank >= 0 && options.rank < options.world_size,
          fmt::format("rank must be from 0 to {} with a world_size of {}", options.world_size - 1,
                      options.world_size),
          options.rank);
  require(threads >= 1 && threads <= kMaxThreads, fmt::format("threads must be from 1 to {}", kMaxThreads),
          threads);
  require(options.max_errors >= 0 && options.max_errors <= 1,
          "max_errors must be a share of the rows, from 0 to 1", options.max_errors);
  require(timeout > 0, "timeout must be above 0 seconds", timeout);
}

struct Place {
  std::int64_t epoch = 0;
  Progress progress;
  std::uint64_t signature = 0;
};

}  // namespace

class Loader::Impl {
 public:
  Impl(Dataset data, const NamedFields& fields, LoaderOptions options) : options_(std::move(options)) {
    check(data, options_);
    const Key key(options_.seed);
    const auto maker = std::make_shared<SampleMaker>(std::move(data), fields, options_);
    maker_ = maker;
    ordering_ =
        Ordering::create(std::move(options_.order), maker_->data(), key.with("order"),
                         {options_.batch_size, options_.rank, options_.world_size, options_.drop_last});
    if (maker->look_ahead() != nullptr) maker->learn_order(ordering_->foresight());
    const Placement placement = place_this_rank(options_.threads);
    threads_ = placement.threads;
    recorder_ = std::static_pointer_cast<Recorder>(options_.monitor ? options_.monitor : Monitor::create());
    scheduler_ = std::make_shared<Scheduler>(maker_, options_, placement, recorder_);
    if (options_.gpu) courier_.emplace(*maker_->gpu(), options_.memory_bytes);
    facts_ = std::make_shared<LoaderFacts>(LoaderFacts{scheduler_->capacity(), maker_->data().versions(),
                                                       maker_->gpu(), maker_->nvdec(),
                                                       options_.cache && options_.cache->epochs > 1});
    recorder_->introduce(facts_);
  }

  bool inherited() const { return started_.load(std::memory_order_acquire) && witness_.forked(); }

  Impl& usable() {
    if (inherited()) {
      throw Error(
          "this loader was running when the process forked, and its threads stayed in the parent; make a "
          "new Loader in the child");
    }
    return *this;
  }

  std::optional<Batch> next() {
    const std::lock_guard turn(turns());
    if (closed_) throw Error("the loader is closed");
    if (!started_) witness_ = {};
    started_.store(true, std::memory_order_release);
    Scheduler::Deadline deadline;
    if (const double seconds = options_.timeout_seconds.value_or(1e18); seconds < 1e9) {
      deadline = std::chrono::steady_clock::now() +
                 std::chrono::microseconds(static_cast<std::int64_t>(seconds * 1e6));
    }
    // Before the call is timed, since this is the model's time.
    if (courier_) {
      wait_for_gpu([&] { return !courier_->model_is_far_behind(); }, deadline,
                   "the GPU has not finished the model's work on earlier batches");
    }
    Recorder::Call call(*recorder_, facts_, std::exchange(afresh_, false));
    call.epoch = delivered_.epoch;
    if (LookAhead* ahead = maker_->look_ahead()) ahead->store().stand_at(delivered_.epoch);
    asked_for_epoch_ = false;
    finished_epoch_.reset();
    if (at_epoch_end()) {
      move_to({delivered_.epoch + 1});
      call.ends_epoch = true;
      return std::nullopt;
    }
    const Scheduler::Wait wait = wait_for_front(deadline, call);
    if (wait == Scheduler::Wait::kClosed) throw Error("the loader is closed");
    if (wait == Scheduler::Wait::kTimedOut) time_out(scheduler_->give_up_on_stuck_threads());
    // Before the position moves, since an interrupt may end this call wherever the order's functions run.
    fill_window(/*beyond=*/1);
    if (courier_) send_to_gpu(deadline);
    const std::shared_ptr<PendingBatch> batch = take_front(wait == Scheduler::Wait::kWaited);
    scheduler_->wake();
    call.planned_at = batch->planned_at;
    for (const SharedSample& sample : batch->samples) call.errors += std::ssize(sample->errors);
    apply_error_policy(*batch);
    const ActivityScope collating(Activity::kTransform);
    Batch whole = courier_ ? Courier::receive(*batch, call) : assemble(*batch, *maker_);
    call.samples = whole.size();
    return whole;
  }

  void skip_finished_epoch() {
    const std::lock_guard turn(turns());
    recorder_->note_new_loop();
    if (!closed_ && !asked_for_epoch_ && !delivered_.progress.empty() && is_end(delivered_))
      move_to({delivered_.epoch + 1});
  }

  std::int64_t epoch() {
    const std::lock_guard lock(mutex_);
    return delivered_.epoch;
  }

  void set_epoch(std::int64_t epoch) {
    if (epoch < 0 || epoch > kMaxEpoch)
      throw std::invalid_argument(fmt::format("an epoch cannot be {}", epoch));
    const std::lock_guard turn(turns());
    if (finished_epoch_ && finished_epoch_->epoch == epoch) {
      restart_at(*finished_epoch_, {});
    } else if (epoch == delivered_.epoch + 1 && is_end(delivered_)) {
      move_to({epoch});  // What was made ahead still holds.
    } else if (epoch != delivered_.epoch) {
      restart_at({epoch}, {});
    }
    finished_epoch_.reset();
    asked_for_epoch_ = true;
  }

  void rewind() {
    const std::lock_guard turn(turns());
    if (!delivered_.progress.empty()) restart_at({delivered_.epoch}, {});
  }

  std::int64_t steps() {
    const std::lock_guard turn(turns());
    return order_of(delivered_.epoch).step_count();
  }

  // Takes no turn, so that a signal handler can save the state while next() waits.
  std::string state() {
    ResumeState state = identity();
    const std::lock_guard lock(mutex_);
    state.epoch = delivered_.epoch;
    state.progress = delivered_.progress;
    state.signature = delivered_.signature;
    // Until an epoch has delivered something, it does not matter which of its draws have changed places.
    if (!state.progress.empty()) state.moved = all_moved_draws();
    return to_json(state);
  }

  void load_state(std::string_view json) {
    const std::lock_guard turn(turns());
    const ResumeState saved = parse_resume_state(json);
    check_same_run(saved, identity());
    Place place{saved.epoch, saved.progress, saved.signature};
    if (!place.progress.empty()) {
      const EpochOrder& order = order_of(place.epoch);
      if (order.signature(/*with_sizes=*/!saved.owner.empty()) != place.signature) {
        refuse_state(saved.owner.empty() ? "the rows now fall into other buckets"
                                         : "it was saved with in_order=False, and with other buckets, "
                                           "batch sizes or same_across_ranks");
      }
      if (!order.can_reach(place.progress))
        refuse_state("it is damaged: its position lies outside the epoch");
      place.signature = order.signature(!options_.in_order);  // As this loader saves it.
    }
    for (const MovedDraw& move : saved.moved) {
      if (move.draw.row >= saved.rows) refuse_state("it is damaged: it names a row that the dataset lacks");
    }
    // A loop over the epochs from `epoch()` on must not spend a turn on one that is over.
    const bool over = !place.progress.empty() && is_end(place, /*use_window=*/false);
    restart_at(over ? Place{place.epoch + 1} : place, saved.moved);
    finished_epoch_ = over ? std::optional(place) : std::nullopt;
    asked_for_epoch_ = false;
  }

  std::vector<DataError> errors() {
    const std::lock_guard lock(mutex_);
    return errors_.all();
  }

  int threads() const { return threads_; }
  std::shared_ptr<Monitor> monitor() const { return recorder_; }

  void close() {
    {
      const std::lock_guard lock(mutex_);
      if (closed_.exchange(true)) return;
      moved_ = all_moved_draws();  // So that the state can still be saved.
      steps_pushed_ = 0;
    }
    scheduler_->close();
    if (LookAhead* ahead = maker_->look_ahead()) ahead->store().leave();
  }

 private:
  // next() keeps its turn while it waits for these very threads.
  Turns& turns() {
    if (scheduler_->runs_this_thread()) {
      throw Error("a function within a loader cannot iterate over it, move it or ask for its length");
    }
    return turns_;
  }

  Scheduler::Wait wait_for_front(Scheduler::Deadline deadline, Recorder::Call& call) {
    const ActivityScope waiting(Activity::kWait);
    call.blocked_at = steady_seconds();
    const Scheduler::Wait wait = scheduler_->wait_for_front(deadline);
    call.unblocked_at = steady_seconds();
    return wait;
  }

  [[noreturn]] void time_out(std::string_view cause) const {
    throw TimeoutError(fmt::format("no batch came within the timeout of {} s: {}",
                                   options_.timeout_seconds.value_or(0), cause));
  }

  void wait_for_gpu(const std::function<bool()>& done, Scheduler::Deadline deadline, std::string_view cause) {
    poll_until([&] {
      if (closed_) throw Error("the loader is closed");
      if (done()) return true;
      if (deadline && std::chrono::steady_clock::now() >= *deadline) time_out(cause);
      return false;
    });
  }

  // The front batch is finished. If its store has failed, nothing is sent, and take_front() says so.
  void send_to_gpu(Scheduler::Deadline deadline) {
    const auto batches = scheduler_->with_window(
        [](const Window& window) { return window.finished_batches(1 + Courier::kBatchesAhead); });
    if (batches.empty()) return;
    courier_->send(*batches[0], *maker_);
    try {
      for (const auto& batch : batches) courier_->send(*batch, *maker_);
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): there may be room by the time it is due.
    }
    const ActivityScope waiting(Activity::kTransfer);
    wait_for_gpu([&] { return batches[0]->sent->arrived.done(); }, deadline,
                 "it is still being copied to the GPU");
  }

  ResumeState identity() const {
    const std::string owner =
        options_.in_order
            ? ""
            : fmt::format("rank {} of {} with batch size {}{}", options_.rank, options_.world_size,
                          options_.batch_size, options_.drop_last ? " and drop_last" : "");
    const Dataset& data = maker_->data();
    return {.dataset = data.fingerprint(),
            .rows = data.size(),
            .seed = options_.seed,
            .order = ordering_->description(),
            .owner = owner,
            .dataset_versions = data.versions()};
  }

  EpochOrder& order_of(std::int64_t epoch) {
    std::erase_if(orders_, [&](const auto& entry) {
      return entry.first != epoch && entry.first != delivered_.epoch && entry.first != planned_.epoch;
    });
    if (!orders_.contains(epoch)) orders_.emplace(epoch, ordering_->epoch(epoch));
    return *orders_.at(epoch);
  }

  std::optional<std::int64_t> front_epoch() {
    return scheduler_->with_window([](const Window& window) {
      return window.empty() ? std::nullopt : std::optional(window.front().epoch);
    });
  }

  bool is_end(const Place& place, bool use_window = true) {
    if (const auto front = use_window ? front_epoch() : std::nullopt) return *front > place.epoch;
    Progress progress = place.progress;
    return !order_of(place.epoch).next(progress);
  }

  bool at_epoch_end() {
    fill_window(/*beyond=*/0);
    scheduler_->wake();
    if (const auto front = front_epoch()) return *front > delivered_.epoch;
    if (planned_.epoch > delivered_.epoch) return true;
    if (!order_failure_) throw Error("the loader is closed");
    std::rethrow_exception(std::exchange(order_failure_, nullptr));
  }

  // Across the end of an epoch, as if `beyond` batches had already left it.
  void fill_window(std::size_t beyond) {
    const auto has_room = [&](const Window& window) { return window.wants_batch(beyond); };
    for (int ends = 0; !closed_ && !order_failure_ && ends < 2 && scheduler_->with_window(has_room);) {
      auto batch = std::make_shared<PendingBatch>(
          PendingBatch{.epoch = planned_.epoch, .progress_after = planned_.progress});
      try {
        EpochOrder& order = order_of(planned_.epoch);
        std::optional<Step> step = order.next(batch->progress_after);
        ends = step ? 0 : ends + 1;
        if (!step) {
          planned_ = {planned_.epoch + 1};
          continue;
        }
        batch->ordered = std::move(*step);
        batch->signature = order.signature(/*with_sizes=*/!options_.in_order);
      } catch (const std::exception&) {
        order_failure_ = std::current_exception();  // It rises when that batch is due, which may be never.
        return;
      }
      push(std::move(batch));
    }
  }

  void push(std::shared_ptr<PendingBatch> batch) {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    std::vector<MovedDraw> moved;
    for (const MovedDraw& move : moved_) {
      if (move.steps_ahead != steps_pushed_) continue;
      if (move.slot >= std::ssize(batch->ordered.draws)) refuse_state("it was saved with other batch sizes");
      moved.push_back(move);
    }
    std::erase_if(moved_, [&](const MovedDraw& move) { return move.steps_ahead == steps_pushed_; });
    ++steps_pushed_;
    planned_.progress = batch->progress_after;
    scheduler_->with_window([&](Window& window) { window.push(std::move(batch), moved); });
  }

  std::shared_ptr<PendingBatch> take_front(bool waited) {
    const std::lock_guard lock(mutex_);
    if (closed_) throw Error("the loader is closed");
    // A failure of the store is no verdict on the data, so the same batch is made again at the next call.
    const auto fatal = scheduler_->with_window([](const Window& window) {
      for (const SharedSample& sample : window.front().samples) {
        if (sample->fatal) return sample->fatal;
      }
      return std::exception_ptr();
    });
    if (fatal) {
      for (const MovedDraw& move : scheduler_->cancel(delivered_.epoch)) moved_.push_back(move);
      forget_plans();
      std::rethrow_exception(fatal);
    }
    auto batch = scheduler_->with_window([&](Window& window) { return window.pop(waited); });
    delivered_ = {batch->epoch, batch->progress_after, batch->signature};
    for (MovedDraw& move : moved_) --move.steps_ahead;
    --steps_pushed_;
    for (const SharedSample& sample : batch->samples) {
      for (const DataError& error : sample->errors) errors_.add(error);
    }
    return batch;
  }

  void apply_error_policy(const PendingBatch& batch) const {
    for (const SharedSample& sample : batch.samples) {
      if (sample->errors.empty()) continue;
      const DataError& error = sample->errors.front();
      const auto fail = [&](const std::string& remark) {
        throw DataError(error.path(), error.reason() + remark, error.row());
      };
      const std::int64_t rows = maker_->data().size();
      const std::int64_t failed = errors_.failed_rows();
      if (options_.on_error == OnError::kRaise) fail("");
      if (failed > kErrorsAlwaysAllowed &&
          static_cast<double>(failed) > options_.max_errors * static_cast<double>(rows)) {
        fail(fmt::format(
            ". With it, {} of the {} rows have failed, which is more than max_errors={}; loader.errors "
            "lists them",
            failed, rows, options_.max_errors));
      }
      if (sample->failed && options_.on_error == OnError::kReplace) {
        fail(fmt::format(". So did the {} rows that were tried in its place; loader.errors lists them",
                         sample->substitutes));
      }
    }
  }

  // These two need `mutex_`.
  std::vector<MovedDraw> all_moved_draws() {
    std::vector<MovedDraw> moved = moved_;
    if (steps_pushed_ == 0) return moved;
    const auto in_window =
        scheduler_->with_window([&](const Window& window) { return window.moved_draws(delivered_.epoch); });
    moved.insert(moved.end(), in_window.begin(), in_window.end());
    return moved;
  }
  void forget_plans() {
    planned_ = delivered_;
    steps_pushed_ = 0;
    order_failure_ = nullptr;
  }

  void move_to(Place place) {
    const std::lock_guard lock(mutex_);
    delivered_ = std::move(place);
    if (planned_.epoch < delivered_.epoch) planned_ = delivered_;
  }

  void restart_at(Place place, std::vector<MovedDraw> moved) {
    const std::lock_guard lock(mutex_);
    scheduler_->cancel(delivered_.epoch);
    delivered_ = std::move(place);
    moved_ = std::move(moved);
    afresh_ = true;
    forget_plans();
  }

  LoaderOptions options_;
  std::shared_ptr<const SampleMaker> maker_;
  std::unique_ptr<Ordering> ordering_;
  std::shared_ptr<Recorder> recorder_;
  std::shared_ptr<const LoaderFacts> facts_;
  std::shared_ptr<Scheduler> scheduler_;
  int threads_ = 0;
  ForkWitness witness_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> closed_ = false;

  // For the caller whose turn it is.
  Turns turns_;
  std::map<std::int64_t, std::shared_ptr<EpochOrder>> orders_;
  Place planned_;
  std::optional<Courier> courier_;
  std::exception_ptr order_failure_;
  bool asked_for_epoch_ = false;
  bool afresh_ = true;                   // Nothing has been made ahead.
  std::optional<Place> finished_epoch_;  // Of a state that was loaded at an epoch's very end.

  // Written with the turn and this lock, so read with either.
  std::mutex mutex_;
  Place delivered_;
  std::vector<MovedDraw> moved_;  // For steps that are not in the window yet.
  std::int64_t steps_pushed_ = 0;
  ErrorLog errors_;
};

// The copy that a fork leaves has no threads to stop, and its locks may be held.
void Loader::Release::operator()(Impl* impl) const noexcept {
  if (impl->inherited()) return;
  impl->close();
  delete impl;
}

Loader::Loader(Dataset data, const NamedFields& fields, LoaderOptions options)
    : impl_(new Impl(std::move(data), fields, std::move(options))) {}
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

std::optional<Batch> Loader::next() { return impl_->usable().next(); }
void Loader::skip_finished_epoch() { impl_->usable().skip_finished_epoch(); }
std::int64_t Loader::epoch() const { return impl_->usable().epoch(); }
void Loader::set_epoch(std::int64_t epoch) { impl_->usable().set_epoch(epoch); }
void Loader::rewind() { impl_->usable().rewind(); }
std::int64_t Loader::steps() const { return impl_->usable().steps(); }
std::string Loader::state() const { return impl_->usable().state(); }
void Loader::load_state(std::string_view json) { impl_->usable().load_state(json); }
std::vector<DataError> Loader::errors() const { return impl_->usable().errors(); }
int Loader::threads() const { return impl_->threads(); }
Stats Loader::stats(std::optional<double> last_seconds) const { return monitor()->stats(last_seconds); }
std::shared_ptr<Monitor> Loader::monitor() const { return impl_->monitor(); }

void Loader::close() {
  if (!impl_->inherited()) impl_->close();
}

}  // namespace stoker
