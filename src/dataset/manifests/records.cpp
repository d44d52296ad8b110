#include "dataset/manifests/records.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "dataset/manifests/manifest_limits.h"
#include "dataset/media_names.h"

namespace stoker {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

bool is_blank(char c) { return c == ' ' || c == '\t'; }

// A Markdown fence, or the end-of-file mark of DOS.
bool is_decoration(std::string_view line) { return line.starts_with("```") || line == "\x1a"; }

[[noreturn]] void fail_unclosed(const std::string& file, std::int64_t line) {
  fail_at_line(file, line,
               "a cell opens with a quote that nothing closes; put the whole cell in quotes, and double the "
               "quotes inside it");
}

}  // namespace

DelimitedRecords::DelimitedRecords(const ByteSource& source, std::string delimiter, std::size_t piece_bytes)
    : source_(source),
      delimiter_(std::move(delimiter)),
      on_spaces_(delimiter_ == kSpaces),
      lines_(source, piece_bytes) {}

void DelimitedRecords::skip_to(std::int64_t line) {
  while (lines_.line_number() + 1 < line && lines_.next()) {
  }
}

bool DelimitedRecords::next() {
  while (const auto line = lines_.next()) {
    if (is_decoration(*line)) continue;
    line_ = lines_.line_number();
    split(on_spaces_ ? trim(*line) : *line);
    cells_.clear();
    for (const Span& span : spans_) cells_.push_back(trim({text_.data() + span.start, span.size}));
    if (std::any_of(cells_.begin(), cells_.end(), [](std::string_view cell) { return !cell.empty(); })) {
      return true;
    }
  }
  return false;
}

std::string_view DelimitedRecords::joined(std::size_t first, std::size_t last) const {
  if (on_spaces_ && first < last) return {words_[first].begin(), words_[last].end()};
  return trim(
      {text_.data() + spans_[first].start, spans_[last].start + spans_[last].size - spans_[first].start});
}

void DelimitedRecords::split(std::string_view line) {
  text_.clear();
  spans_.clear();
  words_.clear();
  for (std::string_view rest = line;;) {
    const std::size_t start = text_.size();
    const char* written = rest.data();
    if (!take_quoted(rest)) {
      const std::string_view cell = rest.substr(0, find_delimiter(rest));
      text_ += cell;
      rest.remove_prefix(cell.size());
    }
    spans_.push_back({start, text_.size() - start});
    if (on_spaces_) words_.emplace_back(written, rest.data());
    if (rest.empty()) return;
    // Spaces also part the words of one cell.
    if (spans_.size() == (on_spaces_ ? kMaxRowBytes / 16 : kMaxColumns)) {
      fail_at_line(source_.name(), line_, fmt::format("has more than the limit of {} cells", spans_.size()));
    }
    const std::size_t gap =
        on_spaces_ ? std::find_if_not(rest.begin(), rest.end(), is_blank) - rest.begin() : delimiter_.size();
    text_ += rest.substr(0, gap);
    rest.remove_prefix(gap);
  }
}

// Takes a cell that is wholly in quotes, and leaves `rest` at what ends it. A cell that only starts with a
// quote, as in `"Stop" he said`, is left to be read as it stands.
bool DelimitedRecords::take_quoted(std::string_view& rest) {
  std::string_view inside = skip_padding(rest);
  if (!inside.starts_with('"')) return false;
  inside.remove_prefix(1);
  const std::size_t start = text_.size();
  const std::int64_t opened_on = lines_.line_number();
  bool backslash_escapes = false;  // As Spark writes. Only where the quote makes no sense otherwise.
  for (;;) {
    const std::size_t quote = inside.find('"');
    text_ += inside.substr(0, quote);
    if (quote == kNowhere) {
      if (on_spaces_) break;
      text_ += '\n';
      inside = continue_quoted(opened_on);
      continue;
    }
    const bool after_backslash = quote > 0 && inside[quote - 1] == '\\';
    inside.remove_prefix(quote + 1);
    if (after_backslash && (backslash_escapes || (!inside.starts_with('"') && !ends_cell(inside)))) {
      backslash_escapes = true;
      text_.back() = '"';
    } else if (inside.starts_with('"')) {
      text_ += '"';
      inside.remove_prefix(1);
    } else if (ends_cell(inside)) {
      rest = on_spaces_ ? inside : skip_padding(inside);
      return true;
    } else {
      if (lines_.line_number() != opened_on) fail_unclosed(source_.name(), opened_on);
      break;
    }
  }
  text_.resize(start);
  return false;
}

std::string_view DelimitedRecords::continue_quoted(std::int64_t opened_on) {
  const auto line = lines_.next();
  if (!line || text_.size() + line->size() > kMaxRowBytes) fail_unclosed(source_.name(), opened_on);
  // Two stray quotes must not swallow the rows between them.
  const std::size_t end = find_delimiter(*line);
  if (end != kNowhere && names_media(trim(line->substr(0, end))) && line->find('"') > end) {
    fail_unclosed(source_.name(), opened_on);
  }
  return *line;
}

std::size_t DelimitedRecords::find_delimiter(std::string_view text) const {
  if (!on_spaces_) return text.find(delimiter_);
  const auto blank = std::find_if(text.begin(), text.end(), is_blank);
  return blank == text.end() ? kNowhere : blank - text.begin();
}

std::string_view DelimitedRecords::skip_padding(std::string_view text) const {
  while (!text.empty() && is_blank(text.front()) && !text.starts_with(delimiter_)) text.remove_prefix(1);
  return text;
}

bool DelimitedRecords::ends_cell(std::string_view text) const {
  if (on_spaces_) return text.empty() || is_blank(text.front());
  text = skip_padding(text);
  return text.empty() || text.starts_with(delimiter_);
}

}  // namespace stoker
