#pragma once

#include <fmt/core.h>

#include <chrono>
#include <exception>
#include <functional>
#include <string>
#include <unordered_set>
#include <utility>

namespace stoker {

/// One line for each cause, however many readers meet it.
class FailureLog {
 public:
  explicit FailureLog(std::function<void(const std::string&)> write) : write_(std::move(write)) {}

  void add(const std::string& words) {
    const auto now = Clock::now();
    if (now - since_ > kQuietTime) {
      said_.clear();
      since_ = now;
    }
    if (!write_ || said_.size() > kMaxLines || !said_.insert(words).second) return;
    std::string line;
    for (const unsigned char c : words)
      line += c < ' ' || c == 0x7F ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
    try {
      write_(said_.size() > kMaxLines ? "more failures follow, which are left out for some seconds" : line);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a full disk must not end the mount.
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kQuietTime{10};
  static constexpr std::size_t kMaxLines = 100;

  std::function<void(const std::string&)> write_;
  std::unordered_set<std::string> said_;
  Clock::time_point since_;
};

}  // namespace stoker
