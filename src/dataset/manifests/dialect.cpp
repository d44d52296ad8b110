#include "dataset/manifests/dialect.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <functional>
#include <map>
#include <span>
#include <tuple>

#include "base/text.h"
#include "dataset/manifests/manifest_limits.h"
#include "dataset/manifests/records.h"
#include "dataset/media_names.h"
#include "dataset/numbers.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

constexpr std::size_t kSampleRows = 200;
constexpr std::size_t kSampleBytes = 1 << 20;

bool is_path_name(std::string_view cell) {
  return is_one_of(cell, {"path", "file_name", "filename", "file", "file_path", "filepath", "video",
                          "video_path", "video_file", "image", "image_path", "audio", "audio_path", "url"});
}

bool is_usual_name(std::string_view cell) {
  return is_path_name(cell) ||
         is_one_of(cell, {"label", "labels", "class", "caption", "text", "id", "video_id"});
}

// No title is just one of these.
bool is_surely_name(std::string_view cell) { return is_one_of(cell, {"path", "file_name"}); }

bool has_slash(std::string_view cell) { return cell.find_first_of("/\\") != std::string_view::npos; }

struct Row {
  std::int64_t line = 0;
  std::vector<std::string> cells;  // Without the empty ones at the end.
  std::size_t written = 0;         // With them.
  std::optional<std::size_t> first_media;
  std::optional<std::size_t> last_media;

  bool goes_on_after_media() const { return last_media && *last_media + 1 < cells.size(); }
  bool any(bool (*test)(std::string_view)) const { return std::any_of(cells.begin(), cells.end(), test); }
};

using Rows = std::span<const Row>;

// The first rows, as one delimiter splits them.
struct Sample {
  std::string delimiter;
  std::vector<Row> rows;
  std::exception_ptr failure;  // What ended it early. With a wrong delimiter that means nothing.

  Sample(const ByteSource& source, std::string_view with, std::int64_t first_line) : delimiter(with) {
    try {
      DelimitedRecords reader(source, delimiter);
      reader.skip_to(first_line);
      for (std::size_t bytes = 0;
           rows.size() < kSampleRows && (bytes < kSampleBytes || rows.size() < 8) && reader.next();) {
        add(reader);
        bytes += reader.joined(0, reader.cells().size() - 1).size();
      }
    } catch (const DataError&) {
      failure = std::current_exception();
    }
  }

  void add(const DelimitedRecords& reader) {
    Row& row = rows.emplace_back(
        Row{reader.line(), {reader.cells().begin(), reader.cells().end()}, reader.cells().size()});
    while (row.cells.back().empty()) row.cells.pop_back();
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      if (!names_media(row.cells[i])) continue;
      if (!row.first_media) row.first_media = i;
      row.last_media = i;
    }
  }

  std::size_t count(auto test) const { return std::count_if(rows.begin(), rows.end(), test); }

  /// The rows above the first that names media. All of them, if none does.
  Rows top() const {
    return Rows(rows).first(
        std::find_if(rows.begin(), rows.end(), [](const Row& row) { return row.first_media.has_value(); }) -
        rows.begin());
  }

  bool has_media() const { return top().size() < rows.size(); }
  bool on_spaces() const { return delimiter == kSpaces; }
  /// The rows that are surely data, or all.
  Rows body() const { return Rows(rows).subspan(has_media() ? top().size() : 0); }
};

// The commonest of the values; of equals, the one that comes last, since titles come first.
std::size_t commonest(Rows rows, auto value_of) {
  std::map<std::size_t, std::size_t> counts;
  std::size_t best = 0;
  for (const Row& row : rows) {
    const std::size_t value = value_of(row);
    if (++counts[value] >= counts[best]) best = value;
  }
  return best;
}

std::size_t usual_written(Rows rows) {
  return commonest(rows, [](const Row& row) { return row.written; });
}

// --- The delimiter ---

