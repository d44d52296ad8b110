#include "transform/kernel_cuda.h"

#include <cstring>
#include <utility>

#include "device/memory.h"

namespace stoker {
namespace {

constexpr char kPtx[] =
#include "transform/kernels_ptx.inc"
    ;

constexpr const char* kResample = "stoker_resample";
constexpr const char* kWiden = "stoker_widen";
constexpr const char* kSpread = "stoker_spread";

}  // namespace

void load_cuda_kernels(Gpu& gpu) {
  for (const char* name : {kResample, kWiden, kSpread}) gpu.kernel(kPtx, name);
}

CudaKernel::CudaKernel(const KernelPlan& plan, bool in_floats, Stream& stream)
    : stream_(stream), function_(stream.gpu().kernel(kPtx, kResample)) {
  const std::array filters{&plan.luma.vertical, &plan.luma.horizontal, &plan.chroma.vertical,
                           &plan.chroma.horizontal};
  std::int64_t words = 0;
  for (const AxisFilter* filter : filters)
    words += std::ssize(filter->taps.first) + std::ssize(filter->taps.weights);
  taps_ = stream.gpu().memory().allocate(DType::kInt32, {words});

  const std::shared_ptr<std::byte> staged = stream.gpu().memory().pinned(taps_.size_bytes());
  std::size_t offset = 0;
  const auto add = [&](const auto& values) {
    static_assert(sizeof values[0] == sizeof(std::int32_t));
    const std::size_t size = values.size() * sizeof values[0];
    std::memcpy(staged.get() + offset, values.data(), size);
    return taps_.data.get() + std::exchange(offset, offset + size);
  };
  std::array<AxisTaps, 4> axes{};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Taps& taps = filters[i]->taps;
    axes[i] = {reinterpret_cast<const std::int32_t*>(add(taps.first)),
               in_floats ? add(taps.weights) : add(filters[i]->weight_pairs), taps.width};
  }
  stream.copy(taps_.data.get(), staged.get(), taps_.size_bytes());

  job_ = {.planes = {{{.vertical = axes[0], .horizontal = axes[1]},
                      {.vertical = axes[2], .horizontal = axes[3]},
                      {.vertical = axes[2], .horizontal = axes[3]}}},
          .bit_depth = plan.format.colour.bit_depth,
          .model = plan.pixel_model(),
          .matrix = plan.matrix,
          .fixed_matrix = plan.fixed_matrix,
          .in_floats = in_floats ? 1 : 0,
          .transpose = plan.transpose ? 1 : 0,
          .height = plan.output_size.height,
          .width = plan.output_size.width,
          .encoding = plan.encoding.for_levels()};
}

void CudaKernel::run(const Picture& picture, const FrameSlot& slot) {
  for (int p = 0; p < 3; ++p) {
    SurfacePlane& plane = job_.planes.of[p];
    plane.data = picture.planes[p].data;
    plane.stride_bytes = picture.planes[p].stride_bytes;
    plane.step_bytes = picture.planes[p].step_bytes;
  }
  job_.to = slot.data;
  job_.channel_step = slot.channel_step;
  job_.pixel_step = slot.pixel_step;
  stream_.use(slot.data);
  stream_.launch(function_, static_cast<std::uint64_t>(job_.height) * job_.width, &job_);
}

Array widen(const Array& levels, const OutputFormat& output, Stream& stream) {
  Array floats = stream.gpu().memory().allocate(output.dtype, levels.shape);
  const int axes_after_channels = output.layout == Layout::kTHWC ? 0 : output.layout == Layout::kTCHW ? 2 : 3;
  std::uint64_t channel_step = 1;
  for (int axis = 0; axis < axes_after_channels; ++axis) channel_step *= levels.shape.rbegin()[axis];
  const WidenJob job{reinterpret_cast<const std::uint8_t*>(levels.data.get()), floats.data.get(),
                     levels.size_bytes(), channel_step, encoding_of(output).for_levels()};
  stream.use(job.from);
  stream.use(job.to);
  stream.launch(stream.gpu().kernel(kPtx, kWiden), job.count, &job);
  return floats;
}

void spread_rows(std::byte* to, std::size_t to_stride_bytes, const std::byte* from, std::size_t row_bytes,
                 std::size_t rows, Stream& stream) {
  // The driver's own 2D copy may refuse strides that it did not choose.
  if (rows == 1) return stream.copy(to, from, row_bytes);
  const SpreadJob job{reinterpret_cast<const std::uint8_t*>(from), reinterpret_cast<std::uint8_t*>(to),
                      rows * row_bytes, row_bytes, to_stride_bytes};
  stream.use(from);
  stream.use(to);
  stream.launch(stream.gpu().kernel(kPtx, kSpread), job.count, &job);
}

}  // namespace stoker
