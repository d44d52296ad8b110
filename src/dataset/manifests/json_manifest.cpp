#include "dataset/manifests/json_manifest.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "dataset/manifests/column_types.h"
#include "dataset/manifests/json_rows.h"
#include "dataset/manifests/manifest_limits.h"
#include "dataset/media_names.h"
#include "dataset/rows.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

using Json = nlohmann::json;

// Takes the parser's events for one row after another, and builds no tree.
class TableBuilder {
 public:
  explicit TableBuilder(const ByteSource& source) : file_(source.name()), rows_(source) {}

  JsonTable read() && {
    while (next_batch()) Json::sax_parse(batch_, this);
    if (table_.rows() == 0 && !rows_.in_array()) throw DataError(file_, "is empty");
    if (is_wrapper()) {
      fail_at_line(
          file_, table_.line_of(0),
          fmt::format(
              "is one JSON object with the key {}, not a list of rows; save the rows alone, as an array or "
              "one a line",
              excerpt(table_.names.front())));
    }
    return {std::move(table_), std::move(lists_)};
  }

  bool null() {
    add_item("");
    return add(depth_ > 1 ? "null" : "");
  }
  bool boolean(bool value) { return add_number(value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return add_number(fmt::format_int(value).c_str()); }
  bool number_unsigned(std::uint64_t value) { return add_number(fmt::format_int(value).c_str()); }
  bool number_float(double, std::string text) {
    // The parser puts the locale's decimal mark there.
    std::replace(text.begin(), text.end(), ',', '.');
    return add_number(text);
  }
  static bool binary(const Json::binary_t&) { return false; }

  bool string(std::string_view text) {
    if (text.empty()) text = rows_.take_lifted();
    if (depth_ == 0) select("path");
    if (table_.rows() == 0 && depth_ <= 1 && names_media(text)) first_row_names_media_ = true;
    add_item(text);
    depth_ > 1 ? add(Json(text).dump()) : add(text);
    return depth_ > 0 || end_row();
  }

  bool key(std::string_view name) {
    if (name.empty()) name = rows_.take_lifted();
    if (depth_ == 1) {
      select(name);
    } else {
      add(Json(name).dump() + ':');
    }
    return true;
  }

  bool start_object(std::size_t) { return open("{"); }
  bool start_array(std::size_t) { return open("["); }
  bool end_object() { return close('}'); }
  bool end_array() { return close(']'); }

  bool parse_error(std::size_t position, const std::string&, const Json::exception& error) {
    // What precedes the dash is a position within the batch, and what follows the semicolon may be all of it.
    std::string_view cause = error.what();
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    cause = cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200));
    const std::size_t start = row().start;
    const std::string_view before =
        std::string_view(batch_).substr(start, std::max(position - 1, start) - start);
    fail_at_line(file_, row().line + std::count(before.begin(), before.end(), '\n'),
                 fmt::format("is not valid JSON: {}", cause));
  }

 private:
  struct Row {
    std::size_t start = 0;
    std::int64_t line = 0;
  };

  // Setting a parser up costs as much as a short row, so it is given many rows as one array.
  bool next_batch() {
    constexpr std::size_t kBatchBytes = 64 << 10;
    batch_.clear();
    batch_rows_.clear();
    while (batch_.size() + rows_.lifted_bytes() < kBatchBytes && rows_.next()) {
      batch_ += batch_.empty() ? '[' : ',';
      batch_rows_.push_back({batch_.size(), rows_.line()});
      batch_ += rows_.text();
    }
    batch_ += ']';
    first_of_batch_ = table_.rows();
    return !batch_rows_.empty();
  }

  // Like {"videos": [...]} or {"a.mp4": 1, "b.mp4": 2}, which would pass for a table of one row.
  bool is_wrapper() const {
    if (table_.rows() != 1 || rows_.in_array() || table_.names.empty() || first_row_names_media_)
      return false;
    return names_media(table_.names.front()) ||
           (first_row_nests_ && !is_one_of(extension_of(file_), {"jsonl", "ndjson"}));
  }

  const Row& row() const { return batch_rows_.at(table_.rows() - first_of_batch_); }

  bool end_row() {
    fill_gaps();
    table_.end_row(row().line, rows_.share_read());
    return true;
  }

  [[noreturn]] void fail(std::string_view cause) const { fail_at_line(file_, row().line, cause); }

  void select(std::string_view name) {
    // Rows mostly repeat their keys in one order.
    column_ = column_ + 1 < table_.names.size() ? column_ + 1 : 0;
    if (table_.names.empty() || table_.names[column_] != name) {
      const auto [entry, is_new] = columns_.try_emplace(std::string(name), table_.names.size());
      column_ = entry->second;
      if (is_new) add_column(name);
    }
    if (table_.columns[column_].size() > table_.rows())
      fail(fmt::format("the key {} comes twice", excerpt(name)));
  }

  void add_column(std::string_view name) {
    if (table_.names.size() == kMaxColumns)
      fail(fmt::format("brings the keys past the limit of {}", kMaxColumns));
    table_.names.emplace_back(name);
    lists_.emplace_back();
    TextCells& cells = table_.columns.emplace_back();
    while (cells.size() < table_.rows()) add_gap(cells);
  }

  void fill_gaps() {
    for (TextCells& cells : table_.columns) {
      if (cells.size() == table_.rows()) add_gap(cells);
    }
  }

  // Gaps take memory but no room in the file.
  void add_gap(TextCells& cells) {
    if (++gaps_ > kMaxGaps + kMaxGapsPerValue * values_) {
      fail(fmt::format(
          "the rows share too few keys to form a table: past the limit of {} missing for each that is there",
          kMaxGapsPerValue));
    }
    cells.add("");
  }

  bool add(std::string_view text) {
    if (depth_ <= 1) {
      table_.columns[column_].add(text);
      ++values_;
    } else {
      if (!nested_.empty() && std::string_view("[{:").find(nested_.back()) == std::string_view::npos)
        nested_ += ',';
      nested_ += text;
    }
    return true;
  }

  void add_item(std::string_view text, bool is_number = false) {
    if (depth_ == 2) lists_[column_].add(text, is_number);
  }

  bool add_number(std::string_view text) {
    add_item(text, /*is_number=*/true);
    return add(text);
  }

  bool open(std::string_view bracket) {
    if (++depth_ <= 1) return true;
    if (depth_ == 2 && bracket == "[") {
      lists_[column_].start(table_.rows());
    } else {
      lists_[column_].give_up();
    }
    first_row_nests_ |= table_.rows() == 0;
    return add(bracket);
  }

  bool close(char bracket) {
    if (--depth_ <= 0) return depth_ < 0 || end_row();
    nested_ += bracket;
    return depth_ > 1 || add(std::exchange(nested_, {}));
  }

  const std::string& file_;
  JsonRows rows_;
  std::string batch_;
  std::vector<Row> batch_rows_;
  std::int64_t first_of_batch_ = 0;
  TextTable table_;
  std::vector<JsonLists> lists_;
  std::unordered_map<std::string, std::size_t> columns_;
  std::size_t column_ = 0;
  int depth_ = -1;  // 0 between rows, 1 among a row's keys, and more within a nested value.
  std::string nested_;
  std::size_t values_ = 0;
  std::size_t gaps_ = 0;
  bool first_row_nests_ = false;
  bool first_row_names_media_ = false;
};

}  // namespace