// Excel's "sep=;", on the first line.
std::optional<std::string> declared_delimiter(const ByteSource& source) {
  LineReader lines(source);
  std::string_view line = lines.next().value_or("");
  const bool quoted = line.starts_with('"');
  if (quoted) line.remove_prefix(1);
  if (!is_one_of(line.substr(0, 4), {"sep="}) || line.size() == 4) return std::nullopt;
  line.remove_prefix(4);
  if (line.starts_with("\\t")) return "\t";
  if (line.front() == '"' || !is_ascii(line.substr(0, 1))) return std::nullopt;
  return std::string(line.substr(0, line.starts_with("::") ? 2 : 1));
}

struct Fit {
  bool splits_header = false;
  std::size_t media_rows = 0;
  std::size_t even_rows = 0;

  bool operator>(const Fit& other) const {
    return std::tie(splits_header, media_rows, even_rows) >
           std::tie(other.splits_header, other.media_rows, other.even_rows);
  }
};

Fit fit_of(const Sample& sample) {
  const std::size_t width = usual_written(sample.body());
  const Rows top = sample.top().first(sample.has_media() ? sample.top().size()
                                                         : std::min<std::size_t>(1, sample.rows.size()));
  const auto is_header = [&](const Row& row) {
    const auto usual = std::count_if(row.cells.begin(), row.cells.end(), is_usual_name);
    // A title such as "Video, all takes" has one such word.
    return usual > 1 || (usual == 1 && row.written > 1 && width > 1);
  };
  return {std::any_of(top.begin(), top.end(), is_header),
          sample.count([](const Row& row) { return row.written > 1 && row.first_media; }),
          width > 1 ? sample.count([&](const Row& row) { return row.written == width; }) : 0};
}

Sample choose_delimiter(const ByteSource& source) {
  std::optional<Sample> marked;
  // The rarer a mark is in text, the more it means.
  for (const std::string_view delimiter : {"\t", "::", ";", "|", ","}) {
    Sample sample(source, delimiter, 1);
    if (!marked || fit_of(sample) > fit_of(*marked)) marked = std::move(sample);
  }
  const Fit fit = fit_of(*marked);
  if (fit.splits_header) return std::move(*marked);

  Sample spaced(source, kSpaces, 1);
  Sample whole(source, kNoDelimiter, 1);
  const std::size_t spaced_rows = spaced.count(std::mem_fn(&Row::goes_on_after_media));
  const std::size_t whole_rows = whole.count([](const Row& row) { return row.first_media.has_value(); });
  const auto is_lone_header = [](const Row& row) { return is_surely_name(row.cells.front()); };
  const auto is_path = [](const Row& row) { return row.first_media.has_value(); };
  if (std::any_of(whole.top().begin(), whole.top().end(), is_lone_header) &&
      std::all_of(whole.body().begin(), whole.body().end(), is_path))
    return whole;
  const auto is_spaced_header = [](const Row& row) {
    return std::count_if(row.cells.begin(), row.cells.end(), is_usual_name) > 1;
  };
  const bool spaces_split_header = !spaced.rows.empty() && is_spaced_header(spaced.rows.front());

  if (std::max({fit.media_rows, spaced_rows, whole_rows}) == 0) {
    if (2 * fit.even_rows >= marked->rows.size() && fit.even_rows > 0) return std::move(*marked);
    const auto ends_in_number = [](const Row& row) { return row.written > 1 && is_number(row.cells.back()); };
    const bool is_table = spaces_split_header || 2 * spaced.count(ends_in_number) > spaced.rows.size() ||
                          spaced.count([](const Row& row) { return row.written == 2; }) == spaced.rows.size();
    return is_table ? std::move(spaced) : std::move(whole);
  }
  // Where every line ends in a file name, marks that come unevenly are parts of the names.
  const bool beats_whole = marked->count(std::mem_fn(&Row::goes_on_after_media)) > 0 ||
                           fit.media_rows > whole_rows ||
                           (fit.media_rows == whole_rows && fit.even_rows >= whole_rows);
  if (fit.media_rows >= spaced_rows && beats_whole) return std::move(*marked);
  return spaced_rows > 0 || spaces_split_header ? std::move(spaced) : std::move(whole);
}

// --- The columns ---

