#include "media/image.h"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "media/image_formats.h"
#include "media/jpeg.h"
#include "media/picture_adapter.h"

namespace stoker {
namespace {

// Panoramas are wider than any video.
constexpr int kMaxImageSide = 65535;
constexpr std::size_t kMaxKeptBytes = std::size_t{128} << 20;

bool is_jpeg(ImageFile& file) { return file.at(0, 3) == "\xff\xd8\xff"; }

void check_size(const ImageFile& file, Size size) {
  if (size.height <= 0 || size.width <= 0) file.fail("is a damaged image: its header gives it no pixels");
  if (std::max(size.height, size.width) > kMaxImageSide ||
      std::int64_t{size.height} * size.width > kMaxPicturePixels) {
    file.fail(fmt::format("is an image of {}x{} pixels, past the limit of {} in all and {} a side",
                          size.height, size.width, kMaxPicturePixels, kMaxImageSide));
  }
}

// FFmpeg passes over a chunk whose checksum is wrong, or trusts it, depending on its version.
void verify_png_chunks(ImageFile& file, const ImageOutline& outline) {
  for (const auto [offset, size] : outline.pieces) {
    const std::string_view chunk = file.at(offset, size);
    if (chunk.size() < size) file.fail_as_truncated("PNG");
    const auto* type_and_data = reinterpret_cast<const Bytef*>(chunk.data() + 4);
    if (crc32_z(0, type_and_data, size - 8) != big_endian(chunk.substr(size - 4)))
      file.fail(fmt::format("is a damaged PNG image: the chunk at byte {} fails its checksum", offset));
  }
}

OwnedPacket packet_of(ImageFile& file, const ImageOutline& outline) {
  if (outline.codec == AV_CODEC_ID_PNG) verify_png_chunks(file, outline);
  std::size_t total = outline.start.size() + outline.ending.size();
  for (const auto [offset, size] : outline.pieces) {
    if (file.at(offset, size).size() < size) file.fail_as_truncated(outline.format);
    total += size;
  }
  if (total > kMaxPacketBytes) file.fail("is past the limit of 1 GiB for an image's file");
  OwnedPacket packet = make_packet();
  if (av_new_packet(packet.get(), static_cast<int>(total)) < 0) throw std::bad_alloc();
  std::uint8_t* end = std::ranges::copy(outline.start, packet->data).out;
  for (const auto [offset, size] : outline.pieces) end = std::ranges::copy(file.at(offset, size), end).out;
  std::ranges::copy(outline.ending, end);
  packet->flags = AV_PKT_FLAG_KEY;
  return packet;
}

OwnedFrame decode_with_ffmpeg(ImageFile& file, const ImageOutline& outline) {
  const OwnedPacket packet = packet_of(file, outline);
  const AVCodec* codec = avcodec_find_decoder(outline.codec);
  if (codec == nullptr || codec->name == std::string_view("av1"))  // That one only drives hardware.
    file.fail(fmt::format("this build of FFmpeg has no decoder for its format, {}", outline.format));

  const LogCapture log;
  const OwnedCodec context(allocated(avcodec_alloc_context3(codec)));
  context->thread_count = 1;
  context->max_pixels = kMaxPicturePixels;
  context->err_recognition = AV_EF_EXPLODE;
  OwnedFrame frame = make_frame();
  int status = avcodec_open2(context.get(), codec, nullptr);
  if (status >= 0) status = avcodec_send_packet(context.get(), packet.get());
  if (status >= 0) status = avcodec_send_packet(context.get(), nullptr);
  if (status >= 0) status = avcodec_receive_frame(context.get(), frame.get());
  if (status == AVERROR(ENOMEM) && log.first_error().empty()) throw std::bad_alloc();
  // Several decoders only log that data is missing, and deliver what they have.
  if (status < 0 || !log.first_error().empty() || frame->decode_error_flags != 0) {
    file.fail(fmt::format("is damaged, or a kind of {} image that FFmpeg cannot decode ({})", outline.format,
                          log.first_error().empty() ? error_text(status < 0 ? status : AVERROR_INVALIDDATA)
                                                    : log.first_error()));
  }

  const Size size{frame->height, frame->width};
  check_size(file, size);
  if (!outline.header.pixel_format.empty() && size != outline.header.stored_size)
    file.fail(fmt::format("its picture has another size than its {} header says", outline.format));
  if (outline.matrix) frame->colorspace = *outline.matrix;
  if (outline.range) frame->color_range = *outline.range;
  return frame;
}

std::optional<JpegOutline> checked_jpeg(ImageFile& file) {
  std::optional<JpegOutline> outline = outline_jpeg(file);
  if (outline) check_size(file, outline->header.stored_size);
  return outline;
}

std::optional<ImageOutline> checked_other(ImageFile& file) {
  std::optional<ImageOutline> outline = outline_image(file);
  if (outline && !outline->header.pixel_format.empty()) check_size(file, outline->header.stored_size);
  return outline;
}

std::optional<ImageHeader> header_of(ImageFile& file) {
  if (is_jpeg(file)) {
    std::optional<JpegOutline> jpeg = checked_jpeg(file);
    return jpeg ? std::optional(std::move(jpeg->header)) : std::nullopt;
  }
  const std::optional<ImageOutline> outline = checked_other(file);
  if (!outline) return std::nullopt;
  ImageHeader header = outline->header;
  header.codec = avcodec_get_name(outline->codec);
  if (header.pixel_format.empty()) {
    const OwnedFrame frame = decode_with_ffmpeg(file, *outline);
    const AVPixFmtDescriptor& layout = *av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame->format));
    header.stored_size = {frame->height, frame->width};
    header.bit_depth = std::clamp(layout.comp[0].depth, 8, 16);
    header.pixel_format = layout.name;
  }
  return header;
}

