#include "transform/geometry.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/record.h"
#include "media/limits.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

// Python's round(), which torchvision uses: halves go to the even side.
int rounded(double value) { return static_cast<int>(std::lrint(std::clamp(value, -1e9, 1e9))); }

class OpApplier {
 public:
  OpApplier(Geometry& geometry, Key key, const std::string& name, int crop)
      : geometry_(geometry), input_(geometry.size()), random_(key), name_(name), crop_(crop) {}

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
    const int down = input_.height - op.size.height;
    const int across = input_.width - op.size.width;
    int top = rounded(down / 2.0);
    int left = rounded(across / 2.0);
    if (op.at == Position::kThree && crop_ != 1) {
      if (down > across) top = crop_ / 2 * down;
      if (down <= across) left = crop_ / 2 * across;
    }
    if (op.at == Position::kTen) {  // The corners and the centre, and then those of the mirror image.
      if (crop_ >= 5) geometry_.flip();
      if (const int corner = crop_ % 5; corner < 4) {
        top = corner / 2 * down;
        left = corner % 2 * across;
      }
    }
    geometry_.crop(top, left, op.size);
  }

  void operator()(const Box& op) {
    // Halves all go the same way, so that a box of a whole size keeps it.
    const auto edge = [](double place) { return rounded(std::floor(place + 0.5)); };
    const int top = edge(op.top);
    const int left = edge(op.left);
    const int bottom = std::max(edge(op.top + op.height), top + 1);
    const int right = std::max(edge(op.left + op.width), left + 1);
    if (top < 0 || left < 0 || bottom > input_.height || right > input_.width) {
      throw DataError(name_, fmt::format("the Box (top {}, left {}, height {}, width {}) does not lie within "
                                         "its {}x{} picture",
                                         op.top, op.left, op.height, op.width, input_.height, input_.width));
    }
    geometry_.crop(top, left, {bottom - top, right - left});
  }

  void operator()(const ColorJitter&) {}
  void operator()(const Map&) {}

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
  const int crop_;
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
  row_steps_.push_back({Step::kCrop, size.height, static_cast<double>(top)});
  column_steps_.push_back({Step::kCrop, size.width, static_cast<double>(left)});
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

Geometry Geometry::moved_to(Size source, Size size, Resampling resampling) const {
  const double down = static_cast<double>(source.height) / source_.height;
  const double across = static_cast<double>(source.width) / source_.width;
  Geometry moved(source);
  moved.box_ = {box_.top * down, box_.left * across, box_.height * down, box_.width * across};
  moved.size_ = size;
  moved.row_steps_ = {{Step::kResizePart, size.height, moved.box_.top, resampling, moved.box_.height}};
  moved.column_steps_ = {{Step::kResizePart, size.width, moved.box_.left, resampling, moved.box_.width}};
  if (flipped_) moved.flip();
  return moved;
}

Geometry Geometry::since(const Geometry& earlier) const {
  Geometry rest(earlier.size_);
  rest.size_ = size_;
  rest.row_steps_.assign(row_steps_.begin() + std::ssize(earlier.row_steps_), row_steps_.end());
  rest.column_steps_.assign(column_steps_.begin() + std::ssize(earlier.column_steps_), column_steps_.end());
  return rest;
}

Resampling Geometry::resampling() const {
  const auto last = std::find_if(row_steps_.rbegin(), row_steps_.rend(),
                                 [](const Step& step) { return step.kind != Step::kCrop; });
  return last == row_steps_.rend() ? Resampling{} : last->resampling;
}

void Geometry::describe(std::string& record) const {
  RecordWriter out(record);
  numbers(out, source_.height, source_.width);
  for (const std::vector<Step>* steps : {&row_steps_, &column_steps_}) {
    list(out, *steps, [&](const Step& step) {
      numbers(out, step.kind, step.size, step.resampling.filter, step.resampling.antialias);
      words(out, step.offset, step.length);
    });
  }
}

Taps Geometry::row_taps() const { return taps_of(source_.height, row_steps_); }
Taps Geometry::column_taps() const { return taps_of(source_.width, column_steps_); }

Taps Geometry::taps_of(int source_size, const std::vector<Step>& steps) {
  Taps taps = crop_taps(source_size, 0, source_size);
  for (const Step& step : steps) {
    const int size = taps.output_size();
    switch (step.kind) {
      case Step::kCrop:
        taps = compose(taps, crop_taps(size, static_cast<int>(step.offset), step.size));
        break;
      case Step::kResize:
        taps = compose(taps, resize_taps(size, step.size, step.resampling));
        break;
      case Step::kResizePart:
        taps = compose(taps, resize_part_taps(size, step.offset, step.length, step.size, step.resampling));
        break;
      case Step::kReverse:
        taps = compose(taps, reverse_taps(size));
    }
  }
  return taps;
}

int crop_count(const Op& op) {
  const auto* crop = std::get_if<Crop>(&op);
  if (crop == nullptr) return 1;
  return crop->at == Position::kThree ? 3 : crop->at == Position::kTen ? 10 : 1;
}

void apply_op(Geometry& geometry, const Op& op, Key key, const std::string& name, int crop) {
  std::visit(OpApplier(geometry, key, name, crop), op);
}

}  // namespace stoker
