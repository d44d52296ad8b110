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

/// Memory other than the host's that a batch is put together in. Its work may be queued, and is done in
/// order.
class Destination {
 public:
  virtual ~Destination() = default;

  /// The array as it is delivered there. Pictures that are still levels become `output`, if there is one.
  virtual Array bring(const Array& array, const OutputFormat* output) = 0;

  virtual Array allocate(DType dtype, Shape shape) = 0;
  virtual void fill_with_zeros(std::byte* to, std::size_t size) = 0;
  /// From dense rows.
  virtual void copy_rows(std::byte* to, std::size_t to_stride_bytes, const std::byte* from,
                         std::size_t row_bytes, std::size_t rows) = 0;
};

/// Throws std::invalid_argument, naming the field and two origins, if the arrays do not go together. With a
/// `destination`, they have been brought there, and padding is 0.
Values collate(Cells cells, Collate how, const std::string& field, const Origin& origin,
               Destination* destination = nullptr);

/// Whether `stack` is an array of arrays like `one`.
bool is_stack_of(const Array& stack, const Array& one);

}  // namespace stoker
