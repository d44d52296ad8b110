#include "dataset/manifests/column_types.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "dataset/manifests/text_stream.h"
#include "dataset/numbers.h"
#include "dataset/rows.h"

namespace stoker {
namespace {

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();
constexpr std::int64_t kLargestExact = std::int64_t{1} << 53;

bool is_always_text(std::string_view name) {
  return is_one_of(name, {"path", "file_name", "caption", "text"});
}
bool is_label(std::string_view name) { return is_one_of(name, {"label", "labels"}); }

std::optional<Column> as_bools(const Column& texts) {
  std::vector<std::uint8_t> values;
  std::vector<std::int64_t> gaps;
  for (std::int64_t row = 0; row < texts.size(); ++row) {
    poll_at(row);
    const std::string_view text = texts.text_at(row);
    if (text.empty()) gaps.push_back(row);
    if (!is_one_of(text, {"true", "false", ""})) return std::nullopt;
    values.push_back(is_one_of(text, {"true"}));
  }
  if (gaps.size() == values.size()) return std::nullopt;
  if (gaps.empty()) return Column::of_bools(std::move(values));
  std::vector<double> floats(values.begin(), values.end());
  for (const std::int64_t row : gaps) floats[row] = kMissing;
  return Column::of_floats(std::move(floats));
}

// Nothing unless every cell is a number or missing, and no digit of any would be lost.
std::optional<Column> as_numbers(const Column& texts, Notation notation, bool labels) {
  std::vector<std::int64_t> ints;  // Until a cell is no integer; then all move to `floats`.
  std::vector<double> floats;
  bool any_number = false;
  bool any_inexact = false;
  for (std::int64_t row = 0; row < texts.size(); ++row) {
    poll_at(row);
    const std::string_view text = texts.text_at(row);
    std::optional<Number> number = parse_number(text, notation);
    if (number ? number->zero_padded && !labels : !is_missing(text)) return std::nullopt;
    any_number = any_number || number;
    Number cell = number.value_or(Number{.value = kMissing});
    if (labels && !cell.integer && std::abs(cell.value) < 1e15 && cell.value == std::trunc(cell.value)) {
      cell.integer = static_cast<std::int64_t>(cell.value);
    }
    any_inexact =
        any_inexact || (cell.integer && (*cell.integer > kLargestExact || *cell.integer < -kLargestExact));
    if (cell.integer && floats.empty()) {
      ints.reserve(texts.size());
      ints.push_back(*cell.integer);
    } else {
      floats.reserve(texts.size());
      if (floats.empty()) std::copy(ints.begin(), ints.end(), std::back_inserter(floats));
      floats.push_back(cell.value);
    }
  }
  if (!any_number || (any_inexact && !floats.empty())) return std::nullopt;
  return floats.empty() ? Column::of_ints(std::move(ints)) : Column::of_floats(std::move(floats));
}

std::optional<std::int64_t> first_row_with(const Column& texts, char mark) {
  const std::size_t at = texts.text_bytes().find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  const auto offsets = texts.text_offsets();
  return std::upper_bound(offsets.begin(), offsets.end(), static_cast<std::int64_t>(at)) - offsets.begin() -
         1;
}

// A column whose meaning depends on the decimal mark.
struct Undecided {
  std::size_t column = 0;
  Column texts;
  Column with_point;
  Column with_comma;
  std::optional<std::int64_t> doubtful_row;  // None where a decimal point can be taken for granted.
};

// Spreadsheets part cells with semicolons where the comma is decimal.
bool comma_is_likely(const NumberStyle& style) { return style.delimiter == ";"; }

// "1.250" is a fraction, unless the file may have decimal commas and it stands among whole numbers like
// "980".
std::optional<std::int64_t> doubtful_row(const Column& texts, const NumberStyle& style) {
  if (const auto row = first_row_with(texts, ',')) return row;
  bool doubtful = comma_is_likely(style);
  for (std::int64_t row = 0; row < texts.size() && !doubtful && style.delimiter != ","; ++row) {
    poll_at(row);
    doubtful = parse_number(texts.text_at(row), Notation::kPlain).value_or(Number{}).integer.has_value();
  }
  return doubtful ? first_row_with(texts, '.') : std::nullopt;
}

}  // namespace

Column typed_column(std::string_view name, const Column& texts) {
  if (is_always_text(name)) return texts;
  if (auto bools = as_bools(texts)) return *bools;
  return as_numbers(texts, Notation::kPlain, is_label(name)).value_or(texts);
}

NamedColumns typed_columns(TextTable table, const NumberStyle& style, const std::string& file) {
  NamedColumns columns;
  std::vector<Undecided> undecided;
  bool seen_point = false;
  bool seen_comma = false;
  for (std::size_t i = 0; i < table.names.size(); ++i) {
    const Column texts = std::move(table.columns[i]).finish();
    auto& [name, column] = columns.emplace_back(table.names[i], texts);
    if (is_always_text(name)) continue;
    const bool labels = is_label(name);
    std::optional<Column> typed = as_bools(texts);
    if (!typed) typed = as_numbers(texts, Notation::kPlain, labels);
    if (style.delimiter) {
      if (!typed) typed = as_numbers(texts, Notation::kPoint, labels);
      const bool has_mark = first_row_with(texts, ',') || first_row_with(texts, '.');
      const auto with_comma = has_mark ? as_numbers(texts, Notation::kComma, labels) : std::nullopt;
      // "3,7" may be two labels.
      if (with_comma && (typed || style.decimal || (labels && !comma_is_likely(style)))) {
        undecided.push_back({i, texts, typed.value_or(texts), *with_comma, doubtful_row(texts, style)});
      } else if (with_comma) {
        typed = with_comma;
        seen_comma = true;
      } else if (typed && has_mark) {
        seen_point = true;
      }
    }
    if (typed) column = *typed;
  }

  std::optional<char> decimal = style.decimal;
  if (!decimal && seen_point != seen_comma) decimal = seen_point ? '.' : ',';
  for (const Undecided& open : undecided) {
    auto& [name, column] = columns[open.column];
    if (!decimal && open.doubtful_row) {
      fail_at_line(file, table.line_of(*open.doubtful_row),
                   fmt::format("{} in column {} can be read two ways; say which mark is decimal with "
                               "decimal=',' or decimal='.'",
                               excerpt(open.texts.text_at(*open.doubtful_row)), excerpt(name)));
    }
    column = decimal == ',' ? open.with_comma : open.with_point;
  }
  return columns;
}

}  // namespace stoker
