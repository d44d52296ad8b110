#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace stoker {

/// Nothing unless all of `text` is one number that fits.
template <typename Number = std::uint64_t>
std::optional<Number> whole_number(std::string_view text, int base = 10) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace stoker
