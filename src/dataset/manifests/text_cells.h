#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "stoker/dataset.h"

namespace stoker {

/// A text column while it grows.
class TextCells {
 public:
  void add(std::string_view text) {
    bytes_ += text;
    offsets_.push_back(static_cast<std::int64_t>(bytes_.size()));
  }

  std::int64_t size() const { return static_cast<std::int64_t>(offsets_.size()) - 1; }

  /// Makes room for `factor` times the cells so far. Room that stays unused is never touched and so costs no
  /// memory, whereas growing by doubling would hold two copies at once.
  void expect(double factor) {
    reserve(bytes_, factor);
    reserve(offsets_, factor);
  }

  Column finish() && { return Column::of_texts(std::move(bytes_), std::move(offsets_)); }

 private:
  static void reserve(auto& values, double factor) {
    const auto needed = static_cast<std::size_t>(static_cast<double>(values.size()) * factor);
    if (needed > values.capacity()) values.reserve(needed + needed / 4);
  }

  std::string bytes_;
  std::vector<std::int64_t> offsets_{0};
};

}  // namespace stoker
