#include "dataset/manifests/delimited.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "dataset/manifests/records.h"
#include "dataset/media_names.h"
#include "dataset/numbers.h"

namespace stoker {
namespace {

class DelimitedReader {
 public:
  DelimitedReader(const ByteSource& source, const Dialect& dialect)
      : file_(source.name()),
        dialect_(dialect),
        width_(dialect.names.size()),
        records_(source, dialect.delimiter) {
    table_.names = dialect.names;
    table_.columns.resize(width_);
  }

  TextTable read() && {
    records_.skip_to(dialect_.first_line);
    const bool on_spaces = dialect_.delimiter == kSpaces;
    while (records_.next()) {
      if (is_header() || is_comment()) continue;
      if (!on_spaces) refuse_annotation();
      on_spaces ? add_words() : add_cells();
      table_.end_row(records_.line(), records_.share_read());
    }
    return std::move(table_);
  }

 private:
  // The header also comes again in files that were joined end to end.
  bool is_header() const {
    const auto& header = dialect_.header;
    const auto& cells = records_.cells();
    return !header.empty() && cells.size() >= header.size() &&
           std::equal(header.begin(), header.end(), cells.begin());
  }

  // File names and captions start with '#' too, so only a row that names no file is a comment.
  bool is_comment() const {
    const auto& cells = records_.cells();
    return dialect_.paths_have_extensions && (cells.front() == "#" || cells.front().starts_with("# ")) &&
           std::none_of(cells.begin(), cells.end(), names_media);
  }

  // Rows that spreadsheets put around the data would otherwise turn columns of numbers into text, or
  // become samples.
  void refuse_annotation() const {
    const auto& cells = records_.cells();
    if (!dialect_.paths_have_extensions || cells.size() <= dialect_.path_column) return;
    const bool is_total = is_one_of(cells.front(), {"total", "totals", "total:", "grand total", "sum"});
    const bool is_units = table_.rows() == 0 && !dialect_.header.empty() &&
                          cells[dialect_.path_column].empty() &&
                          std::none_of(cells.begin(), cells.end(), is_number);
    if ((is_total || is_units) && std::none_of(cells.begin(), cells.end(), names_media)) {
      fail_at_line(
          file_, records_.line(),
          fmt::format("names no file, and looks like a row of {}; remove it", is_total ? "totals" : "units"));
    }
  }

  void add_cells() {
    const auto& cells = records_.cells();
    std::size_t count = cells.size();
    while (count > width_ && cells[count - 1].empty()) --count;
    if (count != width_) fail_width(count);
    for (std::size_t i = 0; i < width_; ++i) table_.columns[i].add(cells[i]);
  }

  // With spaces as the delimiter, a path runs to the last word that ends in a media extension, and the last
  // column takes what is left. A path without an extension takes every word that the other columns can spare.
  void add_words() {
    const auto& words = records_.cells();
    if (words.size() < width_) fail_width(words.size());
    const std::size_t path = dialect_.path_column;
    const std::size_t latest_end = words.size() - (width_ - path);
    std::size_t end = latest_end;
    while (end > path && !names_media(words[end])) --end;
    if (end < latest_end && !names_media(words[end])) end = latest_end;
    if (end == latest_end && !names_media(words[end])) {
      const auto late = std::find_if(words.begin() + end + 1, words.end(), names_media);
      if (late != words.end() && dialect_.paths_have_extensions) fail_width(path + (words.end() - late));
    }
    for (std::size_t column = 0, word = 0; column < width_; ++column) {
      const std::size_t last = column + 1 == width_ ? words.size() - 1 : column == path ? end : word;
      table_.columns[column].add(records_.joined(word, last));
      word = last + 1;
    }
  }

  [[noreturn]] void fail_width(std::size_t count) const {
    const char* remedy =
        count > width_ ? "put quotes around a cell that holds the delimiter" : "fill in what is missing";
    fail_at_line(file_, records_.line(),
                 fmt::format("{} has {} cell{} for the {} column{} {}; {}, or pass delimiter= or names=",
                             excerpt(records_.joined(0, records_.cells().size() - 1)), count,
                             count == 1 ? "" : "s", width_, width_ == 1 ? "" : "s",
                             excerpt(fmt::to_string(fmt::join(table_.names, ", "))), remedy));
  }

  const std::string& file_;
  const Dialect& dialect_;
  const std::size_t width_;
  DelimitedRecords records_;
  TextTable table_;
};

}  // namespace

TextTable read_delimited(const ByteSource& source, const Dialect& dialect) {
  return DelimitedReader(source, dialect).read();
}

}  // namespace stoker
