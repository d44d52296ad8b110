#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

enum class ColumnType { kInt, kFloat, kBool, kText };

/// The values of one column. Immutable, cheap to copy, and safe to read from any thread.
class Column {
 public:
  static Column of_ints(std::vector<std::int64_t> values);
  static Column of_floats(std::vector<double> values);
  static Column of_bools(std::vector<std::uint8_t> values);
  static Column of_texts(const std::vector<std::string>& values);
  /// Row i is bytes[offsets[i]..offsets[i + 1]), as in Arrow.
  static Column of_texts(std::string bytes, std::vector<std::int64_t> offsets);

  /// No rows.
  Column();

  ColumnType type() const;
  std::int64_t size() const;
  /// Whether each cell is a list.
  bool is_list() const;
  /// Whether Dataset::media() takes it.
  bool holds_media() const;

  // These throw std::out_of_range outside 0..size(), and std::invalid_argument for another type.
  std::int64_t int_at(std::int64_t row) const;  ///< Also for kBool.
  double float_at(std::int64_t row) const;      ///< Also for kInt and kBool. NaN where the value is missing.
  std::string_view text_at(std::int64_t row) const;
  /// The cell's one number, or those of its list.
  std::vector<double> numbers_at(std::int64_t row) const;

  /// The values as they lie in memory, valid while any copy lives. Empty for a column of another type.
  std::span<const std::int64_t> ints() const;
  std::span<const double> floats() const;
  std::span<const std::uint8_t> bools() const;
  std::string_view text_bytes() const;
  std::span<const std::int64_t> text_offsets() const;

  Column take(std::span<const std::int64_t> rows) const;

 private:
  struct Data;
  explicit Column(Data data);

  std::shared_ptr<const Data> data_;
};

using NamedColumns = std::vector<std::pair<std::string, Column>>;

/// Each option overrides what is otherwise detected. docs/datasets.md describes them.
struct OpenOptions {
  std::optional<std::string> format;  ///< "folder", "files", "csv", "tsv", "list", "json" or "jsonl".
  std::optional<std::vector<std::string>> names;
  std::optional<bool> header;
  std::optional<std::string> delimiter;  ///< " " stands for any run of spaces and tabs.
  std::optional<char> decimal;           ///< '.' or ','.
  std::optional<std::vector<std::string>> classes;
  std::optional<std::string> root;
};

/// An ordered table of rows. Immutable, cheap to copy, and safe to read from any thread.
class Dataset {
 public:
  /// A folder, a manifest or one media file. Opens no media that a manifest names.
  /// Throws DataError if the source is missing, damaged or ambiguous.
  static Dataset open(const std::string& source, const OpenOptions& options = {});
  /// Relative media paths resolve against `root`: by default the working directory, as it is now.
  static Dataset from_columns(NamedColumns columns, const std::string& root = "");
  /// Row i came from source `sources[i]`, whose root is `roots[sources[i]]`.
  /// With one root, `sources` may be empty.
  static Dataset from_sources(NamedColumns columns, std::vector<std::string> roots,
                              std::vector<std::int32_t> sources);

  /// The rows of each in turn, with all their columns. Their sources stay apart, and keep their roots.
  static Dataset concat(std::span<const Dataset> datasets);

  /// No rows and no columns.
  Dataset();

  std::int64_t size() const;
  const std::vector<std::string>& column_names() const;
  /// Letter case matters only among names that differ in nothing else.
  /// Throws std::invalid_argument, listing the names, if there is no such column.
  const Column& column(std::string_view name) const;
  NamedColumns columns() const;

  /// These rows, in this order.
  Dataset take(std::span<const std::int64_t> rows) const;
  /// With these columns added, or put in place of those of the same names.
  Dataset with_columns(const NamedColumns& columns) const;
  /// With `label` as each row's position in `classes`, and `class` as its name.
  Dataset with_classes(std::span<const std::string> classes) const;
  /// With the columns frames, fps, duration, height, width and error, from opening each video once.
  /// `error` is empty, or says why the file cannot be read. By default there is a thread for each core.
  Dataset probe(std::string_view column = "path", std::optional<int> threads = std::nullopt) const;

  /// 32 hexadecimal digits that stand for the ordered rows, whatever the root, the order of the columns or
  /// the file they were read from. Computed once, and the same in every release.
  std::string fingerprint() const;

  /// Where the media that a cell names is to be opened. May look at the file system, and throws
  /// DataError for a Windows path that it cannot find there.
  std::string locate(const Column& column, std::int64_t row) const;
  /// What a cell names or holds: one piece of media, or any number for a column of lists. Throws as locate().
  std::vector<Media> media(const Column& column, std::int64_t row) const;
  /// What each source's relative paths resolve against, as an absolute path.
  const std::vector<std::string>& roots() const;
  /// Which of the concatenated datasets this row came from; 0 if there was only one.
  int source_of(std::int64_t row) const;
  /// source_of() for every row. Empty if there is only one source.
  std::span<const std::int32_t> sources() const;
  /// The rows that came from one source: how many, and the n-th of them.
  std::int64_t source_size(int source) const;
  std::int64_t source_row(int source, std::int64_t n) const;

 private:
  struct Data;
  explicit Dataset(std::shared_ptr<const Data> data);

  std::shared_ptr<const Data> data_;
};

}  // namespace stoker
