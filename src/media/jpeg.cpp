#include "media/jpeg.h"

// clang-format off
#include <cstdio>  // libjpeg's header needs FILE.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <new>
#include <span>
#include <utility>

#include "base/buffer.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

// Encoders write about ten. A scan of a few bytes can cost a pass over the whole picture.
constexpr int kMaxScans = 100;

// Memory for one picture, which the thread keeps for its next: fresh pages cost more than filling them.
class Canvas {
 public:
  explicit Canvas(std::size_t size) : block_(std::exchange(spare(), {})) {
    if (block_.size < size) block_ = {allocate_bytes(size), size};
  }
  ~Canvas() {
    if (block_.size <= kMaxKeptBytes) spare() = std::move(block_);
  }
  Canvas(const Canvas&) = delete;
  Canvas& operator=(const Canvas&) = delete;

  std::uint8_t* data() const { return reinterpret_cast<std::uint8_t*>(block_.memory.get()); }

 private:
  static constexpr std::size_t kMaxKeptBytes = std::size_t{32} << 20;
  struct Block {
    std::shared_ptr<std::byte> memory;
    std::size_t size = 0;
  };
  static Block& spare() {
    thread_local Block block;
    return block;
  }

  Block block_;
};

// libjpeg, with its errors as exceptions. It serves one file, since it would lend a file's tables to the
// next.
class Decompressor {
 public:
  Decompressor(ImageFile& file, const JpegOutline& outline) : file_(file), outline_(outline) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = leave;
    errors_.emit_message = judge_message;
  }
  ~Decompressor() { jpeg_destroy_decompress(&info_); }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  jpeg_decompress_struct& info() { return info_; }

  /// Calls `function(&info(), arguments...)`. An error jumps back here, past none but libjpeg's own frames.
  template <typename Function, typename... Arguments>
  [[gnu::noinline]] auto call(Function function, Arguments... arguments) {
    if (setjmp(landing_) != 0) throw_error();
    return function(&info_, arguments...);
  }

  void read_header() {
    const std::string_view bytes = file_.at(0, outline_.bytes);
    call(jpeg_CreateDecompress, JPEG_LIB_VERSION, sizeof info_);
    call(jpeg_mem_src, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    call(jpeg_read_header, TRUE);
    // Arithmetic coding reads zeros past its data by design, so nothing else would tell.
    if (info_.arith_code != 0 && !outline_.has_end_marker) file_.fail_as_truncated("JPEG");
  }

  void start() {
    info_.buffered_image = call(jpeg_has_multiple_scans);
    call(jpeg_start_decompress);
    if (info_.buffered_image == 0) return;
    read_to_the_end();
    require_all_scans();
    call(jpeg_start_output, info_.input_scan_number);
  }

  /// For after the last row. Data that is left over shows that a run of zeros was no part of the picture.
  void finish() {
    if (outline_.has_zero_run && info_.buffered_image == 0) read_to_the_end();
  }

 private:
  [[noreturn]] static void leave(j_common_ptr info) {
    std::longjmp(static_cast<Decompressor*>(info->client_data)->landing_, 1);
  }

  // After most of its warnings, libjpeg would go on with pixels that it made up.
  static void judge_message(j_common_ptr info, int level) {
    if (level >= 0) return;
    switch (info->err->msg_code) {
      case JWRN_EXTRANEOUS_DATA: {
        const auto& self = *static_cast<Decompressor*>(info->client_data);
        if (self.outline_.has_zero_run && self.info_.input_scan_number > 0) leave(info);
        return;
      }
      case JWRN_JPEG_EOF:  // If data is missing, and not just the end marker, another warning follows.
      case JWRN_ADOBE_XFORM:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL:
        return;
      default:
        leave(info);
    }
  }

  [[noreturn]] void throw_error() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (!outline_.has_end_marker && info_.input_scan_number > 0) {
      if (outline_.bytes == file_.size()) file_.fail_as_truncated("JPEG");
      file_.fail(fmt::format("is truncated: its JPEG data stops at byte {}", outline_.bytes));
    }
    std::array<char, JMSG_LENGTH_MAX> text{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), text.data());
    file_.fail(fmt::format("is a damaged JPEG image ({})", text.data()));
  }

  void read_to_the_end() {
    while (call(jpeg_consume_input) != JPEG_REACHED_EOI) {
      if (info_.input_scan_number > kMaxScans)
        file_.fail(fmt::format("is a JPEG image of more than {} scans, which is past the limit", kMaxScans));
      poll_interrupt();
    }
  }

  // A file that is cut between two scans decodes without a warning, to a blurred or colourless picture.
  void require_all_scans() const {
    for (int c = 0; c < info_.num_components; ++c) {
      bool whole = info_.comp_info[c].quant_table != nullptr;
      if (info_.progressive_mode != 0) {
        // An encoder may leave out fine detail, but then it also writes the end marker.
        const std::span missing_bits(info_.coef_bits[c]);
        whole =
            outline_.has_end_marker ? missing_bits[0] >= 0 : std::ranges::count(missing_bits, 0) == DCTSIZE2;
      }
      if (whole) continue;
      if (!outline_.has_end_marker) file_.fail_as_truncated("JPEG");
      file_.fail("is a damaged JPEG image: one of its colours has no data");
    }
  }

  ImageFile& file_;
  const JpegOutline& outline_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf landing_{};
};

