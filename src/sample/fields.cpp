#include "stoker/fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "media/limits.h"

namespace stoker {
namespace {

constexpr int kMaxClipFrames = 1'000'000;

template <typename... Values>
void require(bool holds, fmt::format_string<Values...> message, Values&&... values) {
  if (!holds) throw std::invalid_argument(fmt::format(message, std::forward<Values>(values)...));
}

void check_count(const char* what, std::int64_t count) {
  require(count >= 1 && count <= kMaxClipFrames, "{} must be from 1 to {}, not {}", what, kMaxClipFrames,
          count);
}

void check_rate(const char* owner, std::optional<double> fps) {
  if (fps) require(std::isfinite(*fps) && *fps > 0, "{}: fps must be above 0, not {}", owner, *fps);
}

void check_size(const char* owner, Size size) {
  require(std::min(size.height, size.width) >= 1 && std::max(size.height, size.width) <= kMaxPictureSide,
          "{}: each side must be from 1 to {}, not {}x{}", owner, kMaxPictureSide, size.height, size.width);
}

void check_range(const char* what, const std::array<double, 2>& range) {
  require(range[0] > 0 && range[0] <= range[1] && std::isfinite(range[1]),
          "RandomResizedCrop: {} must be (low, high) with 0 < low <= high, not ({}, {})", what, range[0],
          range[1]);
}

void check(const Clip& clip) {
  check_count("Clip: n", clip.count);
  require(clip.stride >= 1, "Clip: stride must be at least 1, not {}", clip.stride);
  require(!clip.fps || clip.stride == 1, "Clip: give stride or fps, not both");
  check_rate("Clip", clip.fps);
}

void check(const Segments& segments) {
  check_count("Segments: n", segments.count);
  require(segments.at != Position::kStart, "Segments: at must be 'random' or 'center'");
}

void check(const Uniform& uniform) {
  require(uniform.count.has_value() != uniform.fps.has_value(), "Uniform: give either n or fps");
  require(uniform.fps || (!uniform.min && !uniform.max && uniform.multiple == 1),
          "Uniform: min, max and multiple go with fps, not with n");
  check_rate("Uniform", uniform.fps);
  check_count("Uniform: n", uniform.count.value_or(1));
  check_count("Uniform: multiple", uniform.multiple);
  const int least = uniform.min.value_or(1);
  const int most = uniform.max.value_or(kMaxClipFrames);
  check_count("Uniform: min", least);
  check_count("Uniform: max", most);
  require(most - most % uniform.multiple >= least, "Uniform: no multiple of {} lies from min {} to max {}",
          uniform.multiple, least, most);
}

void check(const At& at) {
  require(at.indices.empty() != at.times.empty(), "At: give either indices or times, and at least one");
  check_count("At: the number of frames", std::ssize(at.indices) + std::ssize(at.times));
  for (const std::int64_t index : at.indices)
    require(index >= 0, "At: indices must not be negative, as {} is", index);
  for (const double time : at.times) {
    require(std::isfinite(time) && time >= 0, "At: times must be seconds from 0 on, not {}", time);
  }
}

void check(const Resize& resize) {
  require(resize.size.has_value() + resize.short_side.has_value() + resize.cover.has_value() == 1,
          "Resize: give exactly one of (height, width), short_side and cover");
  const int side = resize.short_side.value_or(1);
  check_size("Resize", resize.size.value_or(resize.cover.value_or(Size{side, side})));
}

void check(const Crop& crop) {
  check_size("Crop", crop.size);
  require(crop.at != Position::kStart, "Crop: at must be 'center' or 'random'");
}

void check(const RandomResizedCrop& crop) {
  check_size("RandomResizedCrop", crop.size);
  check_range("scale", crop.scale);
  check_range("ratio", crop.ratio);
}

void check(const Flip& flip) {
  require(flip.p >= 0 && flip.p <= 1, "Flip: p must be from 0 to 1, not {}", flip.p);
}

// Offers each of a spec's numbers by name, and sets the one that is asked for.
class Assigner {
 public:
  Assigner(const Col& col, double value) : col_(col), value_(value) {}

  void operator()(Clip& clip) {
    offer("count", clip.count), offer("stride", clip.stride), offer("fps", clip.fps);
  }
  void operator()(Segments& segments) { offer("count", segments.count); }
  void operator()(Uniform& uniform) {
    offer("count", uniform.count), offer("fps", uniform.fps), offer("multiple", uniform.multiple);
    offer("min", uniform.min), offer("max", uniform.max);
  }
  void operator()(At& at) { offer_each("indices", at.indices), offer_each("times", at.times); }
  void operator()(Resize& resize) {
    offer("size", resize.size), offer("short_side", resize.short_side), offer("cover", resize.cover);
  }
  void operator()(Crop& crop) { offer("size", crop.size); }
  void operator()(RandomResizedCrop& crop) {
    offer("size", crop.size), offer_each("scale", crop.scale), offer_each("ratio", crop.ratio);
  }
  void operator()(Flip& flip) { offer("p", flip.p); }

  bool done() const { return done_; }

 private:
  template <typename Number>
  void offer(const std::string& name, Number& number) {
    if (name != col_.parameter) return;
    if constexpr (std::is_integral_v<Number>) {
      require(value_ == std::floor(value_) && std::abs(value_) <= INT32_MAX,
              "column '{}' must hold whole numbers, not {}", col_.column, value_);
    }
    number = static_cast<Number>(value_);
    done_ = true;
  }
  void offer(const std::string& name, Size& size) {
    offer(name + ".height", size.height), offer(name + ".width", size.width);
  }
  template <typename Number>
  void offer(const std::string& name, std::optional<Number>& number) {
    if (number) offer(name, *number);
  }
  void offer_each(const std::string& name, auto& numbers) {
    for (std::size_t i = 0; i < numbers.size(); ++i) offer(fmt::format("{}.{}", name, i), numbers[i]);
  }

  const Col& col_;
  double value_;
  bool done_ = false;
};

}  // namespace

void validate(const Frames& frames) {
  std::visit([](const auto& spec) { check(spec); }, frames);
}

void validate(const Op& op) {
  std::visit([](const auto& spec) { check(spec); }, op);
}

void validate(const OutputFormat& output) {
  const auto pixel_types = {DType::kUint8, DType::kFloat32, DType::kFloat16, DType::kBFloat16};
  require(std::count(pixel_types.begin(), pixel_types.end(), output.dtype) > 0,
          "dtype must be uint8, float32, float16 or bfloat16");
  const OutputFormat plain;
  require(output.dtype != DType::kUint8 || (output.mean == plain.mean && output.std == plain.std),
          "mean and std need a float dtype, such as dtype='float32'");
  for (int c = 0; c < 3; ++c) {
    require(std::isfinite(output.mean[c]), "mean must be finite, not {}", output.mean[c]);
    require(std::isfinite(output.std[c]) && output.std[c] > 0, "std must be above 0, not {}", output.std[c]);
  }
}

void validate(const Video& video) {
  validate(video.frames);
  for (const Op& op : video.ops) validate(op);
  validate(video.output);
}

void assign(Video& video, const Col& col, double value) {
  Assigner assigner(col, value);
  if (!col.op) {
    std::visit(assigner, video.frames);
  } else if (*col.op >= 0 && *col.op < std::ssize(video.ops)) {
    std::visit(assigner, video.ops[*col.op]);
  }
  require(assigner.done(), "there is no number '{}' for column '{}' to set", col.parameter, col.column);
}

}  // namespace stoker
