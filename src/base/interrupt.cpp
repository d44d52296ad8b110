#include "stoker/interrupt.h"

#include <utility>

namespace stoker {
namespace {
thread_local InterruptScope* innermost = nullptr;
}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void poll_interrupt() {
  if (innermost != nullptr) innermost->check_();
}

}  // namespace stoker
