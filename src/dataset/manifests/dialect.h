// Working out how a delimited manifest is laid out, from its first rows.
//
// The anchor is the file name: a cell that ends in a media extension marks a row of data, and the right
// delimiter is the one that sets such cells free. Tables without any fall back on their shape.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stoker/dataset.h"
#include "stoker/storage.h"

namespace stoker {

struct Dialect {
  std::string delimiter;
  std::vector<std::string> names;   ///< One for each column. Empty where the header gives none.
  std::vector<std::string> header;  ///< As written, if there is one.
  std::int64_t first_line = 1;      ///< Of the header, or else of the data.
  std::size_t path_column = 0;      ///< Which column may hold spaces although spaces delimit.
  bool paths_have_extensions = false;
};

/// Throws DataError where the layout is ambiguous and `options` do not settle it.
Dialect detect_dialect(const ByteSource& source, const OpenOptions& options);

}  // namespace stoker
