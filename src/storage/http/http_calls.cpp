#include "storage/http/http_calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>
#include <random>
#include <unordered_map>

#include "base/buffer.h"
#include "base/meter.h"
#include "stoker/interrupt.h"
#include "storage/location.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

using Clock = Transfer::Clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds kInterruptInterval{50};
constexpr double kFirstBackoffSeconds = 0.05;
constexpr double kMaxBackoffSeconds = 15;
// A server that has never answered is more likely mistyped than down.
constexpr int kRetriesForStrangers = 3;
constexpr int kMaxHedges = 2;

Clock::time_point after(Clock::time_point start, Seconds wait) {
  return start + std::chrono::duration_cast<Clock::duration>(std::min(wait, Seconds(1e6)));
}

std::string server_of(const std::string& url) {
  return without_secrets(url.substr(0, url.find_first_of("/?", url.find("://") + 3)));
}

// The latest values of a measure.
class RecentValues {
 public:
  void add(double value) { values_[count_++ % values_.size()] = value; }

  double quantile(double share, double if_unknown) const {
    const std::size_t count = std::min(count_, values_.size());
    if (count < 4) return if_unknown;
    auto sorted = values_;
    const auto place = sorted.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(count - 1));
    std::nth_element(sorted.begin(), place, sorted.begin() + count);
    return *place;
  }

 private:
  std::array<double, 64> values_{};
  std::size_t count_ = 0;
};

// What this process has seen of each server.
class Servers {
 public:
  void note(const std::string& name, const HttpReply& reply, bool is_read) {
    const std::lock_guard lock(mutex_);
    if (servers_.size() >= kMaxServers && !servers_.contains(name)) servers_.erase(servers_.begin());
    Server& server = servers_[name];
    if (!is_read || !reply.ok() || !reply.failure.empty()) return;
    server.hedges = std::min(server.hedges + kHedgesPerRead, kMaxSavedHedges);
    server.waits.add(reply.time_to_headers.count());
    if (reply.received >= 64 << 10)
      server.byte_times.add(reply.time_for_body.count() / static_cast<double>(reply.received));
  }

  bool has_answered(const std::string& name) {
    const std::lock_guard lock(mutex_);
    return servers_.contains(name);
  }

  Seconds patience(const std::string& name, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = servers_.find(name);
    const Server& server = found == servers_.end() ? stranger_ : found->second;
    return Seconds(0.05 + 2 * server.waits.quantile(0.9, 0.4) +
                   3 * server.byte_times.quantile(0.9, 1e-7) * static_cast<double>(bytes));
  }

  bool pay_for_hedge(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto found = servers_.find(name);
    double& saved = (found == servers_.end() ? stranger_ : found->second).hedges;
    if (saved < 1) return false;
    saved -= 1;
    return true;
  }

 private:
  static constexpr std::size_t kMaxServers = 1024;
  static constexpr double kHedgesPerRead = 0.1;
  static constexpr double kMaxSavedHedges = 16;

  struct Server {
    RecentValues waits;
    RecentValues byte_times;
    double hedges = kMaxSavedHedges;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Server> servers_;
  Server stranger_;
};

bool is_transient(int status) {
  return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505);
}

Seconds backoff(int failures, const HttpReply& reply) {
  const std::string_view asked = reply.header("retry-after");
  int asked_seconds = 0;
  std::from_chars(asked.data(), asked.data() + asked.size(), asked_seconds);
  const double ceiling =
      std::min(std::ldexp(kFirstBackoffSeconds, std::min(failures - 1, 20)), kMaxBackoffSeconds);
  std::random_device entropy;  // So that the ranks of a job do not come back in step.
  return Seconds(std::clamp(asked_seconds, 0, 60) +
                 std::uniform_real_distribution(ceiling / 2, ceiling)(entropy));
}

}  // namespace

// One request, over all its tries.
class HttpCalls::Call {
 public:
  Call(const HttpCalls& owner, HttpRequest request, std::size_t tag)
      : owner_(owner), request_(std::move(request)), tag_(tag) {
    launch();
  }

  std::size_t tag() const { return tag_; }

