#include "storage/location.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <stdexcept>

namespace stoker {
namespace {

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

}  // namespace

bool is_url(std::string_view location) {
  const std::size_t end = location.find("://");
  // One letter is a Windows drive.
  if (end == std::string_view::npos || end < 2 || !std::isalpha(static_cast<unsigned char>(location[0]))) {
    return false;
  }
  return std::all_of(location.begin(), location.begin() + end,
                     [](unsigned char c) { return std::isalnum(c) || c == '+' || c == '-' || c == '.'; });
}

std::string local_path(std::string_view location) {
  if (!is_url(location)) return std::string(location);
  for (const std::string_view prefix : {"file:///", "file://localhost/"}) {
    if (location.starts_with(prefix)) return percent_decoded(location.substr(prefix.size() - 1));
  }
  throw std::invalid_argument(fmt::format("{}: only local paths and file:/// URLs can be read", location));
}

}  // namespace stoker
