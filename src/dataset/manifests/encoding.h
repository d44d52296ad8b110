#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

namespace stoker {

/// Converts between two of iconv's encodings.
class Transcoder {
 public:
  Transcoder(const char* from, const char* to);
  ~Transcoder();
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;

  /// Moves what can be converted from the front of `in` to the end of `out`. Returns false at an invalid
  /// character. A character that `in` holds only the start of stays there.
  bool convert(std::string_view& in, std::string& out);

 private:
  iconv_t converter_;
};

struct WideEncoding {
  const char* name = nullptr;  ///< Null for an encoding in which ASCII is one byte.
  std::size_t mark_bytes = 0;  ///< Of the byte order mark.
};

/// Tells UTF-16 and UTF-32 from the first bytes of a file.
WideEncoding wide_encoding_of(std::string_view head);

}  // namespace stoker
