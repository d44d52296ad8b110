// The threads that work through a Window.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/machine.h"
#include "loader/recorder.h"
#include "loader/window.h"

namespace stoker {

/// The threads share its ownership, so one that is stuck can be left behind with all that it touches.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  Scheduler(std::shared_ptr<const SampleMaker> maker, const LoaderOptions& options, Placement placement,
            std::shared_ptr<Recorder> recorder);

  Capacity capacity() const {
    return {most_workers(false), most_workers(true), static_cast<double>(placement_.cores)};
  }

  /// Runs `use` on the window, under the lock.
  template <typename Use>
  auto with_window(Use use) {
    const std::lock_guard lock(mutex_);
    return use(window_);
  }
  /// Sets the threads to work, and starts those that are missing.
  void wake();
  /// Empties the window, and interrupts the work on it. Returns Window::moved_draws() as it was.
  std::vector<MovedDraw> cancel(std::int64_t epoch);

  enum class Wait { kReady, kWaited, kTimedOut, kClosed };
  /// Waits for the front batch to be finished.
  Wait wait_for_front(Deadline deadline);
  /// What the front batch is waiting for. The threads that are stuck on it are replaced.
  std::string give_up_on_stuck_threads();

  void close();

  /// Whether the caller is one of its threads, and so within one of the user's functions.
  bool runs_this_thread() const;

 private:
  struct Worker {
    std::thread thread;
    /// It only plans, for media with latency. Such threads mostly sleep, and start as they are needed.
    bool fetches = false;
    // What it is doing, under the lock.
    std::optional<std::int64_t> row;
    std::vector<SharedSample> samples;  // None while it works for later epochs.
    std::string location;
    const char* stage = "";
    std::chrono::steady_clock::time_point since;
    bool replaced = false;
    bool gone = false;
  };

  void start_worker(bool fetches);
  int count_workers(bool fetches, bool with_replaced) const;
  int most_workers(bool fetches) const;
  void call_fetcher();
  Task wait_for_task(Worker& worker, std::unique_lock<std::mutex>& lock);
  void mark_finished(PendingSample& sample);
  void work(Worker& worker);
  void plan(const SharedSample& sample, const Report& report);
  void decode(const std::vector<SharedSample>& samples, const Report& report, LongPasses& for_later);
  bool try_decode(const std::vector<SharedSample>& samples, const Report& report, LongPasses& for_later);
  bool plan_or_replace(PendingSample& sample, const Report& report);
  bool record_failure(PendingSample& sample, const DataError& error);
  void finish(const SharedSample& sample);

  const std::shared_ptr<const SampleMaker> maker_;
  const Placement placement_;
  const std::shared_ptr<Recorder> recorder_;
  const OnError on_error_;
  const bool in_order_;

  std::mutex mutex_;
  std::condition_variable work_available_;
  std::condition_variable fetch_available_;
  std::condition_variable front_finished_;
  Window window_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<std::uint64_t> cancellations_ = 0;
  int idle_fetchers_ = 0;
  bool closed_ = false;
};

}  // namespace stoker