// In "my clip.mp4 playing guitar" the words after the file name are one label; several numbers are not.
std::size_t spaced_width(const Row& row) {
  const auto numbers =
      std::find_if_not(row.cells.rbegin(), row.cells.rend() - 1, is_number) - row.cells.rbegin();
  const std::size_t after_path = row.last_media ? row.cells.size() - 1 - *row.last_media : numbers;
  if (after_path == 0) return row.last_media ? 1 : std::min<std::size_t>(row.cells.size(), 2);
  return after_path <= static_cast<std::size_t>(numbers) ? 1 + after_path : 2;
}

// How many columns the data has.
std::size_t data_width(const Sample& sample) {
  // Where only some rows have a label, the others are at fault.
  const std::size_t least = sample.count(std::mem_fn(&Row::goes_on_after_media)) > 0 ? 2 : 1;
  if (sample.on_spaces()) {
    const std::size_t usual = std::max(least, commonest(sample.body(), spaced_width));
    // In "take 1 0" beside "take_2 1", the first number is part of the name.
    const bool any_pair = sample.count([](const Row& row) { return spaced_width(row) == 2; }) > 0;
    return !sample.has_media() && usual > 2 && any_pair && !sample.rows[0].any(is_usual_name) ? 2 : usual;
  }
  const std::size_t written = usual_written(sample.body());
  std::size_t filled = least;
  for (const Row& row : sample.body()) {
    if (row.written == written) filled = std::max(filled, row.cells.size());
  }
  return filled;
}

// --- The header ---

class HeaderSearch {
 public:
  HeaderSearch(const Sample& sample, const OpenOptions& options, const std::string& file)
      : sample_(sample), options_(options), file_(file), width_(data_width(sample)) {}

  struct Start {
    const Row* row = nullptr;
    bool is_header = false;
  };

  /// The first row that is no title.
  Start find() const {
    const Rows rows = sample_.rows;
    if (options_.header == false) return {&rows.front(), false};
    const auto data = std::find_if(rows.begin(), rows.end(), [&](const Row& row) { return is_data(row); });
    const Rows above(rows.begin(), data);

    // Of several rows of names, the best is the one with the most of the usual ones.
    const Row* named = nullptr;
    for (const Row& row : sample_.top()) {
      // One such name may be a label, or a folder of frames.
      const std::size_t needed = &row < above.data() + above.size() ? 1 : 2;
      if (std::get<0>(rank(row)) >= needed && (named == nullptr || rank(row) > rank(*named))) named = &row;
    }
    if (named != nullptr) return {named, true};

    const auto is_wide = [&](const Row& row) { return !is_title(row); };
    const auto first = std::find_if(above.begin(), above.end(), is_wide);
    if (first == above.end() && !above.empty() && options_.header == true) return {&above.back(), true};
    if (first == above.end()) return {data == rows.end() ? &rows.front() : &*data, options_.header == true};
    if (options_.header == true) return {&*first, true};
    const Row& last = *std::find_if(above.rbegin(), above.rend(), is_wide);
    // Rows like it just above would be data as well.
    const bool is_apart = &last == &*first || is_title(*(&last - 1)) || (&last - 1)->line + 1 < last.line;
    if (is_apart && stands_out(last) && data != rows.end()) return {&last, true};
    if (options_.names || recurs(*first)) return {&*first, false};
    fail_at_line(
        file_, first->line,
        fmt::format("cannot tell whether the row that starts with {} is a header; pass header=True or "
                    "header=False",
                    excerpt(first->cells.front())));
  }

 private:
  using Rank = std::tuple<std::size_t, std::size_t>;

  Rank rank(const Row& row) const {
    const std::size_t usual = std::count_if(row.cells.begin(), row.cells.end(), is_usual_name);
    if (usual == 0 || (usual == 1 && is_title(row) && !is_surely_name(row.cells.front())) ||
        (row.any(is_number) && !row.any(is_path_name)))
      return {};
    return {usual, row.cells.size()};
  }

  bool is_title(const Row& row) const {
    if (row.cells.front().ends_with(':')) return true;
    if (sample_.on_spaces())
      return row.cells.size() != width_ && (sample_.has_media() || !is_number(row.cells.back()));
    // pandas numbers the columns of a table that has no names.
    const bool numbered = row.cells.size() > 1 && row.cells[0] == "0" && row.cells[1] == "1";
    return row.cells.size() < width_ || (numbered && sample_.has_media());
  }

