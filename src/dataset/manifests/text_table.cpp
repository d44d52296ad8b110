#include "dataset/manifests/text_table.h"

#include <algorithm>

namespace stoker {

void TextTable::end_row(std::int64_t line, double share_read) {
  if (runs_.empty() || line - runs_.back().first_line != rows_ - runs_.back().first_row) {
    runs_.push_back({rows_, line});
  }
  // The first few rows say too little about the rest to reserve memory by.
  if (++rows_ % 65536 == 0 && share_read > 0.05) {
    for (TextCells& column : columns) column.expect(1 / share_read);
  }
}

std::int64_t TextTable::line_of(std::int64_t row) const {
  const Run& run = *(
      std::partition_point(runs_.begin(), runs_.end(), [&](const Run& r) { return r.first_row <= row; }) - 1);
  return run.first_line + row - run.first_row;
}

}  // namespace stoker
