#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "dataset/manifests/text_stream.h"

namespace stoker {

/// Cuts JSON Lines, or one JSON array, into the texts of its rows, so that only one is in memory at a time.
/// It finds where values end and leaves judging them to a parser, but mends what a strict one would refuse:
/// Python's NaN and Infinity, comments, and a comma after the last item.
class JsonRows {
 public:
  explicit JsonRows(const ByteSource& source) : source_(source), stream_(source) {}

  /// Returns false at the end.
  bool next();

  std::string_view text() const { return row_; }
  /// A parser spends most of its time copying strings byte by byte. So those without escapes stand in text()
  /// as "", and this returns them in order. Each is valid until the next row.
  std::string_view take_lifted();
  /// Of the strings not yet taken.
  std::size_t lifted_bytes() const { return lifted_.size() - lifted_taken_; }
  /// On which the row starts.
  std::int64_t line() const { return row_line_; }
  bool in_array() const { return seen_array_; }
  double share_read() const { return stream_.share_read(); }

 private:
  // Makes piece_[at_] valid, unless the file has ended.
  bool fill() { return at_ < piece_.size() || read_piece(); }
  bool read_piece();
  bool seek_row();
  void skip_comment();
  void take_string();
  void take_word();
  void check_size() const;
  [[noreturn]] void fail_unfinished() const;

  const ByteSource& source_;
  TextStream stream_;
  std::string piece_;
  std::size_t at_ = 0;
  std::int64_t line_ = 1;
  std::string row_;
  std::int64_t row_line_ = 0;
  std::string lifted_;  // Each with its closing quote.
  std::size_t lifted_taken_ = 0;
  std::size_t lifted_from_row_ = 0;  // Bytes.
  bool seen_array_ = false;
  bool array_open_ = false;
};

}  // namespace stoker
