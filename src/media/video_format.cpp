#include "media/video_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "media/limits.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

// A display matrix takes (x, y) to (a x + c y, b x + d y). Other angles go to the nearest right angle.
std::optional<Orientation> orientation_of(ByteView display_matrix) {
  std::array<std::int32_t, 9> matrix{};
  if (display_matrix.size() < sizeof matrix) return std::nullopt;
  std::memcpy(matrix.data(), display_matrix.data(), sizeof matrix);
  const std::int64_t a = matrix[0], b = matrix[1], c = matrix[3], d = matrix[4];
  if (std::abs(a) + std::abs(d) >= std::abs(b) + std::abs(c)) return Orientation{false, d < 0, a < 0};
  return Orientation{true, b < 0, c < 0};
}

void check_picture_size(int height, int width, const std::string& name) {
  if (std::max(height, width) <= kMaxPictureSide && std::int64_t{height} * width <= kMaxPicturePixels) return;
  throw DataError(name,
                  fmt::format("its pictures are {}x{} (height x width), past the limits of {} a side and "
                              "{} pixels",
                              height, width, kMaxPictureSide, kMaxPicturePixels));
}

}  // namespace

void describe_stream(const AVStream& stream, VideoIndex& index, const std::string& name) {
  const AVCodecParameters& codec = *stream.codecpar;
  check_picture_size(codec.height, codec.width, name);
  index.codec = {codec.codec_id,
                 codec.codec_tag,
                 codec.width,
                 codec.height,
                 codec.format,
                 codec.bits_per_coded_sample,
                 codec.bits_per_raw_sample,
                 codec.profile,
                 codec.field_order,
                 codec.color_range,
                 codec.color_space,
                 Bytes(codec.extradata, codec.extradata + codec.extradata_size)};
  index.reorder_depth = std::clamp(codec.video_delay, 0, 16);
  index.orientation =
      orientation_of(stream_side_data(stream, AV_PKT_DATA_DISPLAYMATRIX)).value_or(Orientation{});
  index.aspect_numerator = stream.sample_aspect_ratio.num;
  index.aspect_denominator = stream.sample_aspect_ratio.den;
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(61, 10, 100)
  if (const ByteView trim = stream_side_data(stream, AV_PKT_DATA_FRAME_CROPPING);
      trim.size() >= sizeof index.trim) {
    std::memcpy(index.trim.data(), trim.data(), sizeof index.trim);
    for (int& edge : index.trim) edge = std::clamp(edge, 0, kMaxPictureSide);
  }
#endif
}

void describe_first_picture(const DecodedPicture& picture, VideoIndex& index, const std::string& name) {
  const AVFrame& frame = *picture.frame;
  check_picture_size(frame.height, frame.width, name);
  const auto [top, bottom, left, right] = index.trim;
  if (top + bottom >= frame.height || left + right >= frame.width) index.trim = {};
  index.stored_size = {frame.height - index.trim[0] - index.trim[1],
                       frame.width - index.trim[2] - index.trim[3]};
  index.pixel_format = frame.format;
  // For later pictures that have no tags.
  index.codec.colour_range = frame.color_range;
  // Newer FFmpegs give an untagged picture the tags of whichever is being decoded when it comes out.
  const bool untagged = frame.colorspace == AVCOL_SPC_UNSPECIFIED && index.codec.codec_id == AV_CODEC_ID_H264;
  index.codec.colour_matrix = untagged ? AVCOL_SPC_SMPTE170M : frame.colorspace;
  if (const AVFrameSideData* matrix = av_frame_get_side_data(&frame, AV_FRAME_DATA_DISPLAYMATRIX)) {
    index.orientation = orientation_of({matrix->data, matrix->size}).value_or(index.orientation);
  }
  for (const AVRational aspect : {frame.sample_aspect_ratio, AVRational{1, 1}}) {
    if (index.aspect_numerator > 0 && index.aspect_denominator > 0) break;
    index.aspect_numerator = aspect.num;
    index.aspect_denominator = aspect.den;
  }
}

}  // namespace stoker
