// Text as people save it, read in pieces so that a large file is never in memory whole.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "dataset/manifests/encoding.h"
#include "stoker/storage.h"

namespace stoker {

/// Throws DataError: "FILE: line N: CAUSE".
[[noreturn]] void fail_at_line(const std::string& file, std::int64_t line, std::string_view cause);

/// Yields UTF-8 with "\n" line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252 with any line ends.
class TextStream {
 public:
  static constexpr std::size_t kPieceBytes = 256 << 10;

  explicit TextStream(const ByteSource& source, std::size_t piece_bytes = kPieceBytes);

  /// Appends the next piece, which may be empty or end in mid-line. Returns false at the end.
  bool read(std::string& out);

  /// 0..1.
  double share_read() const;

 private:
  void decode_wide(Transcoder& transcoder, std::string& out);
  void decode_narrow(std::string& out);
  void append_lines(std::string_view text, std::string& out);

  const ByteSource& source_;
  const std::size_t piece_bytes_;
  std::uint64_t offset_ = 0;
  bool ended_ = false;
  bool after_carriage_return_ = false;
  std::int64_t line_ = 1;
  std::string undecoded_;
  std::optional<Transcoder> wide_;
  std::optional<Transcoder> windows_1252_;
};

/// All of a short text, such as a caption, without the blanks around it.
std::string read_text(const ByteSource& source);

class LineReader {
 public:
  explicit LineReader(const ByteSource& source, std::size_t piece_bytes = TextStream::kPieceBytes)
      : source_(source), stream_(source, piece_bytes) {}

  /// The next line without its end, valid until the next call.
  std::optional<std::string_view> next();

  /// Of the line last returned, from 1.
  std::int64_t line_number() const { return line_number_; }
  double share_read() const { return stream_.share_read(); }

 private:
  const ByteSource& source_;
  TextStream stream_;
  std::string buffer_;
  std::size_t start_ = 0;
  std::int64_t line_number_ = 0;
};

}  // namespace stoker
