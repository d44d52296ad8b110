// How long calls are stopped early: by Ctrl-C in Python, or because a loader has closed.
#pragma once

#include <functional>

namespace stoker {

/// While it lives, Stoker's long calls on this thread call `check` often (about once a packet).
/// Whatever `check` throws leaves the call, and the objects involved stay usable.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  friend void poll_interrupt();

  std::function<void()> check_;
  InterruptScope* outer_;
};

/// Calls the check of this thread's innermost InterruptScope, if there is one.
void poll_interrupt();

}  // namespace stoker
