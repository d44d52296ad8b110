// Calls that may block, made on behalf of a thread that must not.
//
// Note: one thread. All of a mount's state belongs to the thread that serves it, which never waits for the
// store. Each call into the store is an errand of another thread's, which shares only the errand's result.
// So an errand can be given up on time, even when it is stuck in the kernel on a dead file server.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace stoker {

/// For one thread.
class Errands {
 public:
  using Clock = std::chrono::steady_clock;
  using Id = std::uint64_t;
  /// Is given nothing if the work went well.
  using Done = std::function<void(const std::exception_ptr& failure)>;

  explicit Errands(std::chrono::duration<double> timeout);
  /// It waits for no errand.
  ~Errands();
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;

  /// `work` runs and is destroyed on another thread, so it must own all that it touches. `done` is called
  /// once, by finish(): with a TimeoutError that names `subject`, if the work takes too long.
  Id start(std::string subject, std::function<void()> work, Done done);
  /// Interrupts the work, if it has not ended. Its `done` is never called.
  void cancel(Id id);
  /// Lets go of something whose destructor may block.
  void drop(std::shared_ptr<const void> object);

  std::chrono::duration<double> timeout() const { return timeout_; }

  /// finish() has something to do when this is readable, or at the deadline.
  int descriptor() const;
  std::optional<Clock::time_point> deadline() const;
  void finish();
  /// Ends every errand with this failure, and then those that their `done` starts.
  void fail_all(const std::exception_ptr& failure);

 private:
  class Crew;
  struct Pending {
    std::string subject;
    Clock::time_point deadline;
    std::shared_ptr<std::atomic<bool>> given_up;
    Done done;
  };

  void end(Id id, const std::exception_ptr& failure);

  std::chrono::duration<double> timeout_;
  std::shared_ptr<Crew> crew_;
  std::map<Id, Pending> pending_;  // The order of their deadlines, too.
  Id last_id_ = 0;
};

}  // namespace stoker
