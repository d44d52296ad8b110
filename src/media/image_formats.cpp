#include "media/image_formats.h"

#include <algorithm>
#include <array>
#include <climits>
#include <memory>
#include <string>

#include "media/exif.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";

Size size_from(std::uint32_t height, std::uint32_t width) {
  return {static_cast<int>(std::min<std::uint32_t>(height, INT_MAX)),
          static_cast<int>(std::min<std::uint32_t>(width, INT_MAX))};
}

ImageHeader png_header(ImageFile& file) {
  const std::string_view chunk = file.at(12, 17);
  if (chunk.size() < 17) file.fail_as_truncated("PNG");
  if (chunk.starts_with("CgBI")) file.fail("is in Apple's private variant of PNG, which Stoker cannot read");
  if (!chunk.starts_with("IHDR")) file.fail("is a damaged PNG image: its header is missing");
  constexpr std::array kShallow{"gray", "gray", "rgb24", "pal8", "ya8", "ya8", "rgba", "rgba"};
  constexpr std::array kDeep{"gray16be", "gray16be", "rgb48be",  "pal8",
                             "ya16be",   "ya16be",   "rgba64be", "rgba64be"};
  const bool deep = chunk[12] == 16;
  return {.stored_size = size_from(big_endian(chunk.substr(8, 4)), big_endian(chunk.substr(4, 4))),
          .bit_depth = deep ? 16 : 8,
          .pixel_format = (deep ? kDeep : kShallow)[chunk[13] & 7]};
}

std::optional<ImageOutline> outline_png(ImageFile& file) {
  ImageOutline outline{"PNG", AV_CODEC_ID_PNG, png_header(file)};
  outline.start = kPngSignature;
  outline.ending = "\0\0\0\0IEND\xae\x42\x60\x82"sv;
  std::size_t offset = kPngSignature.size();
  // A file may end anywhere after its pixels; the decoder says if any of those are missing.
  for (std::string_view start; (start = file.at(offset, 12)).size() == 12;) {
    const std::size_t length = big_endian(start.substr(0, 4));
    const std::string type(start.substr(4, 4));
    if (type == "acTL" && big_endian(start.substr(8)) > 1) return std::nullopt;
    if (type == "IEND") {
      if (file.at(offset + 12, kPngSignature.size()) == kPngSignature) return std::nullopt;
      break;
    }
    if (type == "eXIf") outline.header.orientation = TiffDirectory(file.at(offset + 8, length)).orientation();
    if (type == "IHDR" || type == "PLTE" || type == "IDAT") {
      if (offset + 12 + length > file.size()) file.fail_as_truncated("PNG");
      outline.pieces.push_back({offset, 12 + length});
    }
    offset += 12 + length;
  }
  return outline;
}

std::optional<ImageOutline> outline_webp(ImageFile& file) {
  // Left to itself, FFmpeg takes a flag of VP8 that means something else for the range.
  ImageOutline outline{.format = "WebP", .codec = AV_CODEC_ID_WEBP, .range = AVCOL_RANGE_MPEG};
  ImageHeader& header = outline.header;
  const std::size_t end = std::size_t{8} + little_endian(file.at(4, 4));
  for (std::size_t offset = 12; offset + 8 <= std::min<std::uint64_t>(end, file.size());) {
    const std::string type(file.at(offset, 4));
    const std::size_t length = little_endian(file.at(offset + 4, 4));
    const std::string_view body = file.at(offset + 8, 10);
    if (type == "ANIM") file.fail("is an animated WebP image, which FFmpeg cannot decode");
    if (type == "VP8 ") {
      header.stored_size =
          size_from(little_endian(slice(body, 8, 2)) & 0x3fff, little_endian(slice(body, 6, 2)) & 0x3fff);
      header.pixel_format = "yuv420p";
    } else if (type == "VP8L") {
      const std::uint32_t sides = little_endian(slice(body, 1, 4));
      header.stored_size = size_from((sides >> 14 & 0x3fff) + 1, (sides & 0x3fff) + 1);
      header.pixel_format = "argb";
    } else if (type == "EXIF") {
      header.orientation = TiffDirectory(file.at(offset + 8, length)).orientation();
    }
    if (type == "VP8 " || type == "VP8L") {
      if (offset + 8 + length > file.size()) file.fail_as_truncated("WebP");
      outline.pieces = {{offset, 8 + length}};
    }
    offset += 8 + length + length % 2;
  }
  if (outline.pieces.empty() && end > file.size()) file.fail_as_truncated("WebP");
  if (outline.pieces.empty()) file.fail("is a WebP image without any picture data");
  if (file.at(end, 4) == "RIFF" && file.at(end + 8, 4) == "WEBP") return std::nullopt;
  const std::size_t size = outline.pieces[0].size;
  outline.ending.assign(size % 2, '\0');  // Chunks have even sizes.
  outline.start = "RIFF" + to_little_endian(4 + size + size % 2, 4) + "WEBP";
  return outline;
}

