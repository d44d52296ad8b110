// The numbers of a field that come from the row or from the caller's functions.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/random.h"
#include "stoker/context.h"
#include "stoker/fields.h"

namespace stoker {

/// Settles one field's variables for one sample. A column's number that cannot be used is a DataError, and a
/// function's is a std::invalid_argument.
struct Variables {
  /// These must outlive it.
  std::span<const Variable> all;
  /// What hooks are shown. Planning adds to it as it goes.
  Context context;
  std::function<std::vector<double>(const std::string& column)> read_column;
  /// How many media the cell holds. A column of as many seconds gives each its own window.
  std::size_t items = 1;

  /// Sets the field's own numbers, and not those of its frames and ops.
  void settle(Video& video, Key key) const;
  void settle(Audio& audio, Key key) const;
  void settle(Frames& frames, Key key) const;
  void settle(Op& op, int position, Key key) const;

  bool has_hooks() const;
  bool sets(std::string_view parameter) const;
  /// Throws std::invalid_argument, naming the sample, for what one of the caller's functions did.
  [[noreturn]] void blame_function(const std::string& reason) const;
};

/// Throws std::invalid_argument if a variable stands for nothing in the field.
void check_variables(const Video& video);
void check_variables(const Audio& audio);

}  // namespace stoker
