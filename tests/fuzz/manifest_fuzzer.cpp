// Any bytes give a sound table of UTF-8 or a DataError, and decode alike in pieces of any size.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "base/text.h"
#include "dataset/manifests/manifest.h"
#include "dataset/manifests/text_stream.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

// The last byte chooses the options, so that a plain manifest, which ends in a line feed, gets none.
OpenOptions options_from(std::uint8_t choice) {
  OpenOptions options;
  if (choice < 0x80) return options;
  constexpr std::array kFormats{"csv", "tsv", "list", "jsonl"};
  constexpr std::array kDelimiters{",", " ", "::", "a"};
  if ((choice & 0x40) != 0) {
    options.format = kFormats[choice & 3];
  } else {
    options.delimiter = kDelimiters[choice & 3];
  }
  if ((choice & 0x04) != 0) options.header = (choice & 0x08) != 0;
  if ((choice & 0x10) != 0) options.names = {"label", "path", "x"};
  if ((choice & 0x20) != 0) options.decimal = (choice & 0x08) != 0 ? ',' : '.';
  return options;
}

std::optional<std::string> decoded(const ByteSource& source, std::size_t piece_bytes) {
  std::string text;
  try {
    for (TextStream stream(source, piece_bytes); stream.read(text);) {
    }
  } catch (const DataError&) {
    return std::nullopt;
  }
  return text;
}

void check_decoding(const ByteSource& source) {
  const auto whole = decoded(source, TextStream::kPieceBytes);
  require(whole == decoded(source, 61));
  require(!whole || (is_utf8(*whole) && whole->find('\r') == std::string::npos));
}

void check_table(const ByteSource& source, const OpenOptions& options) {
  NamedColumns columns;
  try {
    columns = read_manifest(source, options);
  } catch (const DataError& error) {
    require(error.path() == source.name() && error.reason().size() < 1000);
    return;
  } catch (const std::invalid_argument&) {
    require(options.names || options.header || options.decimal);
    return;
  }
  // This throws for columns of unequal length or of one name.
  const Dataset data = Dataset::from_columns(columns, "/");
  for (const auto& [name, column] : columns) require(is_utf8(name) && is_utf8(column.text_bytes()));
  require(data.fingerprint().size() == 32);
}

}  // namespace
}  // namespace stoker

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const std::uint8_t choice = size > 0 ? bytes[size - 1] : 0;
  const auto source =
      stoker::memory_source(std::as_bytes(std::span(bytes, size - (choice >= 0x80))), nullptr);
  stoker::check_decoding(*source);
  stoker::check_table(*source, stoker::options_from(choice));
  return 0;
}
