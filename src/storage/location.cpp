#include "storage/location.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/text.h"

namespace stoker {
namespace {

bool is_web(std::string_view scheme) { return scheme == "http" || scheme == "https"; }

// What S3, Google Cloud Storage, CloudFront and Azure sign a URL with. It changes while the object does not.
bool is_part_of_signature(const std::string& name) {
  constexpr std::array<std::string_view, 19> kNames = {"awsaccesskeyid",
                                                       "googleaccessid",
                                                       "signature",
                                                       "expires",
                                                       "policy",
                                                       "key-pair-id",
                                                       "sig",
                                                       "se",
                                                       "st",
                                                       "sp",
                                                       "sv",
                                                       "sr",
                                                       "spr",
                                                       "skoid",
                                                       "sktid",
                                                       "skt",
                                                       "ske",
                                                       "sks",
                                                       "skv"};
  return name.starts_with("x-amz-") || name.starts_with("x-goog-") ||
         std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

}  // namespace

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       c == '-' || c == '.' || c == '_' || c == '~';
    if (plain || kept.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned byte = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

bool is_url(std::string_view location) {
  const std::size_t end = location.find("://");
  // One letter is a Windows drive.
  if (end == std::string_view::npos || end < 2 || !std::isalpha(static_cast<unsigned char>(location[0]))) {
    return false;
  }
  return std::all_of(location.begin(), location.begin() + end,
                     [](unsigned char c) { return std::isalnum(c) || c == '+' || c == '-' || c == '.'; });
}

std::string scheme_of(std::string_view location) {
  return is_url(location) ? ascii_lower(location.substr(0, location.find("://"))) : "file";
}

bool is_remote(std::string_view location) { return scheme_of(location) != "file"; }

std::string local_path(std::string_view location) {
  if (!is_url(location)) return std::string(location);
  for (const std::string_view prefix : {"file:///", "file://localhost/"}) {
    if (ascii_lower(location.substr(0, prefix.size())) == prefix)
      return percent_decoded(location.substr(prefix.size() - 1));
  }
  throw DataError(without_secrets(location), "is neither a local path nor a URL of the form file:///PATH");
}

std::string join_location(std::string_view folder, std::string_view name) {
  const std::string scheme = scheme_of(folder);
  const bool escaped = is_web(scheme) || (scheme == "file" && is_url(folder));
  // A token in the query may be good for the whole folder.
  const std::size_t query = is_web(scheme) ? std::min(folder.find('?'), folder.size()) : folder.size();
  const std::string_view path = folder.substr(0, query);
  return fmt::format("{}{}{}{}", path, path.empty() || path.ends_with('/') ? "" : "/",
                     escaped ? percent_encoded(name, "/") : std::string(name), folder.substr(query));
}

std::string stable_location(std::string_view url) {
  const std::size_t mark = std::min(url.find('?'), url.size());
  std::string whole;
  std::string unsigned_part;
  bool is_signed = false;
  for (std::string_view rest = url.substr(mark); !rest.empty();) {
    const std::string_view pair = rest.substr(1, rest.find('&', 1) - 1);
    rest.remove_prefix(pair.size() + 1);
    const std::string name = ascii_lower(pair.substr(0, pair.find('=')));
    is_signed = is_signed || name.ends_with("signature") || name == "sig";
    (whole += pair) += '&';
    if (!is_part_of_signature(name)) (unsigned_part += pair) += '&';
  }
  const std::string& query = is_signed ? unsigned_part : whole;
  std::string path = without_secrets(url.substr(0, mark));
  if (query.empty()) return path;
  const XXH128_hash_t hash = XXH3_128bits(query.data(), query.size());
  return fmt::format("{}?{:016x}{:016x}", path, hash.high64, hash.low64);
}

std::size_t end_of_password(std::string_view url) {
  constexpr std::size_t kShortestKey = 20;
  const std::size_t host = url.find("://") + 3;
  const std::size_t slash = url.find('/', host);
  const std::size_t colon = url.find(':', host);
  if (const std::size_t at = url.substr(0, slash).rfind('@'); at != url.npos)
    return colon < at ? at : url.npos;
  // Half of all AWS secret keys hold a slash, which makes their second part look like the path.
  const std::size_t at = url.find('@', host);
  if (colon > slash || at == url.npos || at < colon + kShortestKey) return url.npos;
  const bool is_port = url.find_first_not_of("0123456789", colon + 1) == slash && slash > colon + 1;
  const std::string_view key = url.substr(colon + 1, at - colon - 1);
  return !is_port && key.find_first_of(".:-_]") == key.npos ? at : url.npos;
}

std::string without_secrets(std::string_view location) {
  std::string shown(location);
  if (!is_remote(location) || scheme_of(location) == "volume") return shown;
  const std::size_t host = shown.find("://") + 3;
  const std::string scheme = scheme_of(location);
  std::size_t at = end_of_password(shown);
  // Elsewhere, a name without a password may be a container's, as in abfs://container@account.
  if (at == std::string::npos && is_web(scheme)) at = shown.substr(0, shown.find('/', host)).rfind('@');
  if (at != std::string::npos) shown.erase(host, at + 1 - host);
  // In an S3 key, a question mark is a letter like any other.
  const std::size_t query = scheme.starts_with("s3") ? std::string::npos : shown.find('?');
  if (query != std::string::npos && (is_web(scheme) || shown.find('=', query) != std::string::npos))
    shown.replace(query + 1, std::string::npos, "...");
  return shown;
}

}  // namespace stoker
