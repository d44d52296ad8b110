#include "dataset/manifests/json_rows.h"

#include <fmt/core.h>

#include <utility>

#include "base/text.h"
#include "dataset/manifests/manifest_limits.h"

namespace stoker {
namespace {

bool is_letter(char c) { return to_lower(c) >= 'a' && to_lower(c) <= 'z'; }

bool is_plain(std::string_view text) {
  unsigned char special = 0;
  for (const unsigned char c : text) special |= static_cast<unsigned char>((c < ' ') | (c == '\\'));
  return special == 0;
}

}  // namespace

bool JsonRows::next() {
  if (!seek_row()) return false;
  row_.clear();
  lifted_.erase(0, std::exchange(lifted_taken_, 0));
  lifted_from_row_ = 0;
  row_line_ = line_;
  int depth = 0;
  do {
    if (!fill()) fail_unfinished();
    const char c = piece_[at_];
    if (c == '"') {
      take_string();
    } else if (c == '/') {
      skip_comment();
    } else if (c == 'N' || c == 'I') {
      take_word();
    } else {
      if ((c == '{' || c == '[') && ++depth > kMaxJsonDepth) {
        fail_at_line(source_.name(), line_,
                     fmt::format("is nested deeper than the limit of {} levels", kMaxJsonDepth));
      }
      if (c == '}' || c == ']') {
        --depth;
        const std::size_t last = row_.find_last_not_of(" \t\n");
        if (row_[last] == ',') row_[last] = ' ';
      }
      line_ += c == '\n';
      row_ += c;
      ++at_;
    }
  } while (depth > 0);
  check_size();
  return true;
}

std::string_view JsonRows::take_lifted() {
  const std::string_view rest = std::string_view(lifted_).substr(lifted_taken_);
  const std::string_view text = rest.substr(0, rest.find('"'));
  lifted_taken_ += text.size() + 1;
  return text;
}

bool JsonRows::read_piece() {
  while (at_ == piece_.size()) {
    check_size();
    piece_.clear();
    at_ = 0;
    if (!stream_.read(piece_)) return false;
  }
  return true;
}

bool JsonRows::seek_row() {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  while (fill()) {
    const char c = piece_[at_];
    const std::string_view rest = std::string_view(piece_).substr(at_);
    if (c == '{' || c == '"') return true;
    if (c == '/') {
      skip_comment();
    } else if (rest.starts_with(kByteOrderMark)) {
      at_ += kByteOrderMark.size();
    } else if (c == ' ' || c == '\t' || c == '\n' || c == ',') {
      line_ += c == '\n';
      ++at_;
    } else if (array_open_ ? c == ']' : c == '[' && !seen_array_ && row_line_ == 0) {
      array_open_ = !array_open_;
      seen_array_ = true;
      ++at_;
    } else {
      fail_at_line(source_.name(), line_,
                   fmt::format("a row must be a JSON object or a path in quotes, not {}", excerpt(rest)));
    }
  }
  if (array_open_)
    fail_at_line(source_.name(), line_, "the file ends before its JSON array does; it may be cut off");
  return false;
}

void JsonRows::skip_comment() {
  ++at_;
  if (!fill() || piece_[at_] != '/')
    fail_at_line(source_.name(), line_, "is not valid JSON: a '/' stands outside quotes");
  while (fill() && piece_[at_] != '\n') ++at_;
}

void JsonRows::take_string() {
  row_ += piece_[at_++];
  const std::size_t start = row_.size();
  for (bool closed = false; !closed;) {
    if (!fill()) fail_unfinished();
    const std::string_view rest = std::string_view(piece_).substr(at_);
    const std::string_view part = rest.substr(0, std::min(rest.find('"'), rest.size() - 1) + 1);
    if (part.find('\n') != std::string_view::npos) {
      fail_at_line(source_.name(), line_, "is not valid JSON: a text lacks its closing quote");
    }
    row_ += part;
    at_ += part.size();
    // An odd number of backslashes escapes the quote.
    const std::size_t last = row_.size() - 1;
    closed = part.back() == '"' && (last - row_.find_last_not_of('\\', last - 1)) % 2 == 1;
  }
  if (const std::string_view rest = std::string_view(row_).substr(start); is_plain(rest)) {
    lifted_ += rest;
    lifted_from_row_ += rest.size() - 1;
    row_.resize(start + 1);
    row_.back() = '"';
  }
}

void JsonRows::take_word() {
  const std::size_t start = row_.size();
  while (fill() && is_letter(piece_[at_])) row_ += piece_[at_++];
  const std::string_view word = std::string_view(row_).substr(start);
  if (word == "NaN") {
    row_.replace(start, word.size(), "null");
  } else if (word == "Infinity") {
    const bool negative = row_[start - 1] == '-';
    row_.resize(start - negative);
    row_ += negative ? R"("-inf")" : R"("inf")";
  }
}

void JsonRows::check_size() const {
  if (row_.size() + lifted_from_row_ > kMaxRowBytes) {
    fail_at_line(source_.name(), row_line_,
                 fmt::format("the JSON value that starts here is longer than the limit of {} MiB",
                             kMaxRowBytes >> 20));
  }
}

void JsonRows::fail_unfinished() const {
  fail_at_line(source_.name(), row_line_,
               "the JSON value that starts here never ends; the file may be cut off");
}

}  // namespace stoker