std::optional<ImageOutline> outline_gif(ImageFile& file) {
  const auto palette_bytes = [&](std::size_t flags_at) {
    const std::uint32_t flags = big_endian(file.at(flags_at, 1));
    return (flags & 0x80) != 0 ? 6U << (flags & 7) : 0;
  };
  const auto after_blocks = [&](std::size_t offset) {
    while (const std::uint32_t length = big_endian(file.at(offset, 1))) offset += 1 + length;
    return offset + 1;
  };
  ImageOutline outline{.format = "GIF", .codec = AV_CODEC_ID_GIF, .ending = ";"};
  outline.header = {.stored_size = size_from(little_endian(file.at(8, 2)), little_endian(file.at(6, 2))),
                    .pixel_format = "pal8"};
  std::size_t offset = 13 + palette_bytes(10);
  outline.pieces = {{0, offset}};
  for (std::string_view kind; !(kind = file.at(offset, 1)).empty() && kind != ";";) {
    if (kind == ",") {
      if (outline.pieces.size() > 1) return std::nullopt;
      const std::size_t end = after_blocks(offset + 11 + palette_bytes(offset + 9));
      outline.pieces.push_back({offset, end - offset});
      offset = end;
    } else {
      // Without its extensions no colour is transparent, so each pixel keeps the palette's.
      offset = kind == "!" ? after_blocks(offset + 2) : offset + 1;
    }
  }
  if (outline.pieces.size() < 2 || outline.pieces[1].offset + outline.pieces[1].size > file.size())
    file.fail_as_truncated("GIF");
  return outline;
}

// FFmpeg reports a bad strip only in a mode in which it also refuses every tag that it does not know. So it
// is given a new directory, at the end of the file, of the tags that say where the pixels are and how to read
// them.
void replace_directory(ImageFile& file, const TiffDirectory& directory, ImageOutline& outline) {
  constexpr std::array kPixelTags{256, 257, 258, 259, 262, 266, 273, 277,
                                  278, 279, 284, 292, 293, 317, 320, 530};
  std::string entries;
  bool whole = directory.is_whole();
  for (const int tag : kPixelTags) {
    entries += directory.entry(tag);
    whole = whole && directory.entry(tag).empty() == directory.values(tag, 1).empty();
  }
  const std::vector<std::uint32_t> starts = directory.values(TiffDirectory::kStripOffsets);
  const std::vector<std::uint32_t> sizes = directory.values(TiffDirectory::kStripSizes);
  for (std::size_t i = 0; i < std::min(starts.size(), sizes.size()); ++i)
    whole = whole && std::uint64_t{starts[i]} + sizes[i] <= file.size();
  if (!whole) file.fail_as_truncated("TIFF");

  const auto number = [big = file.at(0, 1) == "M"](std::uint64_t value, int width) {
    std::string bytes = to_little_endian(value, width);
    if (big) std::ranges::reverse(bytes);
    return bytes;
  };
  outline.start = std::string(file.at(0, 4)) + number(file.size(), 4);
  outline.pieces = {{8, file.size() - 8}};
  outline.ending = number(entries.size() / TiffDirectory::kEntryBytes, 2) + entries + number(0, 4);
}

std::optional<ImageOutline> outline_tiff(ImageFile& file) {
  const TiffDirectory directory(file.at(0, file.size()));
  const std::optional<std::uint32_t> height = directory.find(TiffDirectory::kHeight);
  const std::optional<std::uint32_t> width = directory.find(TiffDirectory::kWidth);
  if (!height || !width) file.fail("is a truncated or damaged TIFF image: it gives no size");
  if (directory.find(TiffDirectory::kSampleFormat).value_or(1) != 1)
    file.fail("is a TIFF image of signed or floating-point samples, which Stoker cannot read");
  // FFmpeg knows these only from DNG files, and would deliver a wrong picture.
  const std::uint32_t compression = directory.find(TiffDirectory::kCompression).value_or(1);
  if (compression == 6 || compression == 7 || directory.find(TiffDirectory::kTileWidth))
    file.fail("is a TIFF image with tiles or JPEG compression, which Stoker cannot read");
  const bool deep = directory.find(TiffDirectory::kBitsPerSample).value_or(1) > 8;
  const bool grey = directory.find(TiffDirectory::kSamplesPerPixel).value_or(1) < 3;
  const ImageHeader header{.stored_size = size_from(*height, *width),
                           .orientation = directory.orientation(),
                           .bit_depth = deep ? 16 : 8,
                           .pixel_format = grey ? (deep ? "gray16" : "gray") : (deep ? "rgb48" : "rgb24")};
  ImageOutline outline{"TIFF", AV_CODEC_ID_TIFF, header};
  if (directory.find(TiffDirectory::kColourModel) == 6) outline.range = AVCOL_RANGE_JPEG;  // YCbCr.
  replace_directory(file, directory, outline);
  return outline;
}

