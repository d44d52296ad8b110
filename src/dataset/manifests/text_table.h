#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "dataset/manifests/text_cells.h"

namespace stoker {

/// A manifest's cells, before their columns have types.
class TextTable {
 public:
  std::vector<std::string> names;  ///< Empty where the header gives none.
  std::vector<TextCells> columns;

  /// Call when each column has its cell. `share_read` is how far into the file the row was.
  void end_row(std::int64_t line, double share_read);

  std::int64_t rows() const { return rows_; }
  std::int64_t line_of(std::int64_t row) const;

 private:
  struct Run {  // Of rows on consecutive lines.
    std::int64_t first_row = 0;
    std::int64_t first_line = 0;
  };

  std::int64_t rows_ = 0;
  std::vector<Run> runs_;
};

}  // namespace stoker
