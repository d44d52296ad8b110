#include "storage/s3/s3_target.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <unordered_map>
#include <utility>

#include "storage/backends.h"
#include "storage/location.h"
#include "storage/s3/s3_replies.h"

namespace stoker {
namespace {

using Clock = std::chrono::system_clock;
using Digest = std::array<unsigned char, 32>;

constexpr const char* kDefaultRegion = "us-east-1";

std::string hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

Digest hmac(std::span<const unsigned char> key, std::string_view text) {
  const auto inside = enter_libraries();
  Digest digest{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(),
           nullptr) == nullptr) {
    throw StorageError("OpenSSL cannot compute HMAC-SHA256");
  }
  return digest;
}

// With a dot, the host would not match AWS's certificate.
bool fits_a_host_name(const std::string& bucket, bool dots) {
  return bucket.size() <= 63 && std::all_of(bucket.begin(), bucket.end(), [&](char c) {
           return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || (dots && c == '.');
         });
}

void sign(HttpRequest& request, const std::string& path, const std::string& query,
          const S3Credentials& credentials, const std::string& region, Clock::time_point now) {
  const std::time_t seconds = Clock::to_time_t(now);
  std::tm utc{};
  ::gmtime_r(&seconds, &utc);
  const std::string day = fmt::format("{:04}{:02}{:02}", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday);
  const std::string time = fmt::format("{}T{:02}{:02}{:02}Z", day, utc.tm_hour, utc.tm_min, utc.tm_sec);
  const std::string payload = sha256_hex(request.body);
  request.headers["x-amz-date"] = time;
  request.headers["x-amz-content-sha256"] = payload;
  if (!credentials.session_token.empty()) request.headers["x-amz-security-token"] = credentials.session_token;

  std::string lines;
  std::string names;
  for (const auto& [name, value] : request.headers) {
    if (name == "range") continue;  // Caches on the way may change it.
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, path, query, lines, names, payload);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const std::string secret = "AWS4" + credentials.secret_key;
  Digest key = hmac({reinterpret_cast<const unsigned char*>(secret.data()), secret.size()}, day);
  for (const std::string_view part : {region.c_str(), "s3", "aws4_request"}) key = hmac(key, part);
  const Digest signature = hmac(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope,
                                                 sha256_hex(std::as_bytes(std::span(canonical)))));
  request.headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", credentials.access_key,
                  scope, names, hex(signature));
}

// What servers have told this process about each bucket.
class Buckets {
 public:
  struct Facts {
    std::string region;
    std::chrono::seconds clock_lead{};
  };

  template <typename Change>
  Facts update(const S3Access& access, const std::string& bucket, Change change) {
    const std::lock_guard lock(mutex_);
    Facts& facts = buckets_[access.endpoint + "\n" + bucket];
    change(facts);
    return facts;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Facts> buckets_;
};

std::string basis_of(const S3Access& access, const Buckets::Facts& facts) {
  return fmt::format("{}\n{}\n{}\n{}", facts.region.empty() ? access.region : facts.region,
                     facts.clock_lead.count() / 60, access.credentials.access_key,
                     access.credentials.session_token);
}

bool is_about_credentials(const std::string& code) {
  return code == "ExpiredToken" || code == "InvalidToken" || code == "TokenRefreshRequired" ||
         code == "InvalidAccessKeyId" || code == "InvalidTokenId" || code == "SignatureDoesNotMatch";
}

}  // namespace

std::string sha256_hex(std::span<const std::byte> bytes) {
  const auto inside = enter_libraries();
  Digest digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1)
    throw StorageError("OpenSSL cannot compute SHA-256");
  return hex(digest);
}

bool is_about_the_key(const std::string& code) {
  return code == "KeyTooLongError" || code == "XMinioInvalidObjectName" ||
         code == "XMinioInvalidResourceName";
}

S3Location::S3Location(const std::string& url) {
  const std::string_view rest = std::string_view(url).substr(url.find("://") + 3);
  const std::size_t slash = std::min(rest.find('/'), rest.size());
  bucket = rest.substr(0, slash);
  key = rest.substr(std::min(slash + 1, rest.size()));
  if (bucket.find('@') != std::string::npos || end_of_password(url) != std::string::npos)
    throw DataError(url.substr(0, url.find("://") + 3) + url.substr(url.rfind('@') + 1),
                    "credentials belong in storage= or the AWS_* variables, not in the URL");
  if (bucket.empty() || percent_encoded(bucket, ":") != bucket || bucket.starts_with('.'))
    throw DataError(without_secrets(url), "is not of the form s3://BUCKET/KEY");
}

