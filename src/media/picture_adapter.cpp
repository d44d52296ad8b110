#include "media/picture_adapter.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <string_view>
#include <tuple>
#include <utility>

#include "stoker/errors.h"

namespace stoker {
namespace {

static_assert(std::endian::native == std::endian::little);

const AVPixFmtDescriptor& layout_of(const AVFrame& frame) {
  return *av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format));
}

ColourModel model_of(const AVPixFmtDescriptor& layout) {
  if ((layout.flags & (AV_PIX_FMT_FLAG_RGB | AV_PIX_FMT_FLAG_PAL)) != 0) return ColourModel::kRgb;
  return layout.nb_components < 3 ? ColourModel::kGrey : ColourModel::kYuv;
}

bool is_plain_planar(const AVPixFmtDescriptor& layout) {
  constexpr std::uint64_t kHarmless = AV_PIX_FMT_FLAG_PLANAR | AV_PIX_FMT_FLAG_RGB | AV_PIX_FMT_FLAG_ALPHA;
  const int depth = layout.comp[0].depth;
  if ((layout.flags & ~kHarmless) != 0 || depth < 8 || depth > 16) return false;
  for (const AVComponentDescriptor& part : std::span(layout.comp, layout.nb_components)) {
    if (part.step != (depth + 7) / 8 || part.offset != 0 || part.shift != 0 || part.depth != depth)
      return false;
  }
  return true;
}

// Palettes, and RGB or grey in whole bytes or words, need only be sorted into planes. swscale would take some
// of them through YUV, and lose a level or two.
bool is_plain_packed(const AVPixFmtDescriptor& layout) {
  if ((layout.flags & AV_PIX_FMT_FLAG_PAL) != 0) return true;
  constexpr std::uint64_t kHarmless =
      AV_PIX_FMT_FLAG_PLANAR | AV_PIX_FMT_FLAG_RGB | AV_PIX_FMT_FLAG_ALPHA | AV_PIX_FMT_FLAG_BE;
  if ((layout.flags & ~kHarmless) != 0 || model_of(layout) == ColourModel::kYuv) return false;
  const int depth = layout.comp[0].depth;
  return (depth == 8 || depth == 16) &&
         std::ranges::all_of(std::span(layout.comp, layout.nb_components),
                             [&](const auto& part) { return part.shift == 0 && part.depth == depth; });
}

// With a constant step, the compiler vectorises this.
template <int kStep>
void gather_bytes(const std::uint8_t* from, std::ptrdiff_t count, std::uint8_t* to) {
  for (std::ptrdiff_t x = 0; x < count; ++x) to[x] = from[x * kStep];
}

void unpack_row(const AVFrame& frame, int channel, std::ptrdiff_t y, std::uint8_t* to) {
  const AVPixFmtDescriptor& layout = layout_of(frame);
  const bool paletted = (layout.flags & AV_PIX_FMT_FLAG_PAL) != 0;
  const AVComponentDescriptor part = layout.comp[paletted ? 0 : channel];
  const std::uint8_t* from = frame.data[part.plane] + y * frame.linesize[part.plane] + part.offset;
  const std::ptrdiff_t width = frame.width;
  if (paletted) {
    const std::uint8_t* levels = frame.data[1] + 2 - channel;  // Each entry is blue, green, red and alpha.
    for (std::ptrdiff_t x = 0; x < width; ++x) to[x] = levels[4 * from[x]];
  } else if (part.depth == 8) {
    constexpr std::array kGatherers{gather_bytes<1>, gather_bytes<2>, gather_bytes<3>, gather_bytes<4>};
    kGatherers.at(part.step - 1)(from, width, to);
  } else {
    const int low = (layout.flags & AV_PIX_FMT_FLAG_BE) != 0 ? 1 : 0;
    for (std::ptrdiff_t x = 0; x < width; ++x) {
      to[2 * x] = from[x * part.step + low];
      to[2 * x + 1] = from[x * part.step + 1 - low];
    }
  }
}

bool is_full_range(const AVFrame& frame) {
  const AVPixFmtDescriptor& layout = layout_of(frame);
  if (model_of(layout) == ColourModel::kRgb) return true;
  if (frame.color_range != AVCOL_RANGE_UNSPECIFIED) return frame.color_range == AVCOL_RANGE_JPEG;
  return model_of(layout) == ColourModel::kGrey || std::string_view(layout.name).starts_with("yuvj");
}

// Decoders pass on the stream's number, even one that the enumeration cannot hold.
int matrix_code_of(const AVFrame& frame) { return std::bit_cast<int>(frame.colorspace); }

std::pair<double, double> red_and_blue_shares(int matrix) {
  switch (matrix) {
    case AVCOL_SPC_BT709:
      return {0.2126, 0.0722};
    case AVCOL_SPC_FCC:
      return {0.30, 0.11};
    case AVCOL_SPC_SMPTE240M:
      return {0.212, 0.087};
    case AVCOL_SPC_BT2020_NCL:
    case AVCOL_SPC_BT2020_CL:
      return {0.2627, 0.0593};
    default:
      return {0.299, 0.114};
  }
}

}  // namespace

