// Joining the arrays of a batch's samples.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "stoker/loader.h"

namespace stoker {

struct Cells {
  /// For each sample, its one array; or with `are_lists`, any number.
  std::vector<std::vector<Array>> arrays;
  bool are_lists = false;
  /// Gives the type and the shape if there is no array at all.
  Array blank;
  /// What padding is. Only int64, float64 and bool can have another than 0.
  double fill = 0;
};

/// Says where an array came from.
using Origin = std::function<std::string(std::size_t sample, std::size_t item)>;

/// Throws std::invalid_argument, naming the field and two origins, if the arrays do not go together.
Values collate(Cells cells, Collate how, const std::string& field, const Origin& origin);

/// Whether `stack` is an array of arrays like `one`.
bool is_stack_of(const Array& stack, const Array& one);

}  // namespace stoker
