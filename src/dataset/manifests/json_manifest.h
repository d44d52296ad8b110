#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "dataset/manifests/text_table.h"
#include "stoker/storage.h"

namespace stoker {

/// The arrays among one key's values, for as long as they could form a column of lists.
class JsonLists {
 public:
  void start(std::int64_t row);
  void add(std::string_view text, bool is_number);
  /// For a value that is an object, or nests deeper.
  void give_up();

  /// `cells` has every value as text. Nothing unless some are arrays, and all items are of one kind.
  std::optional<Column> finish(std::string_view name, const Column& cells) &&;

 private:
  std::vector<std::int64_t> rows_;
  std::vector<std::int64_t> starts_;
  TextCells items_;
  bool has_number_ = false;
  bool unfit_ = false;
};

struct JsonTable {
  TextTable cells;               ///< A nested value is a cell of JSON text.
  std::vector<JsonLists> lists;  ///< One for each column.
};

/// JSON Lines or a JSON array, of objects or of paths.
JsonTable read_json(const ByteSource& source);

}  // namespace stoker
