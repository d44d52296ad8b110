#include "dataset/manifests/manifest.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>

#include "base/text.h"
#include "dataset/columns.h"
#include "dataset/manifests/column_types.h"
#include "dataset/manifests/delimited.h"
#include "dataset/manifests/encoding.h"
#include "dataset/manifests/json_manifest.h"
#include "dataset/manifests/records.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"
#include "dataset/tar.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

// Why a file that starts like this is no manifest, if it is none.
std::string_view refusal(std::string_view head) {
  if (head.starts_with("PAR1\x15") || head.starts_with("ARROW1\0"sv) ||
      head.starts_with("\xff\xff\xff\xff")) {
    return "is a Parquet or Arrow file, not text; leave format= out";
  }
  if (is_tar(head)) return "is a tar archive, not text; leave format= out";
  if (head.starts_with("PK\x03\x04") || head.starts_with("\xd0\xcf\x11\xe0")) {
    return "is a spreadsheet or a zip archive; save it as CSV, or unpack it";
  }
  if (is_compressed(head)) return "is compressed; unpack it first";
  if (head.starts_with("version https://git-lfs"))
    return "is a Git LFS pointer, not the file; run 'git lfs pull'";
  const std::string start = ascii_lower(trim(head).substr(0, 16));
  if (start.starts_with("<!doctype html") || start.starts_with("<html") || start.starts_with("<?xml")) {
    return "is an HTML or XML page, not a manifest; a download may have failed";
  }
  if (wide_encoding_of(head).name != nullptr) return {};
  // A stray control character is forgiven; one byte in ten of random data is one.
  const auto is_control = [](unsigned char c) {
    return c < ' ' && c != 0 && c != '\x1b' && (c < '\t' || c > '\r');
  };
  const bool is_binary = std::count_if(head.begin(), head.end(), is_control) > 2 + std::ssize(head) / 32 ||
                         head.starts_with('\0');
  return is_binary ? "is not text, so it is no manifest" : "";
}

void refuse_other_formats(const ByteSource& source) {
  std::array<char, 4096> head{};
  const std::size_t size = source.read_at(0, std::as_writable_bytes(std::span(head)));
  const std::string_view cause = refusal({head.data(), size});
  if (!cause.empty()) throw DataError(source.name(), std::string(cause));
}

bool is_json(const ByteSource& source) {
  if (is_one_of(extension_of(path_of(source.name())), {"json", "jsonl", "ndjson"})) return true;
  // A bracket alone says little, since file names start with them too.
  std::string text;
  TextStream(source).read(text);
  const std::string_view start = trim(text);
  if (!start.starts_with('{') && !start.starts_with('[')) return false;
  const std::string_view inside = trim(start.substr(1));
  return inside.starts_with('"') || (start.front() == '[' && inside.starts_with('{'));
}

// Gives every column a name of its own. The names that Stoker itself looks for lose their capitals.
void settle_names(TextTable& table, const std::string& file, std::int64_t line) {
  std::set<std::string> taken;
  for (std::size_t i = 0; i < table.names.size(); ++i) {
    std::string& name = table.names[i];
    if (name.empty()) name = fmt::format("column_{}", i + 1);
    if (!taken.insert(name).second) {
      fail_at_line(file, line,
                   fmt::format("two columns are named {}; rename one, or pass names=", excerpt(name)));
    }
  }
  for (std::string& name : table.names) {
    if (is_one_of(name, {"path", "file_name", "label", "class", "caption", "text", "start", "end"}) &&
        taken.insert(ascii_lower(name)).second) {
      name = ascii_lower(name);
    }
  }
}

NamedColumns json_columns(const ByteSource& source, const OpenOptions& options) {
  refuse_table_options(options, fmt::format("{} is JSON", source.name()));
  JsonTable table = read_json(source);
  settle_names(table.cells, source.name(), 1);
  NamedColumns columns = typed_columns(std::move(table.cells), {}, source.name());
  for (std::size_t i = 0; i < columns.size(); ++i) {
    auto& [name, column] = columns[i];
    if (auto lists = std::move(table.lists[i]).finish(name, column)) column = *lists;
  }
  return columns;
}

NamedColumns delimited_columns(const ByteSource& source, OpenOptions options) {
  if (options.format == "list") options.delimiter.emplace(kNoDelimiter);
  if (options.format == "tsv" && !options.delimiter) options.delimiter.emplace(1, '\t');
  const Dialect dialect = detect_dialect(source, options);
  TextTable table = read_delimited(source, dialect);
  if (!options.names) settle_names(table, source.name(), dialect.first_line);
  return typed_columns(std::move(table), {dialect.delimiter, options.decimal}, source.name());
}

}  // namespace

bool is_compressed(std::string_view head) {
  constexpr std::array kMarks{"\x1f\x8b"sv, "\x28\xb5\x2f\xfd"sv, "\xfd\x37zXZ"sv, "BZh91AY"sv};
  return std::any_of(kMarks.begin(), kMarks.end(),
                     [&](std::string_view mark) { return head.starts_with(mark); });
}

void offer_file_name_as_path(NamedColumns& columns) {
  const Column* file_names = find_column(columns, "file_name");
  if (file_names != nullptr && find_column(columns, "path") == nullptr) {
    columns.insert(columns.begin(), {"path", *file_names});
  }
}

void refuse_table_options(const OpenOptions& options, std::string_view why) {
  const char* name = options.names       ? "names"
                     : options.header    ? "header"
                     : options.delimiter ? "delimiter"
                     : options.decimal   ? "decimal"
                                         : nullptr;
  if (name != nullptr)
    throw std::invalid_argument(fmt::format("{}= is for delimited text, but {}", name, why));
}

NamedColumns read_manifest(const ByteSource& source, const OpenOptions& options) {
  refuse_other_formats(source);
  const bool json =
      options.format ? options.format->starts_with("json") : !options.delimiter && is_json(source);
  NamedColumns columns = json ? json_columns(source, options) : delimited_columns(source, options);
  offer_file_name_as_path(columns);
  return columns;
}

}  // namespace stoker
