// Working on a table's columns before they become a Dataset.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "stoker/dataset.h"

namespace stoker {

/// The one that is spelled so; else the only one that differs just in letter case; else nothing.
std::optional<std::size_t> find_name(std::span<const std::string> names, std::string_view name);

/// By the rule of find_name(), or null.
const Column* find_column(const NamedColumns& columns, std::string_view name);

/// Replaces the column of that name, or adds one at the end.
void set_column(NamedColumns& columns, std::string_view name, Column column);

/// The rows of one table after another's. Where a table lacks a column, numbers are NaN and other cells are
/// empty. Single values join lists as lists of one, and text joins bytes as paths.
/// Throws std::invalid_argument if a column is text in one table and numbers in another.
NamedColumns stack(std::span<const NamedColumns> tables);

}  // namespace stoker
