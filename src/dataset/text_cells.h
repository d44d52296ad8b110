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

  Column finish() && { return Column::of_texts(std::move(bytes_), std::move(offsets_)); }

 private:
  std::string bytes_;
  std::vector<std::int64_t> offsets_{0};
};

}  // namespace stoker
