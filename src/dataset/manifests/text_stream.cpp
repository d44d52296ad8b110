#include "dataset/manifests/text_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "dataset/manifests/manifest_limits.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

bool is_high(char c) { return (c & 0x80) != 0; }
bool is_line_end(char c) { return c == '\n' || c == '\r'; }

// Nearly any bytes are valid Windows-1252. But its languages spell with few accents in a row, whereas whole
// words of Cyrillic, Greek or CJK code pages are high bytes.
bool looks_western(std::string_view line) {
  int run = 0;
  for (const char c : line) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_punctuation =
        byte == 0x85 || (byte >= 0x91 && byte <= 0x97) || byte == 0xa0 || byte == 0xab || byte == 0xbb;
    if (!is_high(c)) run = 0;
    if (is_high(c) && !is_punctuation && ++run == 4) return false;
  }
  return true;
}

// The encoding is judged line by line, so a piece ends with a line if it can, and else with a character.
std::size_t whole_part(std::string_view bytes) {
  const auto line_end = std::find_if(bytes.rbegin(), bytes.rend(), is_line_end);
  if (line_end != bytes.rend()) return bytes.rend() - line_end;
  if (bytes.size() < TextStream::kPieceBytes) return 0;
  std::size_t end = bytes.size() - 1;
  while (end + 4 > bytes.size() && (bytes[end] & 0xc0) == 0x80) --end;
  return end;
}

}  // namespace

void fail_at_line(const std::string& file, std::int64_t line, std::string_view cause) {
  throw DataError(file, fmt::format("line {}: {}", line, cause));
}

TextStream::TextStream(const ByteSource& source, std::size_t piece_bytes)
    : source_(source), piece_bytes_(std::min<std::uint64_t>(piece_bytes, source.size() + 1)) {
  std::array<char, 4096> buffer{};
  const std::string_view head(buffer.data(), source.read_at(0, std::as_writable_bytes(std::span(buffer))));
  if (const WideEncoding encoding = wide_encoding_of(head); encoding.name != nullptr) {
    wide_.emplace(encoding.name, "UTF-8");
    offset_ = encoding.mark_bytes;
  } else if (head.starts_with(kByteOrderMark)) {
    offset_ = kByteOrderMark.size();
  }
}

bool TextStream::read(std::string& out) {
  if (ended_) return false;
  poll_interrupt();
  const std::size_t kept = undecoded_.size();
  undecoded_.resize(kept + piece_bytes_);
  const std::size_t count =
      source_.read_at(offset_, std::as_writable_bytes(std::span(undecoded_).subspan(kept)));
  undecoded_.resize(kept + count);
  offset_ += count;
  ended_ = count < piece_bytes_;
  if (wide_) {
    decode_wide(*wide_, out);
  } else {
    decode_narrow(out);
  }
  return true;
}

double TextStream::share_read() const {
  return offset_ >= source_.size() ? 1 : static_cast<double>(offset_) / static_cast<double>(source_.size());
}

void TextStream::decode_wide(Transcoder& transcoder, std::string& out) {
  std::string_view rest = undecoded_;
  std::string text;
  const bool valid = transcoder.convert(rest, text);
  append_lines(text, out);
  if (!valid || (ended_ && !rest.empty())) {
    fail_at_line(source_.name(), line_,
                 "the file starts as UTF-16 or UTF-32, but is damaged or cut off here");
  }
  undecoded_.erase(0, undecoded_.size() - rest.size());
}

void TextStream::decode_narrow(std::string& out) {
  const std::size_t size = ended_ ? undecoded_.size() : whole_part(undecoded_);
  std::string_view rest(undecoded_.data(), size);
  if (is_utf8(rest)) append_lines(std::exchange(rest, {}), out);
  while (!rest.empty()) {
    std::string_view line =
        rest.substr(0, std::find_if(rest.begin(), rest.end(), is_line_end) - rest.begin() + 1);
    rest.remove_prefix(line.size());
    std::string text;
    if (!is_utf8(line)) {
      if (!windows_1252_) windows_1252_.emplace("CP1252", "UTF-8");
      if (!looks_western(line) || !windows_1252_->convert(line, text)) {
        fail_at_line(source_.name(), line_,
                     "the text is not UTF-8, UTF-16 or Windows-1252; save it as UTF-8");
      }
      line = text;
    }
    append_lines(line, out);
  }
  undecoded_.erase(0, size);
}

void TextStream::append_lines(std::string_view text, std::string& out) {
  const std::ptrdiff_t start = std::ssize(out);
  while (!text.empty()) {
    if (std::exchange(after_carriage_return_, false) && text.front() == '\n') text.remove_prefix(1);
    const std::string_view plain = text.substr(0, text.find('\r'));
    out += plain;
    if (plain.size() == text.size()) break;
    out += '\n';
    after_carriage_return_ = true;
    text.remove_prefix(plain.size() + 1);
  }
  line_ += std::count(out.begin() + start, out.end(), '\n');
}

std::string read_text(const ByteSource& source) {
  if (source.size() > kMaxRowBytes) {
    throw DataError(source.name(),
                    fmt::format("is longer than the limit of {} MiB for a caption", kMaxRowBytes >> 20));
  }
  std::string bytes(source.size(), '\0');
  bytes.resize(source.read_at(0, std::as_writable_bytes(std::span(bytes))));
  const auto copy = memory_source(std::as_bytes(std::span(bytes)), nullptr, source.name());
  std::string text;
  for (TextStream stream(*copy); stream.read(text);) {
  }
  return std::string(trim(text));
}

std::optional<std::string_view> LineReader::next() {
  std::size_t end = buffer_.find('\n', start_);
  while (end == std::string::npos) {
    buffer_.erase(0, std::exchange(start_, 0));
    const std::size_t searched = buffer_.size();
    if (searched > kMaxRowBytes || !stream_.read(buffer_)) {
      if (buffer_.empty()) return std::nullopt;
      buffer_ += '\n';
    }
    end = buffer_.find('\n', searched);
  }
  std::string_view line = std::string_view(buffer_).substr(start_, end - start_);
  start_ = end + 1;
  ++line_number_;
  if (line.size() > kMaxRowBytes) {
    fail_at_line(source_.name(), line_number_,
                 fmt::format("is longer than the limit of {} MiB", kMaxRowBytes >> 20));
  }
  // Files that were joined end to end keep their marks.
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line;
}

}  // namespace stoker
