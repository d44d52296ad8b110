#pragma once

#include <atomic>
#include <memory>

#include "base/fork.h"

namespace stoker {

/// State that a child of fork() starts afresh. The inherited one is never touched there, since a thread that
/// is gone may hold its lock.
template <typename State>
class PerProcess {
 public:
  constexpr PerProcess() = default;
  ~PerProcess() {
    const Owned* owned = owned_.load();
    if (owned != nullptr && !owned->witness.forked()) delete owned;
  }
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  State& get() const {
    Owned* seen = owned_.load();
    if (seen != nullptr && !seen->witness.forked()) return seen->state;
    auto fresh = std::make_unique<Owned>();
    return owned_.compare_exchange_strong(seen, fresh.get()) ? fresh.release()->state : seen->state;
  }

 private:
  struct Owned {
    ForkWitness witness;
    State state;
  };

  mutable std::atomic<Owned*> owned_ = nullptr;
};

/// This process's one State. It is never destroyed, since abandoned threads may outlive the program's end.
template <typename State>
State& process_wide() {
  union Immortal {
    constexpr Immortal() : state() {}
    ~Immortal() {}
    PerProcess<State> state;
  };
  static constinit Immortal immortal;
  return immortal.state.get();
}

}  // namespace stoker
