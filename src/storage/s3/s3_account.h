// Where S3 is and who is asking: settings and credentials, from options, variables and profiles.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>

#include "stoker/stores.h"
#include "storage/per_process.h"

namespace stoker {

/// Nothing is looked up until it is needed. Any thread may use it.
class S3Account {
 public:
  S3Account(S3Options options, HttpOptions http);

  const HttpOptions& http() const { return http_; }

  /// With credentials that are good for a while yet. Throws StorageError if they cannot be had.
  S3Access access() const;
  /// The server has refused these, so the next access() looks for new ones.
  void distrust(const S3Credentials& credentials) const;
  bool may_have_provider_chain() const { return options_.credentials || options_.provider_chain; }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable refreshed;
    bool refreshing = false;
    std::optional<S3Access> access;
    std::chrono::system_clock::time_point refresh_at;
    std::chrono::system_clock::time_point distrusted_at;
    bool distrusted = false;
  };

  S3Access look_up() const;

  S3Options options_;
  HttpOptions http_;
  PerProcess<State> state_;
};

}  // namespace stoker