// Planning runs ahead of decoding by no fixed distance, so the whole process shares one allowance.
std::shared_ptr<ByteSource> kept_content(ImageFile& file) {
  static std::atomic<std::size_t> kept_bytes = 0;
  const std::size_t size = file.size();
  if (!file.is_loaded() || kept_bytes.load(std::memory_order_relaxed) + size > kMaxKeptBytes) return nullptr;
  kept_bytes += size;
  const std::shared_ptr<const char> bytes(file.release().release(), [size](const char* memory) {
    delete[] memory;
    kept_bytes -= size;
  });
  return memory_source(std::as_bytes(std::span(bytes.get(), size)), bytes, file.name());
}

}  // namespace

std::optional<ImageHeader> probe_image(const std::shared_ptr<ByteSource>& source) {
  ImageFile file(*source, ImageFile::kHeadBytes);
  std::optional<ImageHeader> header = header_of(file);
  if (header) header->content = kept_content(file);
  return header;
}

void decode_image(const std::shared_ptr<ByteSource>& source, const NeededRegion& needed,
                  const std::function<void(const Picture&)>& deliver) {
  ImageFile file(*source, ImageFile::kBodyBytes);
  std::optional<ImageOutline> outline;
  if (!is_jpeg(file)) {
    outline = checked_other(file);
  } else if (const std::optional<JpegOutline> jpeg = checked_jpeg(file)) {
    if (!jpeg->exotic) return decode_jpeg(file, *jpeg, needed, deliver);
    if (!jpeg->has_end_marker) file.fail_as_truncated("JPEG");
    const AVCodecID codec = jpeg->header.codec == "jpegls" ? AV_CODEC_ID_JPEGLS : AV_CODEC_ID_MJPEG;
    outline = {"JPEG", codec, jpeg->header, {{0, jpeg->bytes}}};
  }
  if (!outline) file.fail("is not a still image in any format that Stoker knows");
  const OwnedFrame frame = decode_with_ffmpeg(file, *outline);
  PictureAdapter adapter;
  const Picture picture = adapter.view(*frame, {}, file.name());
  needed(picture.format);
  deliver(picture);
}

}  // namespace stoker
