// Single values out of Arrow's arrays, whatever their layout.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/arrow.h"

namespace stoker {

/// A field of a schema, with its format parsed.
struct ArrowType {
  /// Throws std::invalid_argument for a type that has no counterpart in a column.
  explicit ArrowType(const ArrowSchema& schema, int depth = 0);

  enum class Kind {
    kNull,
    kBool,
    kSigned,
    kUnsigned,
    kFloat,
    kDecimal,
    kSeconds,
    kDate,
    kTimestamp,
    kText,
    kBytes,
    kList,
    kMap,
    kStruct,
    kDictionary,
    kRuns
  };
  enum class Layout { kFixed, kOffsets, kViews };

  std::string name;
  Kind kind = Kind::kNull;
  Layout layout = Layout::kFixed;
  std::int64_t width = 0;  ///< The bytes of a number or an offset, or the length of every text or list.
  std::int64_t scale = 0;  ///< The digits after the point.
  bool is_utc = false;
  std::vector<ArrowType> children;  ///< A dictionary has its indices, then its values.

  /// The type of the values behind any dictionaries and runs.
  const ArrowType& plain() const;
  /// Of a struct, or null.
  const ArrowType* child(std::string_view wanted) const;
};

/// Valid while its array is.
class ArrowValue {
 public:
  /// Looks through dictionaries and runs.
  ArrowValue(const ArrowType& type, const ArrowArray& array, std::int64_t index);

  const ArrowType& type() const { return *type_; }
  bool is_null() const { return is_null_; }

  /// Of a boolean or any kind of number. Nothing if it has a fraction or takes more than 64 bits.
  std::optional<std::int64_t> integer() const;
  double number() const;
  /// Of a text or bytes.
  std::string_view bytes() const;
  /// Numbers in full, dates as ISO 8601, and lists, maps and structs as JSON.
  std::string text() const;

  /// Of a list, a map or a struct.
  std::int64_t size() const;
  ArrowValue operator[](std::int64_t n) const;

 private:
  template <typename T>
  T element(int buffer, std::int64_t index) const;
  std::int64_t signed_at(int buffer, std::int64_t index) const;
  __int128 wide() const;
  std::string json() const;

  const ArrowType* type_;
  const ArrowArray* array_;
  std::int64_t index_;  // With the array's offset.
  bool is_null_ = false;
};

}  // namespace stoker
