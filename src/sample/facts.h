// What a batch's `info` says of each part.
#pragma once

#include <vector>

#include "sample/part.h"

namespace stoker {

struct Fact {
  const char* name = "";
  Array values;
  /// Its length follows that of the part.
  bool for_each_frame = false;
  /// What it says of padding.
  double fill = 0;
};

/// The parts of one field have the same facts, in the same order.
std::vector<Fact> facts_of(const Part& part);

/// Has the field's type and shape, with 0 for whatever depends on a file or a function. It is for batches
/// that have no part to take them from.
Part blank_part(const MediaField& field, Variables variables);

}  // namespace stoker
