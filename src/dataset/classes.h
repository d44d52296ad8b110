#pragma once

#include <span>
#include <string>

#include "stoker/dataset.h"

namespace stoker {

/// Makes `label` each row's position in `classes`, and `class` its name. The names are taken from `class` or
/// else `label`. Throws DataError, naming `source`, for a row whose class is not listed.
void number_classes(NamedColumns& columns, std::span<const std::string> classes, const std::string& source);

}  // namespace stoker
