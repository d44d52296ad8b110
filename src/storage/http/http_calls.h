// Seeing requests through: retries, backoff and hedges.
//
// Note: hedging. Each server's recent times are remembered. A read that takes several times what is usual
// for its size is sent again, and the first answer wins. Hedges are paid for by the requests that went
// before, one for every ten, so a server that is slow for everyone gets little extra load.
#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "stoker/stores.h"
#include "storage/http/http_engine.h"

namespace stoker {

/// What requests are about: one object or bucket, and the dialect of its server. Any thread may use it.
class HttpTarget {
 public:
  virtual ~HttpTarget() = default;

  /// For messages. It holds no secret.
  virtual const std::string& name() const = 0;
  virtual const HttpOptions& options() const = 0;

  /// Fills in the URL and the credentials, before each try. Returns what they were based on.
  virtual std::string address(HttpRequest& request) const = 0;

  /// Whether a whole reply calls for another try, for a reason that its status does not show.
  /// `basis` is what address() returned for the try.
  virtual bool wants_retry(const HttpRequest& /*request*/, const HttpReply& /*reply*/,
                           const std::string& /*basis*/) const {
    return false;
  }
  /// The server's refusal in words, with no secret in them.
  virtual std::string describe(const HttpReply& reply) const = 0;
  /// Throws the DataError or StorageError that a refused read amounts to.
  [[noreturn]] virtual void fail_to_read(const HttpReply& reply) const = 0;
};

/// Requests in flight, for one thread at a time. Destroying it abandons them.
class HttpCalls {
 public:
  /// `target` must outlive it.
  explicit HttpCalls(const HttpTarget& target);
  ~HttpCalls();
  HttpCalls(const HttpCalls&) = delete;
  HttpCalls& operator=(const HttpCalls&) = delete;

  /// The request's memory is in use until its reply is returned.
  void start(HttpRequest request, std::size_t tag = 0);
  std::size_t pending() const;

  /// Waits for the last word on any one request, and returns it with its tag.
  /// Throws StorageError if one fails in every try.
  std::pair<std::size_t, HttpReply> next();

 private:
  class Call;

  const HttpTarget& target_;
  std::shared_ptr<Inbox> inbox_;
  std::list<Call> calls_;
};

/// One request, seen through.
HttpReply http_call(const HttpTarget& target, HttpRequest request);

/// The value of an environment variable, or an empty text.
std::string environment(const char* name);

}  // namespace stoker
