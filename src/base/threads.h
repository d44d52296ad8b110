#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "stoker/interrupt.h"

namespace stoker {

/// How many cores this process may run on.
int usable_cores();

/// Starts a thread that takes no asynchronous signals, so that Ctrl-C reaches the program's own threads.
/// `name` (at most 15 characters) shows in top and in profiles.
std::thread start_thread(const char* name, std::function<void()> body);

/// Waits until `ready`, polling for interrupts with the lock released.
template <typename Ready>
void wait_interruptibly(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Ready ready) {
  while (!changed.wait_for(lock, std::chrono::milliseconds(50), ready)) {
    lock.unlock();
    poll_interrupt();
    lock.lock();
  }
}

}  // namespace stoker
