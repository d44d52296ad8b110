#include "transform/geometry.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "media/limits.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

// Python's round(), which torchvision uses: halves go to the even side.
int rounded(double value) { return static_cast<int>(std::lrint(std::min(value, 1e9))); }

class OpApplier {
 public:
  OpApplier(Geometry& geometry, Key key, const std::string& name)
      : geometry_(geometry), input_(geometry.size()), random_(key), name_(name) {}

  void operator()(const Resize& op) {
    const auto [height, width] = resized(op);
    if (std::max(height, width) > kMaxPictureSide) {
      throw DataError(name_,
                      fmt::format("its {}x{} picture would be resized to {}x{}, past the limit of {} a side",
                                  input_.height, input_.width, height, width, kMaxPictureSide));
    }
    geometry_.resize({static_cast<int>(height), static_cast<int>(width)}, op.resampling);
  }

  void operator()(const Crop& op) {
    if (op.size.height > input_.height || op.size.width > input_.width) {
      throw DataError(name_,
                      fmt::format("a crop of {}x{} (height x width) does not fit its {}x{} picture; put "
                                  "a Resize before the Crop",
                                  op.size.height, op.size.width, input_.height, input_.width));
    }
    if (op.at == Position::kRandom) return crop_anywhere(op.size);
    geometry_.crop(rounded((input_.height - op.size.height) / 2.0),
                   rounded((input_.width - op.size.width) / 2.0), op.size);
  }

  void operator()(const RandomResizedCrop& op) {
    crop_random_shape(op);
    geometry_.resize(op.size, op.resampling);
  }

  void operator()(const Flip& op) {
    if (random_.unit() < op.p) geometry_.flip();
  }

 private:
  std::pair<std::int64_t, std::int64_t> resized(const Resize& op) const {
    if (op.size) return {op.size->height, op.size->width};
    const std::int64_t height = input_.height;
    const std::int64_t width = input_.width;
    if (op.short_side) {  // The long side is rounded down, as in torchvision.
      const std::int64_t side = *op.short_side;
      return height <= width ? std::pair{side, side * width / height}
                             : std::pair{side * height / width, side};
    }
    const Size cover = op.cover.value_or(input_);
    if (cover.height * width >= cover.width * height) {
      return {cover.height, rounded(static_cast<double>(cover.height * width) / height)};
    }
    return {rounded(static_cast<double>(cover.width * height) / width), cover.width};
  }

  void crop_anywhere(Size size) {
    const auto top = static_cast<int>(random_.below(input_.height - size.height + 1));
    const auto left = static_cast<int>(random_.below(input_.width - size.width + 1));
    geometry_.crop(top, left, size);
  }

  // The Inception recipe: ten tries, then the largest central box of an allowed shape.
  void crop_random_shape(const RandomResizedCrop& op) {
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = random_.between(op.scale[0], op.scale[1]) * input_.height * input_.width;
      const double ratio = std::exp(random_.between(std::log(op.ratio[0]), std::log(op.ratio[1])));
      const Size size{rounded(std::sqrt(area / ratio)), rounded(std::sqrt(area * ratio))};
      if (size.height > 0 && size.height <= input_.height && size.width > 0 && size.width <= input_.width) {
        return crop_anywhere(size);
      }
    }
    const Size size{std::clamp(rounded(input_.width / op.ratio[0]), 1, input_.height),
                    std::clamp(rounded(input_.height * op.ratio[1]), 1, input_.width)};
    geometry_.crop((input_.height - size.height) / 2, (input_.width - size.width) / 2, size);
  }

  Geometry& geometry_;
  const Size input_;
  Random random_;
  const std::string& name_;
};

}  // namespace

Geometry::Geometry(Size source)
    : source_(source),
      size_(source),
      box_{0, 0, static_cast<double>(source.height), static_cast<double>(source.width)} {}

void Geometry::crop(int top, int left, Size size) {
  const double row_height = box_.height / size_.height;
  const double column_width = box_.width / size_.width;
  const int source_left = flipped_ ? size_.width - size.width - left : left;
  box_ = {box_.top + top * row_height, box_.left + source_left * column_width, size.height * row_height,
          size.width * column_width};
  row_steps_.push_back({Step::kCrop, size.height, top});
  column_steps_.push_back({Step::kCrop, size.width, left});
  size_ = size;
}

void Geometry::resize(Size size, Resampling resampling) {
  row_steps_.push_back({Step::kResize, size.height, 0, resampling});
  column_steps_.push_back({Step::kResize, size.width, 0, resampling});
  size_ = size;
}

void Geometry::flip() {
  column_steps_.push_back({Step::kReverse, size_.width});
  flipped_ = !flipped_;
}

Taps Geometry::row_taps() const { return taps_of(source_.height, row_steps_); }
Taps Geometry::column_taps() const { return taps_of(source_.width, column_steps_); }

Taps Geometry::taps_of(int source_size, const std::vector<Step>& steps) {
  Taps taps = crop_taps(source_size, 0, source_size);
  for (const Step& step : steps) {
    const int size = taps.output_size();
    taps = compose(taps, step.kind == Step::kCrop     ? crop_taps(size, step.offset, step.size)
                         : step.kind == Step::kResize ? resize_taps(size, step.size, step.resampling)
                                                      : reverse_taps(size));
  }
  return taps;
}

Geometry draw_geometry(Size source, std::span<const Op> ops, Key key, const std::string& name) {
  Geometry geometry(source);
  for (std::size_t i = 0; i < ops.size(); ++i) std::visit(OpApplier(geometry, key.with(i), name), ops[i]);
  return geometry;
}

}  // namespace stoker