Size picture_size_of(const jpeg_decompress_struct& info) {
  return {static_cast<int>(info.image_height), static_cast<int>(info.image_width)};
}

// The format of the file's own planes, if the kernel would upsample and convert them as libjpeg does.
std::optional<PictureFormat> planar_format(const jpeg_decompress_struct& info) {
  PictureFormat format{.size = picture_size_of(info),
                       .colour = {.model = ColourModel::kGrey, .full_range = true}};
  if (info.jpeg_color_space == JCS_GRAYSCALE) return format;
  if (info.jpeg_color_space != JCS_YCbCr && info.jpeg_color_space != JCS_RGB) return std::nullopt;
  format.colour.model = info.jpeg_color_space == JCS_RGB ? ColourModel::kRgb : ColourModel::kYuv;
  const jpeg_component_info& luma = info.comp_info[0];
  if (format.colour.model == ColourModel::kYuv) {
    format.chroma_shift_y = luma.v_samp_factor > info.comp_info[1].v_samp_factor ? 1 : 0;
    format.chroma_shift_x = luma.h_samp_factor > info.comp_info[1].h_samp_factor ? 1 : 0;
  }
  for (const jpeg_component_info& chroma : std::span(info.comp_info + 1, 2)) {
    if (chroma.v_samp_factor << format.chroma_shift_y != luma.v_samp_factor ||
        chroma.h_samp_factor << format.chroma_shift_x != luma.h_samp_factor) {
      return std::nullopt;
    }
  }
  return format;
}

