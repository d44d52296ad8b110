// http:// and https:// URLs, presigned ones included.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "storage/backends.h"
#include "storage/http/http_source.h"
#include "storage/location.h"
#include "storage/s3/s3_replies.h"

namespace stoker {
namespace {

// As a browser does, escapes what may not stand in a URL, and leaves the escapes that are there.
std::string sendable(std::string_view url) {
  const std::size_t path = std::min(url.find_first_of("/?", url.find("://") + 3), url.size());
  return std::string(url.substr(0, path)) + percent_encoded(url.substr(path), "%/?#[]@:!$&'()*+,;=");
}

bool has_host_and_port(std::string_view url) {
  std::string_view host = url.substr(url.find("://") + 3);
  host = host.substr(0, host.find_first_of("/?#"));
  host.remove_prefix(host.rfind('@') + 1);
  const std::size_t colon = host.find(':', host.starts_with('[') ? host.find(']') : 0);
  const std::string_view port = colon == host.npos ? "" : host.substr(colon + 1);
  return !host.empty() && colon != 0 && host.find_first_of(" \t\r\n\\<>\"") == host.npos &&
         port.size() <= 5 && port.find_first_not_of("0123456789") == port.npos;
}

// Unlike a refusal of one object, these hold for every URL that was signed alike.
bool is_about_the_signature(const std::string& code) {
  constexpr std::array<std::string_view, 6> kCodes = {"InvalidAccessKeyId",   "SignatureDoesNotMatch",
                                                      "InvalidToken",         "InvalidTokenId",
                                                      "AuthenticationFailed", "InvalidKey"};
  return std::find(kCodes.begin(), kCodes.end(), code) != kCodes.end();
}

class WebObject final : public HttpTarget {
 public:
  WebObject(const std::string& url, std::shared_ptr<const HttpOptions> options)
      : url_(sendable(url)), name_(without_secrets(url)), options_(std::move(options)) {
    if (url_.find('\0') != std::string::npos)
      throw DataError(name_.substr(0, name_.find('\0')), "the URL holds a NUL byte");
    if (!has_host_and_port(url_)) throw DataError(name_, "is not of the form http://HOST:PORT/PATH");
  }

  const std::string& name() const override { return name_; }
  const HttpOptions& options() const override { return *options_; }

  std::string address(HttpRequest& request) const override {
    request.url = url_;
    request.follow_redirects = true;
    request.ca_bundle = options_->ca_bundle;
    for (const auto& [name, value] : options_->headers) request.headers.emplace(ascii_lower(name), value);
    return "";
  }

  std::string describe(const HttpReply& reply) const override {
    const S3Error error = parse_s3_error(reply.body);
    return fmt::format("HTTP {}{}{}", reply.status, error.code.empty() ? "" : " ", error.code);
  }

  [[noreturn]] void fail_to_read(const HttpReply& reply) const override {
    if (reply.status == 404 || reply.status == 410)
      throw DataError(name_, fmt::format("no such file ({})", describe(reply)));
    const S3Error error = parse_s3_error(reply.body);
    if (ascii_lower(error.code + error.message).find("expired") != std::string::npos)
      throw StorageError(fmt::format("{}: the URL has expired, and must be signed again", name_));
    if (is_about_the_signature(error.code))
      throw AccessRefused(fmt::format("{}: the URL's signature is refused ({})", name_, describe(reply)));
    if (reply.status == 400 || reply.status == 405 || reply.status == 414)
      throw DataError(name_, fmt::format("is no URL that its server gives a file for ({})", describe(reply)));
    if (reply.status == 403 || reply.status == 451)
      throw DataError(name_, fmt::format("may not be read ({})", describe(reply)));
    throw StorageError(
        fmt::format("{}: cannot be read ({}){}", name_, describe(reply),
                    reply.status == 401 ? "; give the server's token in the headers of storage=" : ""));
  }

 private:
  std::string url_;
  std::string name_;
  std::shared_ptr<const HttpOptions> options_;
};

class WebStorage final : public Storage {
 public:
  explicit WebStorage(HttpOptions options) {
    for (const auto& [name, value] : options.headers) {
      if (name.empty() || percent_encoded(name) != name || value.find_first_of("\r\n\0", 0, 3) != value.npos)
        throw std::invalid_argument("an HTTP header needs a plain name, and a value of one line");
    }
    if (options.ca_bundle.empty()) options.ca_bundle = environment("SSL_CERT_FILE");
    options_ = std::make_shared<HttpOptions>(std::move(options));
  }

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return open_and_read(location, {});
  }

  std::shared_ptr<ByteSource> open_and_read(const std::string& location,
                                            std::span<std::byte> first) const override {
    // A URL that is signed for GET is refused for HEAD.
    return open_http_source(std::make_shared<WebObject>(location, options_), stable_location(location), first,
                            /*try_head=*/false);
  }

 private:
  std::shared_ptr<const HttpOptions> options_;
};

}  // namespace

std::shared_ptr<const Storage> web_storage(HttpOptions options) {
  return std::make_shared<WebStorage>(std::move(options));
}

}  // namespace stoker
