// Moving HTTP requests over the wire, on libcurl.
//
// Note: the engine. A thread (a few on a large machine) sleeps in epoll and moves the bytes of every request
// in the process, over connections that it keeps. It decides nothing and calls no user's code: signing,
// retrying and hedging are left to the thread that waits for the reply (http_calls.h).
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string>
#include <string_view>

namespace stoker {

/// By names in lower case.
using HttpHeaders = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  /// Not yet escaped. The target that fills in `url` adds it there.
  std::map<std::string, std::string> query;
  HttpHeaders headers;
  std::span<const std::byte> body;

  /// Where the body of a successful reply goes, if not into HttpReply::body. What does not fit is not
  /// fetched.
  std::span<std::byte> out;
  int out_file = -1;

  std::string ca_bundle;
  bool follow_redirects = false;
};

struct HttpReply {
  int status = 0;
  HttpHeaders headers;
  std::string body;
  /// How many bytes went to `out` or `out_file`, and whether the server had more.
  std::uint64_t received = 0;
  bool overflowed = false;

  /// Why the exchange did not come to its end, if it did not.
  std::string failure;
  /// No other try can succeed, as with a certificate that is not trusted.
  bool hopeless = false;

  std::chrono::duration<double> time_to_headers{};
  std::chrono::duration<double> time_for_body{};

  bool ok() const { return status >= 200 && status < 300; }
  /// Empty if there is none.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

/// Where one thread hears of the end of its transfers.
struct Inbox {
  std::mutex mutex;
  std::condition_variable changed;
  bool has_news = false;
};

/// One try at a request. It starts when it is made. Once it is destroyed, nothing touches its memory.
class Transfer {
 public:
  using Clock = std::chrono::steady_clock;

  Transfer(HttpRequest request, std::shared_ptr<Inbox> inbox);
  ~Transfer();
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  struct Progress {
    bool done = false;
    Clock::time_point last_moved;
  };
  Progress progress() const;
  /// Once it is done.
  HttpReply take_reply();

  struct State;

 private:
  std::shared_ptr<State> state_;
};

/// To be held while in libcurl or OpenSSL. It keeps fork() from copying their locks while they are taken, and
/// exit() from tearing them down while they are in use.
std::shared_lock<std::shared_mutex> enter_libraries();

}  // namespace stoker
