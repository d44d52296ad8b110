// Numbers as people write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace stoker {

enum class Notation {
  kPlain,  ///< 1234.5
  kPoint,  ///< Also 1,234.5 and 1 234.5
  kComma,  ///< 1234,5 and 1.234,5 and 1 234,5
};

struct Number {
  double value = 0;
  std::optional<std::int64_t> integer;  ///< Where it has neither fraction nor exponent.
  bool zero_padded = false;             ///< Like 007, which is more often a name than a number.
};

/// Nothing for other text, and for an integer beyond 64 bits.
std::optional<Number> parse_number(std::string_view text, Notation notation);

/// In any notation.
bool is_number(std::string_view text);

/// Empty, or one of the words with which tools mark a missing number.
bool is_missing(std::string_view text);

}  // namespace stoker