  bool is_data(const Row& row) const {
    if (row.first_media) return true;
    const std::string& first = row.cells.front();
    const bool is_path = has_slash(first) && first.find(' ') == std::string::npos && !first.starts_with("//");
    return is_path || (!is_title(row) && row.any(is_number) && rank(row) == Rank());
  }

  Rows below(const Row& row) const { return Rows(sample_.rows).subspan(&row - sample_.rows.data() + 1); }

  // A label may appear again further down; a column's name does not.
  bool recurs(const Row& row) const {
    const Rows rest = below(row);
    return std::any_of(rest.begin(), rest.end(),
                       [&](const Row& other) { return other.cells.back() == row.cells.back(); });
  }

  // Words above file names and numbers. A lone word above file names may as well be a folder of frames.
  bool stands_out(const Row& row) const {
    const Rows rest = below(row);
    if (rest.empty() || width_ == 1 || recurs(row)) return false;
    const bool numbers_below =
        std::all_of(rest.begin(), rest.end(), [](const Row& other) { return other.any(is_number); });
    return sample_.has_media() || numbers_below;
  }

  const Sample& sample_;
  const OpenOptions& options_;
  const std::string& file_;
  const std::size_t width_;
};

std::vector<std::string> header_names(const Row& header) {
  std::vector<std::string> names = header.cells;
  // NumPy writes its header as a comment.
  if (names.front().starts_with("# ")) names.front() = trim(std::string_view(names.front()).substr(1));
  return names;
}

std::vector<std::string> default_names(const Sample& sample, const Row& first, const std::string& file) {
  const std::size_t width = data_width(sample);
  if (width == 1) return {"path"};
  if (width > 2) {
    fail_at_line(file, first.line,
                 fmt::format("there are {} columns and no header; name them with names=", width));
  }
  if (sample.on_spaces() || first.first_media != 1) return {"path", "label"};
  if (is_number(first.cells.front())) return {"label", "path"};
  fail_at_line(file, first.line,
               fmt::format("{} may be a label or the start of a file name; pass names=['label', 'path'], or "
                           "format='list' for one path a line",
                           excerpt(first.cells.front())));
}

}  // namespace

Dialect detect_dialect(const ByteSource& source, const OpenOptions& options) {
  const std::optional<std::string> declared = declared_delimiter(source);
  const std::optional<std::string> given = options.delimiter ? options.delimiter : declared;
  Sample sample = given ? Sample(source, *given, declared ? 2 : 1) : choose_delimiter(source);
  // A failure below the first rows comes again when they are read, after any that lies above it.
  if (sample.failure && sample.rows.size() < 2) std::rethrow_exception(sample.failure);
  if (sample.rows.empty()) throw DataError(source.name(), "is empty");

  const auto [first, is_header] = HeaderSearch(sample, options, source.name()).find();
  Dialect dialect{
      .delimiter = sample.delimiter, .first_line = first->line, .paths_have_extensions = sample.has_media()};
  if (is_header) dialect.header = first->cells;
  if (options.names) {
    dialect.names = *options.names;
  } else {
    dialect.names = is_header ? header_names(*first) : default_names(sample, *first, source.name());
  }
  if (dialect.names.size() > kMaxColumns) {
    fail_at_line(source.name(), first->line, fmt::format("has more than the limit of {} cells", kMaxColumns));
  }
  const auto path = std::find_if(dialect.names.begin(), dialect.names.end(), is_path_name);
  if (path != dialect.names.end()) {
    dialect.path_column = path - dialect.names.begin();
  } else if (sample.has_media()) {
    dialect.path_column = dialect.names.size() - 1;
    for (const Row& row : sample.body()) {
      if (!row.first_media) continue;
      // Between spaces, the words before a file name may be part of it.
      const std::size_t from_path =
          sample.on_spaces() ? std::min(spaced_width(row), dialect.names.size()) : 1;
      dialect.path_column =
          std::min({dialect.path_column, *row.first_media, dialect.names.size() - from_path});
    }
  }
  return dialect;
}

}  // namespace stoker