ColourSpace yuv_colour_of(const AVFrame& frame, int bit_depth) {
  const auto [red_share, blue_share] = red_and_blue_shares(matrix_code_of(frame));
  return {ColourModel::kYuv, bit_depth, frame.color_range == AVCOL_RANGE_JPEG, red_share, blue_share};
}

Picture PictureAdapter::view(const AVFrame& frame, const std::array<int, 4>& trim, const std::string& name) {
  const AVFrame& planar = is_plain_planar(layout_of(frame))   ? frame
                          : is_plain_packed(layout_of(frame)) ? unpack(frame)
                                                              : to_planar_rgb(frame, name);
  const AVPixFmtDescriptor& layout = layout_of(planar);
  Picture picture;
  PictureFormat& format = picture.format;
  format = {{planar.height, planar.width},
            layout.log2_chroma_h,
            layout.log2_chroma_w,
            {model_of(layout), layout.comp[0].depth, is_full_range(planar)}};
  std::tie(format.colour.red_share, format.colour.blue_share) = red_and_blue_shares(matrix_code_of(planar));

  auto [top, bottom, left, right] = trim;
  if (top + bottom >= planar.height || left + right >= planar.width) top = bottom = left = right = 0;
  format.size = {planar.height - top - bottom, planar.width - left - right};
  for (int c = 0; c < (format.colour.model == ColourModel::kGrey ? 1 : 3); ++c) {
    const AVComponentDescriptor& part = layout.comp[c];
    const std::ptrdiff_t stride = planar.linesize[part.plane];
    const int y = c == 0 ? top : top >> layout.log2_chroma_h;
    const int x = c == 0 ? left : left >> layout.log2_chroma_w;
    picture.planes[c] = {planar.data[part.plane] + y * stride + x * part.step, stride};
  }
  return picture;
}

void PictureAdapter::make_room(const AVFrame& frame, AVPixelFormat target) {
  if (converted_ && converted_->width == frame.width && converted_->height == frame.height &&
      converted_->format == target) {
    return;
  }
  OwnedFrame fresh = make_frame();
  fresh->width = frame.width;
  fresh->height = frame.height;
  fresh->format = target;
  if (av_frame_get_buffer(fresh.get(), 0) < 0) throw std::bad_alloc();
  converted_ = std::move(fresh);
}

const AVFrame& PictureAdapter::unpack(const AVFrame& frame) {
  const bool deep = layout_of(frame).comp[0].depth > 8;
  if (model_of(layout_of(frame)) == ColourModel::kGrey) {
    make_room(frame, deep ? AV_PIX_FMT_GRAY16LE : AV_PIX_FMT_GRAY8);
  } else {
    make_room(frame, deep ? AV_PIX_FMT_GBRP16LE : AV_PIX_FMT_GBRP);
  }
  converted_->color_range = frame.color_range;
  const AVPixFmtDescriptor& layout = layout_of(*converted_);
  for (std::ptrdiff_t y = 0; y < frame.height; ++y) {
    for (int c = 0; c < layout.nb_components; ++c) {
      const int plane = layout.comp[c].plane;
      unpack_row(frame, c, y, converted_->data[plane] + y * converted_->linesize[plane]);
    }
  }
  return *converted_;
}

const AVFrame& PictureAdapter::to_planar_rgb(const AVFrame& frame, const std::string& name) {
  const LogCapture log;
  const AVPixelFormat target = layout_of(frame).comp[0].depth > 8 ? AV_PIX_FMT_GBRP16LE : AV_PIX_FMT_GBRP;
  make_room(frame, target);
  constexpr int kFlags =
      SWS_BILINEAR | SWS_ACCURATE_RND | SWS_FULL_CHR_H_INT | SWS_FULL_CHR_H_INP | SWS_BITEXACT;
  scaler_.reset(sws_getCachedContext(scaler_.release(), frame.width, frame.height,
                                     static_cast<AVPixelFormat>(frame.format), frame.width, frame.height,
                                     target, kFlags, nullptr, nullptr, nullptr));
  if (scaler_) {
    const int* matrix = sws_getCoefficients(matrix_code_of(frame));
    sws_setColorspaceDetails(scaler_.get(), matrix, is_full_range(frame) ? 1 : 0, matrix, 1, 0, 1 << 16,
                             1 << 16);
  }
  if (!scaler_ || sws_scale(scaler_.get(), frame.data, frame.linesize, 0, frame.height, converted_->data,
                            converted_->linesize) < 0) {
    throw DataError(name,
                    fmt::format("its pixel format, {}, cannot be converted to RGB", layout_of(frame).name));
  }
  return *converted_;
}

}  // namespace stoker