  // Does what is due, and brings `wake` forward to when more will be.
  std::optional<HttpReply> advance(Clock::time_point& wake) {
    const HttpOptions& options = owner_.target_.options();
    for (auto attempt = tries_.begin(); attempt != tries_.end();) {
      const Transfer::Progress progress = attempt->transfer->progress();
      const Clock::time_point deadline = after(progress.last_moved, options.timeout);
      if (!progress.done && Clock::now() < deadline) {
        wake = std::min(wake, deadline);
        ++attempt;
        continue;
      }
      HttpReply reply =
          progress.done ? attempt->transfer->take_reply()
                        : HttpReply{.failure = fmt::format("no answer for {:g} s", options.timeout.count())};
      count_bytes(Count::kNetworkBytes, reply.received);
      if (reply.status != 0) process_wide<Servers>().note(server_, reply, is_read());
      if (is_last_word(reply, attempt->basis)) {
        const std::shared_ptr<std::byte> own_buffer = attempt->own_buffer;
        tries_.clear();
        if (own_buffer) std::memcpy(request_.out.data(), own_buffer.get(), reply.received);
        return reply;
      }
      attempt = tries_.erase(attempt);
      count_failure(reply);
    }
    if (Clock::now() >= due_) {
      if (tries_.empty() || process_wide<Servers>().pay_for_hedge(server_)) {
        launch();
      } else {
        due_ = after(Clock::now(), Seconds(0.25));
      }
    }
    wake = std::min(wake, due_);
    return std::nullopt;
  }

 private:
  struct Try {
    // A hedge's, since two tries may not write to one place. It must outlive the transfer.
    std::shared_ptr<std::byte> own_buffer;
    std::string basis;
    std::optional<Transfer> transfer;
  };

  bool is_read() const {
    return (request_.method == "GET" || request_.method == "HEAD") && request_.out_file < 0;
  }

  void launch() {
    HttpRequest request = request_;
    std::string basis = owner_.target_.address(request);
    server_ = server_of(request.url);
    std::shared_ptr<std::byte> own_buffer;
    if (!tries_.empty() && !request.out.empty()) {
      own_buffer = allocate_bytes(request.out.size());
      request.out = {own_buffer.get(), request.out.size()};
    }
    count(Count::kRequests);
    if (failures_ > 0 && tries_.empty()) count(Count::kRetries);
    Try& attempt = tries_.emplace_back();
    attempt.own_buffer = std::move(own_buffer);
    attempt.basis = std::move(basis);
    attempt.transfer.emplace(std::move(request), owner_.inbox_);
    due_ = Clock::time_point::max();
    if (is_read() && std::ssize(tries_) <= kMaxHedges)
      due_ =
          after(Clock::now(), process_wide<Servers>().patience(server_, request_.out.size()) * tries_.size());
  }

  bool is_last_word(const HttpReply& reply, const std::string& basis) const {
    return reply.failure.empty() && !is_transient(reply.status) &&
           !owner_.target_.wants_retry(request_, reply, basis);
  }

  void count_failure(const HttpReply& reply) {
    const HttpTarget& target = owner_.target_;
    int retries = target.options().retries;
    if (!process_wide<Servers>().has_answered(server_)) retries = std::min(retries, kRetriesForStrangers);
    // Being sent to another region, or for new credentials, is no fault of the server's.
    if (reply.failure.empty() && !is_transient(reply.status))
      retries = std::max(retries, kRetriesForStrangers);
    ++failures_;
    if (failures_ > retries) due_ = Clock::time_point::max();
    if (!tries_.empty()) return;
    if (reply.hopeless || failures_ > retries) {
      throw StorageError(fmt::format("{}: {} failed{}: {}", target.name(), server_,
                                     failures_ > 1 ? fmt::format(" {} times", failures_) : "",
                                     reply.failure.empty() ? target.describe(reply) : reply.failure));
    }
    due_ = after(Clock::now(), backoff(failures_, reply));
  }

  const HttpCalls& owner_;
  HttpRequest request_;
  std::size_t tag_;
  std::string server_;
  std::list<Try> tries_;
  int failures_ = 0;
  Clock::time_point due_;  // Of the next try, be it a retry or a hedge.
};

HttpCalls::HttpCalls(const HttpTarget& target) : target_(target), inbox_(std::make_shared<Inbox>()) {}

HttpCalls::~HttpCalls() = default;

void HttpCalls::start(HttpRequest request, std::size_t tag) {
  calls_.emplace_back(*this, std::move(request), tag);
}

std::size_t HttpCalls::pending() const { return calls_.size(); }

std::pair<std::size_t, HttpReply> HttpCalls::next() {
  const ActivityScope scope(Activity::kStorage);
  for (;;) {
    poll_interrupt();
    Clock::time_point wake = Clock::now() + kInterruptInterval;
    for (auto call = calls_.begin(); call != calls_.end(); ++call) {
      if (std::optional<HttpReply> reply = call->advance(wake)) {
        const std::size_t tag = call->tag();
        calls_.erase(call);
        return {tag, std::move(*reply)};
      }
    }
    std::unique_lock lock(inbox_->mutex);
    inbox_->changed.wait_until(lock, wake, [&] { return std::exchange(inbox_->has_news, false); });
  }
}

HttpReply http_call(const HttpTarget& target, HttpRequest request) {
  HttpCalls calls(target);
  calls.start(std::move(request));
  return calls.next().second;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace stoker
