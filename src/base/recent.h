// Values that are dear to make, kept by key while they are among those used last.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/threads.h"

namespace stoker {

/// Any thread may use it, and those that ask for one key at once share the work. The value that was used last
/// is kept whatever its size.
template <typename Value>
class Recent {
 public:
  struct Made {
    std::shared_ptr<const Value> value;
    std::uint64_t bytes = 0;
  };

  explicit Recent(std::uint64_t max_bytes, std::size_t max_entries = SIZE_MAX)
      : max_bytes_(max_bytes), max_entries_(max_entries) {}

  /// `cost` is the memory that making it takes. So as not to pass the limit, a thread may wait for others.
  template <typename Make>
  std::shared_ptr<const Value> get(const std::string& key, std::uint64_t cost, Make make) {
    std::unique_lock lock(mutex_);
    wait_interruptibly(changed_, lock, [&] {
      return by_key_.contains(key) ||
             (!making_.contains(key) && (making_.empty() || making_bytes_ + cost <= max_bytes_));
    });
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->second.value;
    }
    making_.insert(key);
    making_bytes_ += cost;
    lock.unlock();
    const auto finish = [&] {
      lock.lock();
      making_.erase(key);
      making_bytes_ -= cost;
      changed_.notify_all();
    };
    Made made;
    try {
      made = make();
    } catch (...) {
      finish();
      throw;
    }
    finish();
    made.bytes += kEntryBytes;
    entries_.emplace_front(key, made);
    by_key_[entries_.front().first] = entries_.begin();
    bytes_ += made.bytes;
    for (; entries_.size() > (bytes_ > max_bytes_ ? 1 : max_entries_); entries_.pop_back()) {
      bytes_ -= entries_.back().second.bytes;
      by_key_.erase(entries_.back().first);
    }
    return made.value;
  }

 private:
  static constexpr std::uint64_t kEntryBytes = 512;
  using Entries = std::list<std::pair<std::string, Made>>;

  const std::uint64_t max_bytes_;
  const std::size_t max_entries_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::unordered_set<std::string> making_;
  std::uint64_t making_bytes_ = 0;
  Entries entries_;  // The one used last is first.
  std::unordered_map<std::string_view, typename Entries::iterator> by_key_;
  std::uint64_t bytes_ = 0;
};

}  // namespace stoker