void JsonLists::start(std::int64_t row) {
  if (unfit_) return;
  rows_.push_back(row);
  starts_.push_back(items_.size());
}

void JsonLists::add(std::string_view text, bool is_number) {
  has_number_ = has_number_ || is_number;
  if (!unfit_) items_.add(text);
}

void JsonLists::give_up() {
  if (unfit_) return;
  *this = {};
  unfit_ = true;
}

std::optional<Column> JsonLists::finish(std::string_view name, const Column& cells) && {
  if (rows_.empty()) return std::nullopt;
  starts_.push_back(items_.size());
  const Column listed = std::move(items_).finish();
  TextCells items;
  std::vector<std::int64_t> offsets{0};
  for (std::int64_t row = 0, list = 0; row < cells.size(); ++row) {
    poll_at(row);
    if (list < std::ssize(rows_) && rows_[list] == row) {
      for (std::int64_t item = starts_[list]; item < starts_[list + 1]; ++item)
        items.add(listed.text_at(item));
      ++list;
    } else if (!cells.text_at(row).empty()) {
      items.add(cells.text_at(row));
    }
    offsets.push_back(items.size());
  }
  Column values = typed_column(name, std::move(items).finish());
  if (has_number_ && values.holds_media()) return std::nullopt;
  return Column::of_lists(std::move(values), std::move(offsets), cells);
}

JsonTable read_json(const ByteSource& source) { return TableBuilder(source).read(); }

}  // namespace stoker
