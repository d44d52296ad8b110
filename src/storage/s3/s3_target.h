// Requests about one key or bucket: their URL, their signature, and the meaning of S3's refusals.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "storage/http/http_calls.h"
#include "storage/s3/s3_account.h"

namespace stoker {

/// s3://BUCKET/KEY. The key is taken as it stands, with no escapes.
struct S3Location {
  /// Throws DataError if it names no bucket.
  explicit S3Location(const std::string& url);

  std::string bucket;
  std::string key;
};

/// Gives a request its URL and, unless the access is anonymous, its Signature Version 4.
void address_s3_request(HttpRequest& request, const S3Access& access, const S3Location& location,
                        std::chrono::system_clock::time_point now);

std::string sha256_hex(std::span<const std::byte> bytes);

/// Whether an error's code says that the store allows no such key.
bool is_about_the_key(const std::string& code);

class S3Target final : public HttpTarget {
 public:
  S3Target(std::shared_ptr<const S3Account> account, S3Location location, std::string name);

  const std::string& name() const override { return name_; }
  const HttpOptions& options() const override { return account_->http(); }

  std::string address(HttpRequest& request) const override;
  /// Learns the bucket's region, the server's time and the end of the credentials from refusals.
  bool wants_retry(const HttpRequest& request, const HttpReply& reply,
                   const std::string& basis) const override;
  std::string describe(const HttpReply& reply) const override;
  [[noreturn]] void fail_to_read(const HttpReply& reply) const override;
  /// Throws StorageError: "NAME: cannot be `done`", and why.
  [[noreturn]] void fail(const char* done, const HttpReply& reply) const;

 private:
  std::shared_ptr<const S3Account> account_;
  S3Location location_;
  std::string name_;
};

}  // namespace stoker
