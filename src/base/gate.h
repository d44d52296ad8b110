// Letting only so much work go on at once, and the most urgent first.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

#include "base/threads.h"

namespace stoker {

/// When this thread's work was asked for. Older work is more urgent, and a caller's own is the oldest of all.
inline thread_local std::chrono::steady_clock::time_point work_asked_at;

class Gate {
 public:
  explicit Gate(std::uint64_t capacity) : free_(capacity) {}

  /// Waits for `weight` of the gate's capacity, and holds it while it lives.
  class Pass {
   public:
    Pass(Gate& gate, std::uint64_t weight) : gate_(gate), weight_(weight) {
      std::unique_lock lock(gate.mutex_);
      const auto place = gate.waiting_.insert(work_asked_at);
      try {
        wait_interruptibly(gate.changed_, lock,
                           [&] { return place == gate.waiting_.begin() && weight <= gate.free_; });
      } catch (...) {
        if (!lock) lock.lock();
        gate.waiting_.erase(place);
        gate.changed_.notify_all();
        throw;
      }
      gate.free_ -= weight;
      gate.waiting_.erase(place);
      gate.changed_.notify_all();
    }
    ~Pass() {
      const std::lock_guard lock(gate_.mutex_);
      gate_.free_ += weight_;
      gate_.changed_.notify_all();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

   private:
    Gate& gate_;
    std::uint64_t weight_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::multiset<std::chrono::steady_clock::time_point> waiting_;
  std::uint64_t free_;
};

}  // namespace stoker
