// Splitting delimited text into rows of cells.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dataset/manifests/text_stream.h"

namespace stoker {

/// Any run of spaces and tabs.
constexpr std::string_view kSpaces = " ";
/// Each line is one cell.
constexpr std::string_view kNoDelimiter = "\n";

/// Reads RFC 4180, with any delimiter, and forgives padding and stray quotes.
class DelimitedRecords {
 public:
  DelimitedRecords(const ByteSource& source, std::string delimiter,
                   std::size_t piece_bytes = TextStream::kPieceBytes);

  /// Passes over lines unread, up to this one.
  void skip_to(std::int64_t line);

  /// Moves to the next row that has something in a cell. Returns false at the end.
  bool next();

  /// Valid until the next row.
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// Cells first..last as one. With spaces as the delimiter, exactly as they were written.
  std::string_view joined(std::size_t first, std::size_t last) const;
  /// On which the row starts.
  std::int64_t line() const { return line_; }
  double share_read() const { return lines_.share_read(); }

 private:
  struct Span {
    std::size_t start = 0;
    std::size_t size = 0;
  };

  void split(std::string_view line);
  bool take_quoted(std::string_view& rest);
  std::string_view continue_quoted(std::int64_t opened_on);
  std::size_t find_delimiter(std::string_view text) const;
  std::string_view skip_padding(std::string_view text) const;
  bool ends_cell(std::string_view text) const;

  const ByteSource& source_;
  const std::string delimiter_;
  const bool on_spaces_;
  LineReader lines_;
  std::int64_t line_ = 0;
  std::string text_;  // The row without its quoting.
  std::vector<Span> spans_;
  std::vector<std::string_view> words_;  // With spaces as the delimiter: the cells, quotes and all.
  std::vector<std::string_view> cells_;
};

}  // namespace stoker
