// The host's side of the kernels in kernels.cu. Each is queued on a stream, and its memory is on that GPU.
#pragma once

#include "device/gpu.h"
#include "stoker/fields.h"
#include "transform/cuda_jobs.h"
#include "transform/kernel.h"

namespace stoker {

/// Has the driver compile them now, which may take a moment and hold up the device. Throws DeviceError.
void load_cuda_kernels(Gpu& gpu);

/// The fused kernel for one plan. It gives the bytes of scalar_kernel() or, `in_floats`, of float_kernel().
class CudaKernel {
 public:
  CudaKernel(const KernelPlan& plan, bool in_floats, Stream& stream);

  /// `picture` has three planes.
  void run(const Picture& picture, const FrameSlot& slot);

 private:
  Stream& stream_;
  cuda::Function function_;
  Array taps_;
  ResampleJob job_{};
};

/// What the CPU would have stored as `output`, from uint8 levels in its layout.
Array widen(const Array& levels, const OutputFormat& output, Stream& stream);

/// Copies `rows` dense rows to places that lie `to_stride_bytes` apart.
void spread_rows(std::byte* to, std::size_t to_stride_bytes, const std::byte* from, std::size_t row_bytes,
                 std::size_t rows, Stream& stream);

}  // namespace stoker
