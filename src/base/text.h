// Small operations on UTF-8 text. None depends on the locale.
#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <string_view>

namespace stoker {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + ('a' - 'A')) : c; }

std::string ascii_lower(std::string_view text);

bool is_ascii(std::string_view text);
bool is_utf8(std::string_view text);

/// Without the spaces, tabs, line ends, no-break spaces and NULs that pad its ends.
std::string_view trim(std::string_view text);

/// Whether `text` is one of the lower-case `words`, in any letter case.
template <typename Words = std::initializer_list<std::string_view>>
bool is_one_of(std::string_view text, const Words& words) {
  return std::any_of(std::begin(words), std::end(words), [&](std::string_view word) {
    return std::equal(text.begin(), text.end(), word.begin(), word.end(),
                      [](char a, char b) { return to_lower(a) == b; });
  });
}

// Unicode's NFC and NFD. Text that is not UTF-8 comes back as it is.
std::string composed(std::string_view text);
std::string decomposed(std::string_view text);

/// Equal for names that differ only in letter case, or in how their accents are stored.
std::string folded(std::string_view name);

/// In quotes, and short enough for a message.
std::string excerpt(std::string_view text);

}  // namespace stoker
