#pragma once

#include <algorithm>

#include "stoker/dataset.h"
#include "storage/location.h"

namespace stoker {

/// Whether opening what a column names is likely to be a trip to a server. A local manifest may list URLs.
inline bool has_remote_media(const Dataset& data, const Column& cells) {
  const Column& items = cells.items();
  return std::ranges::any_of(data.roots(), is_remote) ||
         (items.type() == ColumnType::kText && items.size() > 0 && is_remote(items.text_at(0)));
}

}  // namespace stoker
