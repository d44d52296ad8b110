#include "dataset/numbers.h"

#include <charconv>
#include <cmath>
#include <string>

#include "base/text.h"

namespace stoker {
namespace {

std::optional<Number> parse_plain(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const std::string_view digits = text.substr(text.starts_with('-') ? 1 : 0);
  if (digits.empty()) return std::nullopt;
  Number number{.zero_padded = digits.size() > 1 && digits[0] == '0' && is_digit(digits[1])};
  const char* end = text.data() + text.size();
  std::int64_t integer = 0;
  if (const auto [stop, error] = std::from_chars(text.data(), end, integer); stop == end) {
    if (error != std::errc()) return std::nullopt;
    number.integer = integer;
    number.value = static_cast<double>(integer);
    return number;
  }
  const auto [stop, error] = std::from_chars(text.data(), end, number.value);
  if (stop != end || error != std::errc() || std::isnan(number.value)) return std::nullopt;
  return number;
}

// The size of the thousands separator at the start of `text`, or 0.
std::size_t separator_size(std::string_view text, char mark) {
  if (text.starts_with(mark)) return 1;
  // Not a plain space, which also parts the numbers of a list.
  for (const std::string_view separator : {"\u00a0", "\u202f", "'", "\u2019"}) {
    if (text.starts_with(separator)) return separator.size();
  }
  return 0;
}

// East Asian keyboards type U+FF01 and up in place of '!' and up.
std::string without_full_width(std::string_view text) {
  std::string narrow;
  while (!text.empty()) {
    const bool is_wide = text.size() >= 3 && text.starts_with("\xef\xbc");
    narrow += is_wide ? static_cast<char>(' ' + (text[2] & 0x3f)) : text[0];
    text.remove_prefix(is_wide ? 3 : 1);
  }
  return narrow;
}

std::optional<std::string> in_plain_notation(std::string_view text, char decimal, char thousands) {
  std::string plain;
  const auto take_digits = [&] {
    const std::size_t count = std::find_if_not(text.begin(), text.end(), is_digit) - text.begin();
    plain += text.substr(0, count);
    text.remove_prefix(count);
    return count;
  };
  if (text.starts_with('-') || text.starts_with('+')) {
    plain += text.front();
    text.remove_prefix(1);
  }
  const bool starts_with_zero = text.starts_with('0');
  const std::size_t leading = take_digits();
  while (const std::size_t size = separator_size(text, thousands)) {
    text.remove_prefix(size);
    if (leading == 0 || leading > 3 || starts_with_zero || take_digits() != 3) return std::nullopt;
  }
  if (text.starts_with(decimal)) {
    plain += '.';
    text.remove_prefix(1);
  }
  return plain.append(text);
}

}  // namespace

std::optional<Number> parse_number(std::string_view text, Notation notation) {
  if (notation == Notation::kPlain) return parse_plain(text);
  constexpr std::size_t kLongestNumber = 128;
  if (text.size() > kLongestNumber) return std::nullopt;
  const std::string narrow = without_full_width(text);
  const auto plain = notation == Notation::kPoint ? in_plain_notation(narrow, '.', ',')
                                                  : in_plain_notation(narrow, ',', '.');
  return plain ? parse_plain(*plain) : std::nullopt;
}

bool is_number(std::string_view text) {
  return parse_number(text, Notation::kPoint) || parse_number(text, Notation::kComma);
}

bool is_missing(std::string_view text) {
  return text.empty() || is_one_of(text, {"nan", "-nan", "na", "n/a", "<na>", "null", "none", "\\n", "#n/a",
                                          "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"});
}

}  // namespace stoker
