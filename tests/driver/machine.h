// The pretended GPU, which the stand-ins for NVIDIA's libraries share. controls.h says how it behaves.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

namespace pretend {

using Address = unsigned long long;
using Clock = std::chrono::steady_clock;

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kInvalidContext = 201;
constexpr int kNotReady = 600;
constexpr int kNotSupported = 801;

struct Queue;

/// One recording of an event.
struct Mark {
  Queue* queue = nullptr;
  bool done = false;
  Clock::time_point at;
};

struct Step {
  std::function<void()> run;
  std::shared_ptr<Mark> awaits;
  std::size_t link_bytes = 0;
  bool decodes = false;
};

struct Queue {
  std::deque<Step> steps;
  bool is_models = false;
  /// Whether all that it has done is allocate and free.
  bool only_allocates = true;
  Clock::time_point busy_until;
};

struct Region {
  enum class Kind { kDevice, kPinned };
  enum class Life { kComing, kLive, kFreed };
  Kind kind = Kind::kDevice;
  Life life = Life::kLive;
  std::size_t size = 0;
  std::byte* bytes = nullptr;
};

/// Everything needs `mutex`.
struct Machine {
  std::recursive_mutex mutex;
  std::string complaints;
  std::map<std::string, std::int64_t> counts;
  std::map<std::string, std::int64_t> settings{{"version", 12020},
                                               {"gpus", 2},
                                               {"has_pools", 1},
                                               {"hold_decoding", 0},
                                               {"memory_bytes", std::int64_t{4} << 30}};
  std::map<Address, Region> regions;
  std::vector<Queue*> queues;
  Queue legacy{.is_models = true};
  std::mt19937 random{1};

  int complain(const std::string& what, int result = kInvalidValue) {
    if (complaints.size() < 4000) complaints += what + "\n";
    return result;
  }

  Queue& queue(void* stream) {
    return reinterpret_cast<std::uintptr_t>(stream) <= 1 ? legacy : *static_cast<Queue*>(stream);
  }

  Region* region_at(Address address, std::size_t size) {
    const auto after = regions.upper_bound(address);
    if (after == regions.begin()) return nullptr;
    auto& [start, region] = *std::prev(after);
    return address - start + size <= region.size ? &region : nullptr;
  }

  /// Null, with a complaint, unless all of it is allocated by now and not yet freed.
  std::byte* touch(Address address, std::size_t size, const char* by) {
    const Region* region = region_at(address, size);
    if (region != nullptr && region->life == Region::Life::kLive)
      return region->bytes + (address - std::prev(regions.upper_bound(address))->first);
    complain(std::string(by) + (region == nullptr ? " is out of bounds"
                                : region->life == Region::Life::kComing
                                    ? " comes before the allocation"
                                    : " comes after the memory was freed"));
    return nullptr;
  }

  /// The address that is handed out cannot be read or written, and is never used again.
  Address allocate(std::size_t size, Region::Life life) {
    if (counts["device_bytes"] + static_cast<std::int64_t>(size) > settings["memory_bytes"]) return 0;
    counts["device_bytes"] += static_cast<std::int64_t>(size);
    const auto address = reinterpret_cast<Address>(
        ::mmap(nullptr, size + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    regions[address] = {Region::Kind::kDevice, life, size, new std::byte[size]};
    std::memset(regions[address].bytes, 0xcd, size);
    return address;
  }

  void free(Address address) {
    if (touch(address, 1, "a free") == nullptr) return;
    Region& region = regions.at(address);
    counts["device_bytes"] -= static_cast<std::int64_t>(region.size);
    region.life = Region::Life::kFreed;
    delete[] region.bytes;
  }

  void push(void* stream, Step step, bool allocates = false) {
    if (stream != nullptr && reinterpret_cast<std::intptr_t>(stream) == settings["capturing"])
      complain("work was added to a graph that is being captured");
    Queue& own = queue(stream);
    own.only_allocates = own.only_allocates && (allocates || !step.run);
    own.steps.push_back(std::move(step));
  }

  void run_step(Queue& own) {
    const Step step = std::move(own.steps.front());
    own.steps.pop_front();
    own.busy_until = std::max(own.busy_until, Clock::now());
    if (const std::int64_t rate = settings["bytes_per_second"]; rate > 0)
      own.busy_until +=
          std::chrono::nanoseconds(static_cast<std::int64_t>(step.link_bytes) * 1'000'000'000 / rate);
    if (step.run) step.run();
  }

  void run_until(Queue& own, const std::function<bool()>& done) {
    while (!done()) {
      if (const std::shared_ptr<Mark> awaited = own.steps.front().awaits)
        run_until(*awaited->queue, [&] { return awaited->done; });
      run_step(own);
    }
  }

  void run_all(Queue& own) {
    run_until(own, [&] { return own.steps.empty(); });
  }

  /// The model's streams are left out, so that a test can go on to count this.
  void synchronise_device() {
    ++counts["device_synchronisations"];
    for (Queue* own : queues) {
      if (!own->is_models) run_all(*own);
    }
  }

  bool can_run(const Queue& own) const {
    if (own.steps.empty() || Clock::now() < own.busy_until) return false;
    const Step& step = own.steps.front();
    if (step.decodes && settings.at("hold_decoding") != 0) return false;
    // A model's stream passes its marks, and stops at work.
    return (!step.awaits || step.awaits->done) &&
           !(own.is_models && step.awaits == nullptr && step.link_bytes > 0);
  }

  void make_some_progress() {
    if (settings["hold_all"] != 0) return;
    std::vector<Queue*> all = queues;
    all.push_back(&legacy);
    for (auto turns = random() % 24; turns > 0; --turns) {
      std::vector<Queue*> ready;
      for (Queue* own : all) {
        if (can_run(*own)) ready.push_back(own);
      }
      // Whatever has not waited for its memory runs before that is there.
      if (std::ranges::any_of(ready, [](const Queue* own) { return !own->only_allocates; }))
        std::erase_if(ready, [](const Queue* own) { return own->only_allocates; });
      if (ready.empty()) return;
      run_step(*ready[random() % ready.size()]);
    }
  }
};

Machine& machine();
/// 0, or what a call gives that needs a context on a thread that has none.
int need_context(const char* call);

}  // namespace pretend
