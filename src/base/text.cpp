#include "base/text.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <cstdlib>
#include <memory>

namespace stoker {
namespace {

constexpr std::string_view kNoBreakSpace = "\u00a0";

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::string mapped(std::string_view text, int options) {
  // Reordering accents takes quadratic time, and no name is this long.
  constexpr std::size_t kLongestName = 4096;
  if (text.size() > kLongestName || is_ascii(text)) return std::string(text);
  utf8proc_uint8_t* result = nullptr;
  const auto size = utf8proc_map(bytes_of(text), std::ssize(text), &result,
                                 static_cast<utf8proc_option_t>(UTF8PROC_STABLE | options));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, &std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

bool is_blank_byte(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r' || c == '\0'; }

}  // namespace

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), to_lower);
  return lower;
}

bool is_ascii(std::string_view text) {
  unsigned char seen = 0;
  for (const char c : text) seen |= static_cast<unsigned char>(c);
  return seen < 0x80;
}

bool is_utf8(std::string_view text) {
  if (is_ascii(text)) return true;
  while (!text.empty()) {
    utf8proc_int32_t letter = 0;
    const auto size =
        bytes_of(text)[0] < 0x80 ? 1 : utf8proc_iterate(bytes_of(text), std::ssize(text), &letter);
    if (size < 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::string_view trim(std::string_view text) {
  while (!text.empty() && (is_blank_byte(text.front()) || text.starts_with(kNoBreakSpace))) {
    text.remove_prefix(is_blank_byte(text.front()) ? 1 : kNoBreakSpace.size());
  }
  while (!text.empty() && (is_blank_byte(text.back()) || text.ends_with(kNoBreakSpace))) {
    text.remove_suffix(is_blank_byte(text.back()) ? 1 : kNoBreakSpace.size());
  }
  return text;
}

std::string composed(std::string_view text) { return mapped(text, UTF8PROC_COMPOSE); }

std::string decomposed(std::string_view text) { return mapped(text, UTF8PROC_DECOMPOSE); }

std::string folded(std::string_view name) {
  return ascii_lower(mapped(name, UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD));
}

std::string excerpt(std::string_view text) {
  std::size_t size = std::min<std::size_t>({text.size(), text.find('\n'), text.find('\0'), 80});
  while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
  return fmt::format("'{}{}'", text.substr(0, size), size < text.size() ? "..." : "");
}

}  // namespace stoker
