#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/threads.h"

namespace stoker {
namespace {

class Crew : public std::enable_shared_from_this<Crew> {
 public:
  Crew(std::size_t count, std::function<void(std::size_t)> work) : count_(count), work_(std::move(work)) {}

  void run(std::size_t threads, const std::function<void()>& meanwhile) {
    std::vector<std::thread> workers;
    workers.reserve(threads);
    try {
      while (workers.size() < threads)
        workers.push_back(start_thread("stoker-dataset", [self = shared_from_this()] { self->work(); }));
      while (!wait_for(workers.size())) {
        poll_interrupt();
        if (meanwhile) meanwhile();
      }
    } catch (...) {
      stopped_ = true;
      const bool ended = wait_for(workers.size());
      for (std::thread& worker : workers) ended ? worker.join() : worker.detach();
      throw;
    }
    for (std::thread& worker : workers) worker.join();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Stopped {};

  bool wait_for(std::size_t workers) {
    std::unique_lock lock(mutex_);
    return worker_ended_.wait_for(lock, std::chrono::milliseconds(100), [&] { return ended_ == workers; });
  }

  void work() {
    std::exception_ptr failure;
    try {
      const InterruptScope scope([this] {
        if (stopped_) throw Stopped{};
      });
      for (std::size_t i = next_++; i < count_ && !stopped_; i = next_++) work_(i);
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    // Only the first is a cause; the rest follow from stopping.
    if (failure && !stopped_.exchange(true)) failure_ = failure;
    ++ended_;
    worker_ended_.notify_one();
  }

  const std::size_t count_;
  const std::function<void(std::size_t)> work_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::condition_variable worker_ended_;
  std::size_t ended_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

void for_each_in_parallel(std::size_t count, int threads, std::function<void(std::size_t)> work,
                          const std::function<void()>& meanwhile) {
  std::make_shared<Crew>(count, std::move(work))->run(std::min<std::size_t>(threads, count), meanwhile);
}

}  // namespace stoker
