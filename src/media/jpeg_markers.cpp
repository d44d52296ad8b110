#include <fmt/core.h>

#include <string>
#include <string_view>

#include "media/exif.h"
#include "media/holes.h"
#include "media/jpeg.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

enum Marker {
  kEndOfFile = -1,
  kBaseline = 0xc0,
  kLossless = 0xc3,
  kHuffmanTables = 0xc4,
  kReserved = 0xc8,
  kArithmeticTables = 0xcc,
  kFirstRestart = 0xd0,
  kStartOfImage = 0xd8,
  kEndOfImage = 0xd9,
  kStartOfScan = 0xda,
  kExif = 0xe1,
  kMultiPicture = 0xe2,
  kJpegLs = 0xf7,
};

constexpr std::size_t kSectorBytes = 512;

bool is_restart(int marker) { return marker >= kFirstRestart && marker < kStartOfImage; }

bool starts_frame(int marker) {
  if (marker == kHuffmanTables || marker == kReserved || marker == kArithmeticTables) return false;
  return (marker >= kBaseline && marker < kFirstRestart) || marker == kJpegLs;
}

// Steps from marker to marker, over coded data and stray bytes alike.
class MarkerWalk {
 public:
  MarkerWalk(ImageFile& file, std::size_t position) : file_(file), position_(position) {}

  int next() {
    segment_ = {};
    const int marker = find_marker();
    if (marker < kBaseline || (marker >= kFirstRestart && marker <= kEndOfImage)) return marker;
    const std::size_t length = std::max(big_endian(file_.at(position_, 2)), 2U);
    segment_ = slice(file_.at(position_, length), 2);
    position_ = std::min<std::size_t>(position_ + length, file_.size());
    return segment_.size() + 2 == length ? marker : kEndOfFile;
  }

  /// What belongs to the last marker.
  std::string_view segment() const { return segment_; }
  std::size_t position() const { return position_; }

 private:
  int find_marker() {
    for (std::string_view rest; (rest = file_.from(position_, 2)).size() >= 2;) {
      for (std::size_t at = 0; (at = rest.find('\xff', at)) < rest.size() - 1; ++at) {
        const auto code = static_cast<unsigned char>(rest[at + 1]);
        if (code == 0 || code == 0xff) continue;
        position_ += at + 2;
        return code;
      }
      position_ += rest.size() - 1;
    }
    position_ = file_.size();
    return kEndOfFile;
  }

  ImageFile& file_;
  std::size_t position_;
  std::string_view segment_;
};

Size size_in(std::string_view frame) {
  return {static_cast<int>(big_endian(slice(frame, 1, 2))), static_cast<int>(big_endian(slice(frame, 3, 2)))};
}

std::string pixel_format_in(std::string_view frame) {
  const std::uint32_t components = big_endian(slice(frame, 5, 1));
  if (components != 3) return components == 4 ? "cmyk" : "gray";
  if (slice(frame, 6, 1) == "R") return "rgb24";
  const std::uint32_t luma = big_endian(slice(frame, 7, 1));
  const std::uint32_t chroma = big_endian(slice(frame, 10, 1));
  const std::uint32_t across = 4 * (chroma >> 4) / std::max(luma >> 4, 1U);
  return fmt::format("yuvj4{}{}p", across, (luma & 15) == (chroma & 15) ? across : 0);
}

// Cameras append previews too, but those have another size.
bool is_followed_by_its_like(ImageFile& file, const JpegOutline& first) {
  const std::size_t padding = file.at(first.bytes, kSectorBytes).find("\xff\xd8\xff");
  if (padding == std::string_view::npos) return false;
  if (file.at(first.bytes, padding).find_first_not_of("\0\xff\r\n"sv) != std::string_view::npos) return false;
  MarkerWalk walk(file, first.bytes + padding);
  int marker = walk.next();
  while (marker != kEndOfFile && !starts_frame(marker)) marker = walk.next();
  return marker != kEndOfFile && size_in(walk.segment()) == first.header.stored_size;
}

// Reads up to the first scan's data. True if the header announces further pictures, as an MPO file's does.
bool read_header(ImageFile& file, MarkerWalk& walk, JpegOutline& outline) {
  ImageHeader& header = outline.header;
  std::string exif;  // A large block spans several segments.
  bool announces_more = false;
  for (int marker = walk.next(); marker != kStartOfScan; marker = walk.next()) {
    const std::string_view segment = walk.segment();
    if (marker == kEndOfFile) file.fail_as_truncated("JPEG");
    if (marker == kEndOfImage) file.fail("is a JPEG image without any picture data");
    if (marker == kExif && segment.starts_with("Exif\0"sv)) exif += slice(segment, 6);
    if (marker == kMultiPicture && segment.starts_with("MPF\0"sv)) announces_more = true;
    if (!starts_frame(marker) || !header.codec.empty()) continue;
    header = {.stored_size = size_in(segment),
              .bit_depth = static_cast<int>(big_endian(slice(segment, 0, 1))),
              .codec = marker == kJpegLs ? "jpegls" : "mjpeg",
              .pixel_format = pixel_format_in(segment)};
    outline.exotic = marker == kJpegLs || marker == kLossless || header.bit_depth != 8;
  }
  if (header.codec.empty()) file.fail("is a damaged JPEG image: its header gives no size");
  header.orientation = TiffDirectory(exif).orientation();
  return announces_more;
}

// Zeros decode as valid blocks, so a file whose end was reserved and never written would pass for whole.
void examine_zeros(std::string_view data, JpegOutline& outline) {
  const std::size_t filled = data.find_last_not_of('\0') + 1;
  if (!outline.has_end_marker && data.size() - filled > 16) outline.bytes -= data.size() - filled - 1;
  const ByteView view(reinterpret_cast<const std::uint8_t*>(data.data()), filled);
  outline.has_zero_run = end_of_zero_run(view, 0, kSectorBytes) != 0;
}

}  // namespace

std::optional<JpegOutline> outline_jpeg(ImageFile& file) {
  JpegOutline outline;
  MarkerWalk walk(file, 2);
  const bool announces_more = read_header(file, walk, outline);
  const std::size_t data_start = walk.position();
  int marker = walk.next();
  for (int restarts = 0; marker != kEndOfImage && marker != kStartOfImage && marker != kEndOfFile;) {
    // A file of several scans is never tidy, and loses nothing by that: it is always decoded whole.
    if (!is_restart(marker) || marker != kFirstRestart + restarts++ % 8) outline.tidy = false;
    marker = walk.next();
  }
  outline.has_end_marker = marker == kEndOfImage;
  const std::size_t data_end = walk.position() - (marker == kEndOfFile ? 0 : 2);
  outline.bytes = outline.has_end_marker ? walk.position() : data_end;
  if (!announces_more && is_followed_by_its_like(file, outline)) return std::nullopt;
  examine_zeros(file.at(data_start, data_end - data_start), outline);
  outline.tidy = outline.tidy && outline.has_end_marker && !outline.has_zero_run;
  return outline;
}

}  // namespace stoker
