#include "storage/location.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <stdexcept>

namespace stoker {
namespace {

bool is_web(std::string_view scheme) { return scheme == "http" || scheme == "https"; }

}  // namespace

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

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
  throw std::invalid_argument(
      fmt::format("{}: only local paths and file:/// URLs can be read", without_secrets(location)));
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

std::string without_secrets(std::string_view location) {
  std::string shown(location);
  if (!is_remote(location)) return shown;
  const std::size_t host = shown.find("://") + 3;
  const std::size_t at = std::string_view(shown).substr(0, shown.find('/', host)).rfind('@');
  // Without a colon it may be a container's name, as in abfs://container@account.
  const bool web = is_web(scheme_of(location));
  if (at != std::string::npos && (web || shown.find(':', host) < at)) shown.erase(host, at + 1 - host);
  if (const std::size_t query = shown.find('?'); web && query != std::string::npos)
    shown.replace(query + 1, std::string::npos, "...");
  return shown;
}

}  // namespace stoker
