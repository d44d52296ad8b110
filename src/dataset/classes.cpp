#include "dataset/classes.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "base/text.h"
#include "dataset/columns.h"
#include "dataset/numbers.h"
#include "dataset/rows.h"
#include "stoker/errors.h"

namespace stoker {

void number_classes(NamedColumns& columns, std::span<const std::string> classes, const std::string& source) {
  const Column* found_column = find_column(columns, "class");
  if (found_column == nullptr) found_column = find_column(columns, "label");
  if (found_column == nullptr) found_column = find_column(columns, "cls");
  if (found_column == nullptr) {
    throw std::invalid_argument(
        fmt::format("classes= needs a column 'label' or 'class', but {} has neither", source));
  }

  // A row may have several labels.
  const Column cells = *found_column;
  const Column* given = &cells.items();

  // A column of numbers holds names if the classes are named by numbers, and otherwise holds positions.
  const bool is_text = given->type() == ColumnType::kText;
  const auto number_in = [](const std::string& name) { return parse_number(name, Notation::kPlain); };
  const bool by_number = !is_text && std::all_of(classes.begin(), classes.end(), number_in);
  const auto key_of = [](double number) { return fmt::format("{}", number); };
  std::unordered_map<std::string, std::int64_t> positions;
  for (std::int64_t position = 0; const std::string& name : classes) {
    const double number =
        by_number ? number_in(name).value_or(Number{}).value : static_cast<double>(position);
    if (!positions.emplace(is_text ? composed(name) : key_of(number), position++).second) {
      throw std::invalid_argument(fmt::format("classes= lists {} twice", excerpt(name)));
    }
  }

  std::vector<std::int64_t> labels(given->size());
  for (std::int64_t row = 0; row < cells.size(); ++row) {
    poll_at(row);
    for (auto [item, end] = cells.items_of(row); item < end; ++item) {
      const std::string key = is_text ? composed(given->text_at(item)) : key_of(given->float_at(item));
      const auto found = positions.find(key);
      if (found == positions.end()) {
        throw DataError(
            source, fmt::format("the class {} is not among the {} in classes=", excerpt(key), classes.size()),
            row);
      }
      labels[item] = found->second;
    }
  }
  Column names = Column::of_texts({classes.begin(), classes.end()}).take(labels);
  set_column(columns, "label", cells.with_items(Column::of_ints(std::move(labels))));
  set_column(columns, "class", cells.with_items(std::move(names)));
}

Dataset Dataset::with_classes(std::span<const std::string> classes) const {
  NamedColumns table = columns();
  number_classes(table, classes, "the dataset");
  return with_columns(table);
}

}  // namespace stoker
