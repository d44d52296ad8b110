#include "stoker/fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "media/limits.h"

namespace stoker {
namespace {

constexpr int kMaxClipFrames = 1'000'000;
constexpr int kMaxViews = 10'000;
constexpr double kMaxSeconds = 1e9;
constexpr double kMaxJitterFactor = 1000;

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
  require(clip.at <= Position::kSpread, "Clip: at must be 'random', 'start', 'center' or 'spread'");
  require(clip.clips >= 1 && clip.clips <= kMaxViews, "Clip: clips must be from 1 to {}, not {}", kMaxViews,
          clip.clips);
}

void check(const Segments& segments) {
  check_count("Segments: n", segments.count);
  require(segments.at == Position::kRandom || segments.at == Position::kCenter,
          "Segments: at must be 'random' or 'center'");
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
  const std::int64_t count = std::ssize(at.indices) + std::ssize(at.times);
  check_count("At: the number of frames", count * std::max<std::int64_t>(std::ssize(at.offsets), 1));
  const int clips = at.clips.value_or(1);
  require(clips >= 1 && count % clips == 0, "At: {} frames do not make {} equal clips", count, clips);
  for (const double offset : at.offsets) {
    require(std::abs(offset) <= kMaxSeconds, "At: an offset cannot be {}", offset);
    require(at.indices.empty() || offset == std::floor(offset),
            "At: offsets from indices must be whole numbers, not {}", offset);
  }
  if (at.tolerance) {
    require(at.indices.empty(), "At: tolerance goes with times, not with indices");
    require(*at.tolerance >= 0, "At: tolerance must be seconds from 0 on, not {}", *at.tolerance);
  }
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
  require(crop.at != Position::kStart && crop.at != Position::kSpread,
          "Crop: at must be 'center', 'random', 'three' or 'ten'");
}

void check(const RandomResizedCrop& crop) {
  check_size("RandomResizedCrop", crop.size);
  check_range("scale", crop.scale);
  check_range("ratio", crop.ratio);
}

void check(const Flip& flip) {
  require(flip.p >= 0 && flip.p <= 1, "Flip: p must be from 0 to 1, not {}", flip.p);
}

void check(const Box& box) {
  require(std::isfinite(box.top + box.left + box.height + box.width) && box.height > 0 && box.width > 0,
          "Box: the box must be (top, left, height, width) with an area, not ({}, {}, {}, {})", box.top,
          box.left, box.height, box.width);
}

void check(const ColorJitter& jitter) {
  const auto check_within = [](const char* what, const std::array<double, 2>& range, double least,
                               double most) {
    require(range[0] >= least && range[0] <= range[1] && range[1] <= most,
            "ColorJitter: {} must give a range (low, high) within {} to {}, not ({}, {})", what, least, most,
            range[0], range[1]);
  };
  check_within("brightness", jitter.brightness, 0, kMaxJitterFactor);
  check_within("contrast", jitter.contrast, 0, kMaxJitterFactor);
  check_within("saturation", jitter.saturation, 0, kMaxJitterFactor);
  check_within("hue", jitter.hue, -0.5, 0.5);
}

void check(const Map& map) { require(map.apply != nullptr, "Map: there is no function"); }

void check_window(const char* owner, std::optional<double> start, std::optional<double> end) {
  const double from = start.value_or(0);
  require(from >= 0 && from <= kMaxSeconds, "{}: start must be seconds from 0 on, not {}", owner, from);
  if (end) require(*end > from, "{}: end must lie after the start at {} s, not at {}", owner, from, *end);
}

void check_pictures(const char* owner, const auto& field) {
  for (const Op& op : field.ops) validate(op);
  validate(field.output);
  require(field.copies >= 1 && field.copies <= kMaxViews, "{}: copies must be from 1 to {}, not {}", owner,
          kMaxViews, field.copies);
  const auto fans_out = [](const Op& op) {
    const auto* crop = std::get_if<Crop>(&op);
    return crop != nullptr && (crop->at == Position::kThree || crop->at == Position::kTen);
  };
  require(std::count_if(field.ops.begin(), field.ops.end(), fans_out) <= 1,
          "{}: only one Crop can be at 'three' or 'ten'", owner);
}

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
    require(output.mean[c] <= 1,
            "mean is on the scale 0 to 1, so it cannot be {}; divide mean and std by 255", output.mean[c]);
    require(std::isfinite(output.std[c]) && output.std[c] > 0, "std must be above 0, not {}", output.std[c]);
  }
}

void validate(const Video& video) {
  require(video.frames || video.like, "Video: give frames, or like to take those of another field");
  if (video.frames) validate(*video.frames);
  check_pictures("Video", video);
  check_window("Video", video.start, video.end);
  require(video.folder_fps >= 1e-3 && video.folder_fps <= 1e6, "Video: folder_fps must be above 0, not {}",
          video.folder_fps);
}

void validate(const Image& image) { check_pictures("Image", image); }

void validate(const Audio& audio) {
  const int rate = audio.rate.value_or(1);
  const int channels = audio.channels.value_or(1);
  const double duration = audio.duration.value_or(1);
  require(rate >= 1 && rate <= kMaxSampleRate, "Audio: rate must be from 1 to {}, not {}", kMaxSampleRate,
          rate);
  require(channels >= 1 && channels <= kMaxChannels, "Audio: channels must be from 1 to {}, not {}",
          kMaxChannels, channels);
  check_window("Audio", audio.start, audio.end);
  require(duration > 0 && duration <= kMaxSeconds, "Audio: duration must be seconds above 0, not {}",
          duration);
  require(!audio.end || !audio.duration, "Audio: give end or duration, not both");
}

}  // namespace stoker
