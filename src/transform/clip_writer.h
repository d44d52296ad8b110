// Fills a clip's memory from decoded pictures.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "media/picture.h"
#include "transform/geometry.h"
#include "transform/kernel.h"

namespace stoker {

class CudaKernel;
class Stream;

Shape clip_shape(std::int64_t frames, Size size, Layout layout);

/// `geometry` acts on the upright picture. A picture of another size than its source is first scaled to that.
KernelPlan plan_kernel(const PictureFormat& format, Orientation orientation, const Geometry& geometry,
                       const OutputFormat& output);

class ClipWriter {
 public:
  /// `memory` has the shape that clip_shape() gives, and must outlive the writer. With a `stream`, it and
  /// the pictures are on that GPU, and writes are only queued.
  ClipWriter(Geometry geometry, const OutputFormat& output, std::int64_t frames, std::byte* memory,
             Stream* stream = nullptr);

  /// The part of such a picture that write() takes its pixels from.
  Region needed(const PictureFormat& format, Orientation orientation);
  void write(std::int64_t frame, const Picture& picture, Orientation orientation);
  void write_zeros(std::int64_t frame);
  /// For a writer of one frame, on the CPU: into `memory` instead of its own.
  void write_alone(const Picture& picture, Orientation orientation, std::byte* memory);
  /// Puts in its place a frame that a writer of one frame has made in the same format, on the CPU.
  void copy(std::int64_t frame, const std::byte* made);

 private:
  const KernelPlan& plan_for(const PictureFormat& format, Orientation orientation);
  FrameSlot slot(std::int64_t frame) const;
  std::byte* third_of(std::int64_t frame, int number) const;

  Geometry geometry_;
  OutputFormat output_;
  std::int64_t frames_;
  std::int64_t pixels_;
  std::byte* memory_;
  Stream* stream_;
  std::optional<KernelPlan> plan_;
  std::shared_ptr<CudaKernel> cuda_kernel_;
  Orientation planned_orientation_;
};

}  // namespace stoker
