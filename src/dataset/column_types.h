#pragma once

#include <optional>
#include <string>

#include "dataset/text_table.h"
#include "stoker/dataset.h"

namespace stoker {

struct NumberStyle {
  bool plain_only = false;      ///< As in JSON, where "1,5" is text.
  std::optional<char> decimal;  ///< As the user gave it.
  bool comma_likely = false;    ///< Spreadsheets part cells with semicolons where the comma is decimal.
};

/// Turns columns of numbers into numbers, and of true and false into booleans.
/// Throws DataError where a number can be read two ways and nothing in the table says which.
NamedColumns typed_columns(TextTable table, const NumberStyle& style, const std::string& file);

}  // namespace stoker