// Blocks are independent once their coefficients are known, so no pixel depends on the region. Rows above it
// must be parsed, but are not transformed. Rows below it are parsed only if there is damage to look for.
void decode_planes(Decompressor& jpeg, const PictureFormat& format, Region region, bool to_the_end,
                   const std::function<void(const Picture&)>& deliver) {
  jpeg_decompress_struct& info = jpeg.info();
  info.raw_data_out = TRUE;
  jpeg.start();

  const std::span components(info.comp_info, info.num_components);
  Picture picture{format};
  std::array<std::size_t, 4> offsets{};
  for (std::size_t c = 0; c < components.size(); ++c) {
    // An odd number of cache lines spreads the rows over the cache.
    const std::size_t stride = ((components[c].width_in_blocks * DCTSIZE + 63) / 64 | 1) * 64;
    picture.planes[c].stride_bytes = static_cast<std::ptrdiff_t>(stride);
    offsets[c + 1] = offsets[c] + stride * info.total_iMCU_rows * components[c].v_samp_factor * DCTSIZE;
  }
  const Canvas canvas(offsets[components.size()]);
  for (std::size_t c = 0; c < components.size(); ++c) picture.planes[c].data = canvas.data() + offsets[c];

  // Upsampling reaches one sample further.
  const int top = region.top - format.chroma_shift_y;
  const int bottom = region.bottom + format.chroma_shift_y;
  const int band_rows = info.max_v_samp_factor * DCTSIZE;
  const int end = to_the_end ? format.size.height : std::min(bottom, format.size.height);
  std::array<std::array<JSAMPROW, MAX_SAMP_FACTOR * DCTSIZE>, 3> rows{};
  std::array<JSAMPARRAY, 3> planes{rows[0].data(), rows[1].data(), rows[2].data()};
  for (int band = 0; band * band_rows < end; ++band) {
    poll_interrupt();
    for (std::size_t c = 0; c < components.size(); ++c) {
      components[c].component_needed =
          (band + 1) * band_rows > top && band * band_rows < bottom ? TRUE : FALSE;
      const int count = components[c].v_samp_factor * DCTSIZE;
      for (int y = 0; y < count; ++y)
        rows[c][y] = canvas.data() + offsets[c] + (band * count + y) * picture.planes[c].stride_bytes;
    }
    jpeg.call(jpeg_read_raw_data, planes.data(), band_rows);
  }
  jpeg.finish();
  deliver(picture);
}

// For CMYK and unusual subsamplings, which libjpeg upsamples itself.
void decode_rows(Decompressor& jpeg, const PictureFormat& format, Region region, bool to_the_end,
                 const std::function<void(const Picture&)>& deliver) {
  jpeg_decompress_struct& info = jpeg.info();
  const bool inks = info.num_components == 4;
  info.out_color_space = inks ? JCS_CMYK : JCS_EXT_RGBX;
  jpeg.start();

  const std::ptrdiff_t width = format.size.width;
  const std::ptrdiff_t pixels = width * format.size.height;
  const Canvas canvas(3 * pixels + 4 * width);
  JSAMPROW row = canvas.data() + 3 * pixels;
  for (int y = 0; y < (to_the_end ? format.size.height : std::min(region.bottom, format.size.height)); ++y) {
    poll_interrupt();
    jpeg.call(jpeg_read_scanlines, &row, 1);
    for (int c = 0; c < 3 && y >= region.top; ++c) {
      std::uint8_t* plane = canvas.data() + c * pixels + y * width;
      // Inks are stored inverted, as Adobe's programs began and all others followed.
      for (std::ptrdiff_t x = 0; x < width; ++x)
        plane[x] = inks ? (row[4 * x + c] * row[4 * x + 3] + 127) / 255 : row[4 * x + c];
    }
  }
  jpeg.finish();
  const std::uint8_t* red = canvas.data();
  deliver({format, {{{red, width}, {red + pixels, width}, {red + 2 * pixels, width}}}});
}

}  // namespace

void decode_jpeg(ImageFile& file, const JpegOutline& outline, const NeededRegion& needed,
                 const std::function<void(const Picture&)>& deliver) {
  Decompressor jpeg(file, outline);
  jpeg.read_header();
  const Size size = picture_size_of(jpeg.info());
  if (size != outline.header.stored_size) file.fail("is a damaged JPEG image: its header gives two sizes");
  if (const std::optional<PictureFormat> format = planar_format(jpeg.info())) {
    return decode_planes(jpeg, *format, needed(*format), !outline.tidy, deliver);
  }
  const PictureFormat format{.size = size, .colour = {.model = ColourModel::kRgb, .full_range = true}};
  decode_rows(jpeg, format, needed(format), !outline.tidy, deliver);
}

}  // namespace stoker
