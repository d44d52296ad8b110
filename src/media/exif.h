// The first directory of a TIFF structure, which is also what an EXIF block is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "media/image_file.h"
#include "media/picture.h"

namespace stoker {

/// What is damaged or out of bounds reads as absent.
class TiffDirectory {
 public:
  enum Tag {
    kWidth = 256,
    kHeight = 257,
    kBitsPerSample = 258,
    kStripOffsets = 273,
    kOrientation = 274,
    kSamplesPerPixel = 277,
    kStripSizes = 279,
    kSampleFormat = 339,
  };
  static constexpr std::size_t kEntryBytes = 12;

  /// `bytes` may start with EXIF's own signature, and must outlive this.
  explicit TiffDirectory(std::string_view bytes) : bytes_(bytes) {
    while (bytes_.starts_with("Exif")) bytes_ = slice(bytes_, 6);
  }

  /// Empty if there is no such tag.
  std::string_view entry(int tag) const {
    if (!bytes_.starts_with("II") && !bytes_.starts_with("MM")) return {};
    const std::size_t directory = number(bytes_, 4, 4);
    std::string_view entries = slice(bytes_, directory + 2, number(bytes_, directory, 2) * kEntryBytes);
    for (; entries.size() >= kEntryBytes; entries.remove_prefix(kEntryBytes)) {
      if (std::cmp_equal(number(entries, 0, 2), tag)) return entries.substr(0, kEntryBytes);
    }
    return {};
  }

  std::uint32_t count(Tag tag) const { return number(entry(tag), 4, 4); }

  /// One value of a tag that holds integers.
  std::optional<std::uint32_t> find(Tag tag, std::size_t index = 0) const {
    const std::string_view found = entry(tag);
    const std::uint32_t type = number(found, 2, 2);
    const std::size_t width = type == 1 ? 1 : type == 3 || type == 8 ? 2 : type == 4 || type == 9 ? 4 : 0;
    const bool in_place = width * number(found, 4, 4) <= 4;
    const std::string_view values = in_place ? slice(found, 8) : slice(bytes_, number(found, 8, 4));
    if (width == 0 || (index + 1) * width > values.size()) return std::nullopt;
    return number(values, index * width, width);
  }

  Orientation orientation() const {
    const std::uint32_t code = find(kOrientation).value_or(1);
    if (code > 8) return {};
    return {.transpose = code >= 5,
            .reverse_rows = code == 3 || code == 4 || code == 7 || code == 8,
            .reverse_columns = code == 2 || code == 3 || code == 6 || code == 7};
  }

 private:
  std::uint32_t number(std::string_view from, std::size_t offset, std::size_t width) const {
    return (bytes_.starts_with('I') ? little_endian : big_endian)(slice(from, offset, width));
  }

  std::string_view bytes_;
};

}  // namespace stoker
