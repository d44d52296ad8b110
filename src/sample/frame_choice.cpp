#include "sample/frame_choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "stoker/errors.h"

namespace stoker {
namespace {

class FrameChooser {
 public:
  FrameChooser(const VideoIndex& index, Key key, const std::string& name)
      : index_(index), length_(index.frame_count()), random_(key), name_(name) {}

  void operator()(const Clip& clip) {
    if (clip.fps) {
      const double reach = (clip.count - 1) / *clip.fps;
      const auto fits = [&](const Frame& first) { return is_inside(index_.seconds(first.ticks) + reach); };
      const auto starts =
          std::partition_point(index_.frames.begin(), index_.frames.end(), fits) - index_.frames.begin();
      const double start = index_.time_of(pick_start(clip.at, starts));
      for (int k = 0; k < clip.count; ++k) add_time(start + k / *clip.fps, clip.pad);
    } else {
      const std::int64_t stride = clip.stride;
      const std::int64_t start = pick_start(clip.at, length_ - (clip.count - 1) * stride);
      for (int k = 0; k < clip.count; ++k) add_index(start + k * stride, clip.pad);
    }
  }

  void operator()(const Segments& segments) {
    const std::int64_t parts = segments.count;
    for (std::int64_t k = 0; k < parts; ++k) {
      const std::int64_t begin = k * length_ / parts;
      const std::int64_t end = (k + 1) * length_ / parts;
      add_index(length_ < parts                    ? k
                : segments.at == Position::kRandom ? begin + random_.below(end - begin)
                                                   : std::min((2 * k + 1) * length_ / (2 * parts), end - 1),
                segments.pad);
    }
  }

  void operator()(const Uniform& uniform) {
    const std::int64_t count = uniform.count ? *uniform.count : count_at_rate(uniform);
    // The arithmetic of NumPy's linspace and round, so that halves fall the same way.
    const double step =
        static_cast<double>(length_ - 1) / static_cast<double>(std::max<std::int64_t>(count - 1, 1));
    for (std::int64_t k = 0; k < count; ++k) chosen_.push_back({std::llrint(static_cast<double>(k) * step)});
  }

  void operator()(const At& at) {
    for (const std::int64_t index : at.indices) add_index(index, at.pad);
    for (const double time : at.times) add_time(time, at.pad);
  }

  std::vector<ChosenFrame> take() { return std::move(chosen_); }

 private:
  std::int64_t pick_start(Position at, std::int64_t starts) {
    if (starts < 1 || at == Position::kStart) return 0;
    return at == Position::kCenter ? (starts - 1) / 2 : random_.below(starts);
  }

  std::int64_t count_at_rate(const Uniform& uniform) const {
    const double wanted = (index_.duration() + kTimeTolerance) * uniform.fps.value_or(0);
    auto count = static_cast<std::int64_t>(std::min(wanted, static_cast<double>(length_)));
    count = std::min<std::int64_t>(count, uniform.max.value_or(INT32_MAX));
    const std::int64_t least = uniform.min.value_or(1);
    return std::max(count / uniform.multiple, (least + uniform.multiple - 1) / uniform.multiple) *
           uniform.multiple;
  }

  bool is_inside(double time) const { return time == 0 || time + kTimeTolerance < index_.duration(); }

  void add_index(std::int64_t index, Pad pad) {
    if (index < length_) return chosen_.push_back({index});
    if (pad == Pad::kError) {
      throw DataError(
          name_, fmt::format("is too short: it has {} frames, and the clip needs frame {}", length_, index));
    }
    add_padding(pad, index % length_);
  }

  void add_time(double time, Pad pad) {
    if (is_inside(time)) return chosen_.push_back({index_.frame_at(time)});
    if (pad == Pad::kError) {
      throw DataError(name_,
                      fmt::format("is too short: it lasts {:.3f} s, and the clip needs the frame at {:.3f} s",
                                  index_.duration(), time));
    }
    add_padding(pad, index_.frame_at(std::fmod(time + kTimeTolerance, index_.duration()) - kTimeTolerance));
  }

  void add_padding(Pad pad, std::int64_t looped) {
    chosen_.push_back({pad == Pad::kZeros ? kNoFrame : pad == Pad::kLoop ? looped : length_ - 1, true});
  }

  const VideoIndex& index_;
  const std::int64_t length_;
  Random random_;
  const std::string& name_;
  std::vector<ChosenFrame> chosen_;
};

}  // namespace

std::vector<ChosenFrame> choose_frames(const Frames& frames, const VideoIndex& index, Key key,
                                       const std::string& name) {
  FrameChooser chooser(index, key, name);
  std::visit(chooser, frames);
  return chooser.take();
}

std::int64_t fixed_frame_count(const Frames& frames) {
  if (const auto* clip = std::get_if<Clip>(&frames)) return clip->count;
  if (const auto* segments = std::get_if<Segments>(&frames)) return segments->count;
  if (const auto* uniform = std::get_if<Uniform>(&frames)) return uniform->count.value_or(0);
  const At& at = std::get<At>(frames);
  return std::ssize(at.indices) + std::ssize(at.times);
}

}  // namespace stoker
