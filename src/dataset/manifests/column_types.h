#pragma once

#include <optional>
#include <string>

#include "dataset/manifests/text_table.h"
#include "stoker/dataset.h"

namespace stoker {

struct NumberStyle {
  std::optional<std::string> delimiter;  ///< None for JSON, whose numbers have one notation.
  std::optional<char> decimal;           ///< As the user gave it.
};

/// Turns columns of numbers into numbers, and of true and false into booleans.
/// Throws DataError where a number can be read two ways and nothing in the table says which.
NamedColumns typed_columns(TextTable table, const NumberStyle& style, const std::string& file);

/// One column by the same rules, with numbers as JSON writes them.
Column typed_column(std::string_view name, const Column& texts);

}  // namespace stoker