void address_s3_request(HttpRequest& request, const S3Access& access, const S3Location& location,
                        Clock::time_point now) {
  const std::string region = access.region.empty() ? kDefaultRegion : access.region;
  const std::string endpoint = !access.endpoint.empty() ? access.endpoint
                                                        : fmt::format("https://s3.{}.amazonaws.com{}", region,
                                                                      region.starts_with("cn-") ? ".cn" : "");
  const std::size_t host_start = endpoint.find("://") + 3;
  const std::size_t host_end = std::min(endpoint.find('/', host_start), endpoint.size());
  std::string host = endpoint.substr(host_start, host_end - host_start);
  std::string path = endpoint.substr(host_end);
  if (access.virtual_host && fits_a_host_name(location.bucket, /*dots=*/scheme_of(endpoint) == "http")) {
    host = location.bucket + "." + host;
    path += "/" + percent_encoded(location.key, "/");
  } else {
    path += "/" + percent_encoded(location.bucket);
    if (!location.key.empty()) path += "/" + percent_encoded(location.key, "/");
  }
  std::string query;
  for (const auto& [name, value] : request.query)
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", name, percent_encoded(value));

  request.url =
      fmt::format("{}{}{}{}{}", endpoint.substr(0, host_start), host, path, query.empty() ? "" : "?", query);
  request.headers["host"] = host;
  request.ca_bundle = access.ca_bundle;
  if (!access.credentials.access_key.empty()) sign(request, path, query, access.credentials, region, now);
}

S3Target::S3Target(std::shared_ptr<const S3Account> account, S3Location location, std::string name)
    : account_(std::move(account)), location_(std::move(location)), name_(std::move(name)) {}

std::string S3Target::address(HttpRequest& request) const {
  S3Access access = account_->access();
  const auto facts = process_wide<Buckets>().update(access, location_.bucket, [](const auto&) {});
  if (!facts.region.empty()) access.region = facts.region;
  address_s3_request(request, access, location_, Clock::now() + facts.clock_lead);
  return basis_of(access, facts);
}

bool S3Target::wants_retry(const HttpRequest& request, const HttpReply& reply,
                           const std::string& basis) const {
  // The end of a multipart upload says 200 at once, and may then fail in its body.
  if (reply.ok() && request.method != "POST") return false;
  const S3Error error = parse_s3_error(reply.body);
  if (error.code == "RequestTimeout" || error.code == "InternalError" || error.code == "SlowDown" ||
      error.code == "ServiceUnavailable" || error.code == "IncompleteBody" ||
      (error.code == "ConditionalRequestConflict" && request.method == "PUT")) {
    return true;
  }
  if (reply.ok()) return false;
  if (is_about_credentials(error.code)) account_->distrust(account_->access().credentials);
  const S3Access access = account_->access();
  const auto facts = process_wide<Buckets>().update(access, location_.bucket, [&](Buckets::Facts& known) {
    const std::string region =
        error.region.empty() ? std::string(reply.header("x-amz-bucket-region")) : error.region;
    const bool misplaced = reply.status == 301 || reply.status == 307 || reply.status == 400;
    if (misplaced && !region.empty() && fits_a_host_name(region, /*dots=*/false)) known.region = region;
    const std::time_t server_time = curl_getdate(std::string(reply.header("date")).c_str(), nullptr);
    if (error.code == "RequestTimeTooSkewed" && server_time > 0 && server_time < std::time_t{1} << 32)
      known.clock_lead = std::chrono::seconds(server_time - Clock::to_time_t(Clock::now()));
  });
  return basis_of(access, facts) != basis;
}

std::string S3Target::describe(const HttpReply& reply) const {
  auto [code, message, region] = parse_s3_error(reply.body);
  if (code.empty()) return fmt::format("HTTP {}", reply.status);
  // The words about a bad header or token may quote it.
  const S3Credentials credentials = account_->access().credentials;
  for (const std::string& secret :
       {credentials.access_key, credentials.secret_key, credentials.session_token}) {
    if (!secret.empty() && message.find(secret.substr(0, 16)) != std::string::npos) message.clear();
  }
  return fmt::format("HTTP {} {}{}{}", reply.status, code, message.empty() ? "" : ": ", message);
}

void S3Target::fail_to_read(const HttpReply& reply) const {
  const std::string code = parse_s3_error(reply.body).code;
  if (code == "NoSuchBucket")
    throw DataError(name_, fmt::format("there is no bucket '{}'", location_.bucket));
  if (reply.status == 404) throw DataError(name_, "no such file");
  if (code == "InvalidObjectState")
    throw DataError(name_, "is archived, and must be restored before it is read");
  if (is_about_the_key(code))
    throw DataError(name_, fmt::format("is no key that the store allows ({})", describe(reply)));
  // S3 says the same of a missing key, to those who may not list the bucket.
  if (code == "AccessDenied" && !account_->access().credentials.access_key.empty())
    throw DataError(name_, fmt::format("is missing, or may not be read ({})", describe(reply)));
  fail("read", reply);
}

void S3Target::fail(const char* done, const HttpReply& reply) const {
  const char* remedy = "";
  if ((reply.status == 401 || reply.status == 403) && account_->access().credentials.access_key.empty()) {
    remedy =
        account_->may_have_provider_chain()
            ? "; the request had no credentials: give them in storage=, the AWS_* variables or a profile"
            : "; no credentials were found in storage=, the AWS_* variables or a profile, and those of a "
              "machine's role need the AWS SDK: pip install botocore";
  }
  const std::string message = fmt::format("{}: cannot be {} ({}){}", name_, done, describe(reply), remedy);
  if (parse_s3_error(reply.body).code == "AccessDenied") throw AccessRefused(message);
  throw StorageError(message);
}

}  // namespace stoker
