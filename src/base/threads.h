#pragma once

#include <functional>
#include <thread>

namespace stoker {

/// How many cores this process may run on.
int usable_cores();

/// Starts a thread that takes no asynchronous signals, so that Ctrl-C reaches the program's own threads.
/// `name` (at most 15 characters) shows in top and in profiles.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace stoker
