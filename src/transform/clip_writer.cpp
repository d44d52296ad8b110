#include "transform/clip_writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "transform/kernel_cuda.h"

namespace stoker {
namespace {

// Rounding errors add up over the taps; with this many they stay under one level.
constexpr int kMaxFixedPointTaps = 48;
constexpr std::size_t kStreamingBytes = std::size_t{2} << 20;

ColourMatrix<float> colour_matrix(const ColourSpace& colour) {
  // Scaled to 8 bits, the top of a deeper full range is a little above 255.
  const double full = 256 - std::ldexp(1.0, 8 - colour.bit_depth);
  const double chroma_gain = 255 / (colour.full_range ? full : 224);
  const double red_v = 2 * (1 - colour.red_share) * chroma_gain;
  const double blue_u = 2 * (1 - colour.blue_share) * chroma_gain;
  const double green_share = 1 - colour.red_share - colour.blue_share;
  return {.black = colour.full_range ? 0.0F : 16.0F,
          .gain = static_cast<float>(255 / (colour.full_range ? full : 219)),
          .red_v = static_cast<float>(red_v),
          .green_u = static_cast<float>(-blue_u * colour.blue_share / green_share),
          .green_v = static_cast<float>(-red_v * colour.red_share / green_share),
          .blue_u = static_cast<float>(blue_u)};
}

ColourMatrix<std::int16_t> fixed_point(const ColourMatrix<float>& matrix) {
  const auto fixed = [](float value, int bits) {
    return static_cast<std::int16_t>(std::lrint(std::ldexp(value, bits)));
  };
  return {fixed(matrix.black, 5),    fixed(matrix.gain, 14),    fixed(matrix.red_v, 13),
          fixed(matrix.green_u, 13), fixed(matrix.green_v, 13), fixed(matrix.blue_u, 13)};
}

// Extends taps that read the upright source back to a stored axis of `size` samples.
Taps from_stored(Taps taps, bool reversed, int size) {
  if (reversed) taps = compose(reverse_taps(taps.input_size), taps);
  if (size != taps.input_size) taps = compose(resize_taps(size, taps.input_size, {}), taps);
  return taps;
}

Taps for_chroma(const Taps& luma, int shift) {
  return shift == 0 ? luma : compose(chroma_taps(luma.input_size, shift), luma);
}

bool needs_floats(const KernelPlan& plan) {
  if (plan.format.colour.bit_depth > 8 && plan.encoding.dtype != DType::kUint8) return true;
  return std::max(plan.luma.vertical.taps.width, plan.luma.horizontal.taps.width) > kMaxFixedPointTaps;
}

}  // namespace

AxisFilter::AxisFilter(Taps from) : taps(std::move(from)) {
  weight_pairs.reserve(taps.weights.size());
  for (const std::int16_t weight : fixed_point_weights(taps)) {
    weight_pairs.push_back(static_cast<std::int32_t>(static_cast<std::uint16_t>(weight) * 0x10001U));
  }
  const auto [low, high] = std::minmax_element(taps.first.begin(), taps.first.end());
  begin = *low;
  end = *high + taps.width;
}

Encoding encoding_of(const OutputFormat& output) {
  Encoding encoding{.dtype = output.dtype};
  for (int c = 0; c < 3; ++c) {
    encoding.scale[c] = static_cast<float>(1 / (255 * output.std[c]));
    encoding.bias[c] = static_cast<float>(-output.mean[c] / output.std[c]);
  }
  if (size_of(output.dtype) == 2) {
    std::vector<std::uint16_t> bits(3 * 256);
    for (int i = 0; i < 3 * 256; ++i) {
      pixel::store(encoding.for_levels(), i / 256, static_cast<float>(i % 256), bits.data(), i);
    }
    encoding.half_levels = std::move(bits);
  }
  return encoding;
}

Shape clip_shape(std::int64_t frames, Size size, Layout layout) {
  if (layout == Layout::kTHWC) return {frames, size.height, size.width, 3};
  if (layout == Layout::kCTHW) return {3, frames, size.height, size.width};
  return {frames, 3, size.height, size.width};
}

KernelPlan plan_kernel(const PictureFormat& format, Orientation orientation, const Geometry& geometry,
                       const OutputFormat& output) {
  const Size upright = orientation.upright(format.size);
  Taps vertical = from_stored(geometry.row_taps(), orientation.reverse_rows, upright.height);
  Taps horizontal = from_stored(geometry.column_taps(), orientation.reverse_columns, upright.width);
  if (orientation.transpose) std::swap(vertical, horizontal);

  KernelPlan plan{.format = format, .transpose = orientation.transpose, .output_size = geometry.size()};
  plan.chroma = {AxisFilter(for_chroma(vertical, format.chroma_shift_y)),
                 AxisFilter(for_chroma(horizontal, format.chroma_shift_x))};
  plan.luma = {AxisFilter(std::move(vertical)), AxisFilter(std::move(horizontal))};
  plan.only_encodes = format.colour.model == ColourModel::kRgb && format.colour.full_range &&
                      format.colour.bit_depth == 8 && orientation == Orientation{} && !geometry.has_steps() &&
                      geometry.size() == format.size;
  plan.only_doubles_chroma = format.colour.model == ColourModel::kYuv && format.chroma_shift_x == 1 &&
                             !plan.transpose && is_crop(plan.luma.horizontal.taps);
  plan.matrix = colour_matrix(format.colour);
  plan.fixed_matrix = fixed_point(plan.matrix);
  plan.encoding = encoding_of(output);
  return plan;
}

ClipWriter::ClipWriter(Geometry geometry, const OutputFormat& output, std::int64_t frames, std::byte* memory,
                       Stream* stream)
    : geometry_(std::move(geometry)),
      output_(output),
      frames_(frames),
      pixels_(std::int64_t{geometry_.size().height} * geometry_.size().width),
      memory_(memory),
      stream_(stream) {}

FrameSlot ClipWriter::slot(std::int64_t frame) const {
  const std::size_t plane_bytes = pixels_ * size_of(output_.dtype);
  if (output_.layout == Layout::kCTHW) return {memory_ + frame * plane_bytes, frames_ * pixels_, 1};
  std::byte* start = memory_ + frame * 3 * plane_bytes;
  return output_.layout == Layout::kTHWC ? FrameSlot{start, 1, 3} : FrameSlot{start, pixels_, 1};
}

const KernelPlan& ClipWriter::plan_for(const PictureFormat& format, Orientation orientation) {
  if (!plan_ || plan_->format != format || planned_orientation_ != orientation) {
    plan_ = plan_kernel(format, orientation, geometry_, output_);
    plan_->encoding.streaming = frames_ * 3 * pixels_ * size_of(output_.dtype) >= kStreamingBytes;
    planned_orientation_ = orientation;
    if (stream_ != nullptr)
      cuda_kernel_ = std::make_shared<CudaKernel>(*plan_, needs_floats(*plan_), *stream_);
  }
  return *plan_;
}

Region ClipWriter::needed(const PictureFormat& format, Orientation orientation) {
  const KernelPlan& plan = plan_for(format, orientation);
  const PlaneFilter& luma = plan.luma;
  const PlaneFilter& chroma = plan.chroma;
  const auto [down, across] = std::pair(format.chroma_shift_y, format.chroma_shift_x);
  return {std::min(luma.vertical.begin, chroma.vertical.begin << down),
          std::min(luma.horizontal.begin, chroma.horizontal.begin << across),
          std::clamp(chroma.vertical.end << down, luma.vertical.end, format.size.height),
          std::clamp(chroma.horizontal.end << across, luma.horizontal.end, format.size.width)};
}

void ClipWriter::write(std::int64_t frame, const Picture& picture, Orientation orientation) {
  const KernelPlan& plan = plan_for(picture.format, orientation);
  if (stream_ != nullptr) return cuda_kernel_->run(picture, slot(frame));
  (needs_floats(plan) ? float_kernel : simd_kernel)(plan, picture, slot(frame));
}

void ClipWriter::write_alone(const Picture& picture, Orientation orientation, std::byte* memory) {
  memory_ = memory;
  write(0, picture, orientation);
}

void ClipWriter::copy(std::int64_t frame, const std::byte* made) {
  const std::size_t bytes = pixels_ * size_of(output_.dtype);
  for (int c = 0; c < 3; ++c) std::memcpy(third_of(frame, c), made + c * bytes, bytes);
}

// A plane, or as many interleaved values.
std::byte* ClipWriter::third_of(std::int64_t frame, int number) const {
  const FrameSlot to = slot(frame);
  return to.data + number * (to.pixel_step == 1 ? to.channel_step : pixels_) * size_of(output_.dtype);
}

void ClipWriter::write_zeros(std::int64_t frame) {
  const std::size_t element = size_of(output_.dtype);
  for (int c = 0; c < 3; ++c) {
    std::byte* plane = third_of(frame, c);
    if (stream_ != nullptr) {
      stream_->fill_with_zeros(plane, pixels_ * element);
    } else {
      std::memset(plane, 0, pixels_ * element);
    }
  }
}

}  // namespace stoker