// Whether FFmpeg's parser finds the end of a picture, and the start of another right behind it.
bool is_stream(ImageFile& file, AVCodecID codec) {
  const std::unique_ptr<AVCodecParserContext, decltype(&av_parser_close)> parser(av_parser_init(codec),
                                                                                 av_parser_close);
  if (!parser) return false;
  const LogCapture quiet;
  const OwnedCodec context(allocated(avcodec_alloc_context3(nullptr)));
  context->codec_id = codec;
  std::string padded;
  for (std::size_t offset = 0; offset < file.size();) {
    padded = file.at(offset, ImageFile::kBodyBytes);
    const auto size = static_cast<int>(padded.size());
    padded.append(AV_INPUT_BUFFER_PADDING_SIZE, '\0');
    std::uint8_t* picture = nullptr;
    int picture_size = 0;
    const int used = av_parser_parse2(parser.get(), context.get(), &picture, &picture_size,
                                      reinterpret_cast<const std::uint8_t*>(padded.data()), size,
                                      AV_NOPTS_VALUE, AV_NOPTS_VALUE, 0);
    if (picture_size > 0) {
      const std::string signature(file.at(0, 2));
      return file.at(picture_size, 2) == signature;
    }
    if (used <= 0) break;
    offset += used;
  }
  return false;
}

// For formats that are rare, or so quick to decode that their headers are not worth reading twice.
std::optional<ImageOutline> outline_whole(ImageFile& file, const char* format, AVCodecID codec) {
  if (is_stream(file, codec)) return std::nullopt;
  // FFmpeg would repeat the last pixel.
  if (codec == AV_CODEC_ID_QOI && !file.at(0, file.size()).ends_with("\0\0\0\0\0\0\0\1"sv))
    file.fail_as_truncated(format);
  return ImageOutline{format, codec, {}, {{0, file.size()}}};
}

bool is_bmp(std::string_view head) {
  constexpr std::array kHeaderSizes{12U, 40U, 52U, 56U, 64U, 108U, 124U};
  return head.starts_with("BM") && std::ranges::count(kHeaderSizes, little_endian(slice(head, 14, 4))) != 0;
}

std::optional<ImageOutline> outline_bmp(ImageFile& file) {
  std::optional<ImageOutline> outline = outline_whole(file, "BMP", AV_CODEC_ID_BMP);
  if (outline && little_endian(file.at(2, 4)) == 0) {  // Some writers leave the file's size out.
    outline->start = "BM" + to_little_endian(file.size(), 4);
    outline->pieces = {{6, file.size() - 6}};
  }
  return outline;
}

bool is_netpbm(std::string_view head) {
  const std::size_t field = head.find_first_not_of(" \t\r\n", 2);
  return head.starts_with('P') && field > 2 && field < head.size() && head[1] >= '1' && head[1] <= '7' &&
         (head[1] == '7' || head[field] == '#' || (head[field] >= '0' && head[field] <= '9'));
}

}  // namespace

std::optional<ImageOutline> outline_image(ImageFile& file) {
  const std::string_view head = file.at(0, 32);
  if (head.starts_with(kPngSignature)) return outline_png(file);
  if (head.starts_with("RIFF") && slice(head, 8, 4) == "WEBP") return outline_webp(file);
  if (slice(head, 4, 4) == "ftyp") return outline_avif(file);
  if (head.starts_with("GIF87a") || head.starts_with("GIF89a")) return outline_gif(file);
  if (head.starts_with("II*\0"sv) || head.starts_with("MM\0*"sv)) return outline_tiff(file);
  if (head.starts_with("II+\0"sv) || head.starts_with("MM\0+"sv))
    file.fail("is a BigTIFF image, which Stoker cannot read");
  if (is_bmp(head)) return outline_bmp(file);
  if (is_netpbm(head)) return outline_whole(file, "Netpbm", AV_CODEC_ID_PPM);
  if (head.starts_with("qoif")) return outline_whole(file, "QOI", AV_CODEC_ID_QOI);
  if (head.starts_with("8BPS\0\1"sv)) return outline_whole(file, "Photoshop", AV_CODEC_ID_PSD);
  if (head.starts_with("\xff\x4f\xff\x51") || (slice(head, 4, 4) == "jP  " && slice(head, 20, 4) != "mjp2"))
    return outline_whole(file, "JPEG 2000", AV_CODEC_ID_JPEG2000);
  return std::nullopt;
}

}  // namespace stoker
