// Fills a clip's memory from decoded pictures.
#pragma once

#include <cstddef>
#include <optional>

#include "media/picture.h"
#include "transform/geometry.h"
#include "transform/kernel.h"

namespace stoker {

Shape clip_shape(std::int64_t frames, Size size, Layout layout);

/// `geometry` acts on the upright picture. A picture of another size than its source is first scaled to that.
KernelPlan plan_kernel(const PictureFormat& format, Orientation orientation, const Geometry& geometry,
                       const OutputFormat& output);

class ClipWriter {
 public:
  /// `memory` has the shape that clip_shape() gives. It and `geometry` must outlive the writer.
  ClipWriter(Orientation orientation, const Geometry& geometry, const OutputFormat& output,
             std::int64_t frames, std::byte* memory);

  void write(std::int64_t frame, const Picture& picture);
  void write_zeros(std::int64_t frame);

 private:
  FrameSlot slot(std::int64_t frame) const;

  Orientation orientation_;
  const Geometry& geometry_;
  OutputFormat output_;
  std::int64_t frames_;
  std::int64_t pixels_;
  std::byte* memory_;
  std::optional<KernelPlan> plan_;
};

}  // namespace stoker
