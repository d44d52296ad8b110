#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stoker {

enum class ColumnType { kInt, kFloat, kBool, kText };

/// The values of one column. Immutable, cheap to copy, and safe to read from any thread.
class Column {
 public:
  static Column of_ints(std::vector<std::int64_t> values);
  static Column of_floats(std::vector<double> values);
  static Column of_texts(const std::vector<std::string>& values);

  ColumnType type() const;
  std::int64_t size() const;
  std::int64_t int_at(std::int64_t row) const;  ///< Also for kBool.
  double float_at(std::int64_t row) const;      ///< NaN where the value is missing.
  std::string_view text_at(std::int64_t row) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

/// An ordered table of rows. Immutable, cheap to copy, and safe to read from any thread.
class Dataset {
 public:
  /// A folder or a manifest.
  static Dataset open(const std::string& source);
  static Dataset from_columns(std::vector<std::pair<std::string, Column>> columns);

  std::int64_t size() const;
  const std::vector<std::string>& column_names() const;
  /// Throws std::invalid_argument, listing the names, if there is no such column.
  const Column& column(std::string_view name) const;

  /// Where the media that a cell names is to be opened. May look at the file system.
  std::string locate(const Column& column, std::int64_t row) const;
  /// Which of the concatenated datasets this row came from; 0 if there was only one.
  int source_of(std::int64_t row) const;
  /// The rows that came from one source: how many, and the n-th of them.
  std::int64_t source_size(int source) const;
  std::int64_t source_row(int source, std::int64_t n) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

}  // namespace stoker
