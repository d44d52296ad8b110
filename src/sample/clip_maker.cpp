#include "sample/clip_maker.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/meter.h"
#include "device/memory.h"
#include "media/limits.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

// Between stages, pixels are uint8 of [T, 3, H, W].
Array allocate_pixels(std::int64_t frames, Size size, const Stream* stream = nullptr) {
  Shape shape = clip_shape(frames, size, Layout::kTCHW);
  return stream != nullptr ? stream->gpu().memory().allocate(DType::kUint8, std::move(shape))
                           : Array::allocate(DType::kUint8, std::move(shape));
}

Size size_of_pixels(const Array& pixels) {
  return {static_cast<int>(pixels.shape[2]), static_cast<int>(pixels.shape[3])};
}

Picture picture_of_planes(const std::byte* planes, Size size) {
  Picture picture{{.size = size, .colour = {.model = ColourModel::kRgb, .full_range = true}}};
  const auto* levels = reinterpret_cast<const std::uint8_t*>(planes);
  for (std::ptrdiff_t c = 0; c < 3; ++c)
    picture.planes[c] = {levels + c * size.height * size.width, size.width};
  return picture;
}

Picture picture_in(const Array& pixels, std::int64_t frame) {
  const Size size = size_of_pixels(pixels);
  return picture_of_planes(pixels.data.get() + frame * 3 * size.height * size.width, size);
}

Array resampled(Array pixels, Geometry geometry) {
  if (!geometry.has_steps()) return pixels;
  const std::int64_t frames = pixels.shape[0];
  Array result = allocate_pixels(frames, geometry.size());
  ClipWriter writer(std::move(geometry), {}, frames, result.data.get());
  for (std::int64_t frame = 0; frame < frames; ++frame) {
    poll_interrupt();
    writer.write(frame, picture_in(pixels, frame), {});
  }
  return result;
}

Array copy_of(const Array& array) {
  Array copy = Array::allocate(array.dtype, array.shape);
  std::memcpy(copy.data.get(), array.data.get(), array.size_bytes());
  return copy;
}

std::byte* memory_of_view(const ClipTarget& target, std::size_t view, Size size) {
  Array& values = *target.values;
  if (!values.data) values = Array::allocate(target.plan->output().dtype, target.plan->shape(size));
  return values.data.get() + view * (values.size_bytes() / target.plan->view_count());
}

// What it takes to tell how much a pack would save.
void count_clips(const ClipPlan& plan) {
  if (Meter::of_this_thread() == nullptr) return;
  const auto clips = static_cast<double>(plan.clips.size());
  const Size source = plan.footage->info().size;
  const double short_side = std::min(source.height, source.width);
  count(Count::kClips, clips);
  count(Count::kSourcePixels, clips * source.height * source.width);
  count(Count::kVideoFrames, clips * static_cast<double>(plan.footage->info().frames));
  count(Count::kShortSide, clips * short_side);
  for (const ChosenClip& clip : plan.clips) {
    std::int64_t first = INT64_MAX;
    std::int64_t last = kNoFrame;
    for (const ChosenFrame& chosen : clip.frames) {
      if (chosen.frame == kNoFrame || chosen.frame == last) continue;
      first = std::min(first, chosen.frame);
      last = std::max(last, chosen.frame);
      count(Count::kClipFrames);
    }
    if (last != kNoFrame) count(Count::kClipSpan, static_cast<double>(last - first + 1));
  }
  const auto frames = static_cast<double>(plan.frame_count());
  for (const Treatment& view : plan.views) {
    const Rect& box = view.geometry.box();
    const Size size = view.geometry.size();
    count(Count::kCroppedPixels, frames * box.height * box.width);
    count(Count::kOutputPixels, frames * size.height * size.width);
    const double scale = std::min(1.0, std::max(size.height / box.height, size.width / box.width));
    count(Count::kNeededShortSide, scale * short_side * clips / static_cast<double>(plan.views.size()));
  }
}

// Takes one plan's views from their first pass to the output.
class StageRunner {
 public:
  StageRunner(const ClipTarget& target, const Report& report)
      : target_(target), plan_(*target.plan), ops_(plan_.video->ops), report_(report) {}

  // `pixels` have been through `done`.
  void run(Treatment view, Geometry done, Array pixels) {
    for (const auto& [geometry, jitter] : view.jitters) {
      pixels = resampled(std::move(pixels), geometry.since(done));
      jitter.apply(pixels);
      done = geometry;
    }
    if (view.next_op == ops_.size()) return store(view, done, pixels);

    pixels = mapped(view, resampled(std::move(pixels), view.geometry.since(done)));
    if (const Size size = size_of_pixels(pixels); size != view.geometry.size())
      view.geometry.resize(size, {});
    done = view.geometry;
    view.jitters.clear();
    ++view.next_op;
    std::vector<Treatment> branches;
    draw_ops(std::move(view), ops_, plan_.variables, branches);
    for (Treatment& branch : branches) {
      const bool spoils = !branch.jitters.empty() || branch.next_op < ops_.size();
      run(std::move(branch), done, spoils && branches.size() > 1 ? copy_of(pixels) : pixels);
    }
  }

  std::vector<Geometry> take_geometries() { return std::move(stored_); }

 private:
  Array mapped(const Treatment& view, Array pixels) {
    report_(plan_.footage->name(), "running a Map on");
    plan_.show(view);
    Context context = plan_.variables.context;
    context.size = size_of_pixels(pixels);
    context.seed = view.key.with(view.next_op).bits();
    if (!plan_.time_axis) pixels.shape.erase(pixels.shape.begin());
    Array result = std::get<Map>(ops_[view.next_op]).apply(pixels, context);
    const auto is_side = [](std::int64_t side) { return side >= 1 && side <= kMaxPictureSide; };
    if (result.dtype != DType::kUint8 || result.shape.size() != pixels.shape.size() ||
        !std::equal(pixels.shape.begin(), pixels.shape.end() - 2, result.shape.begin()) ||
        !std::all_of(result.shape.end() - 2, result.shape.end(), is_side)) {
      plan_.variables.blame_function(fmt::format(
          "a Map was given uint8 pixels of ({}) and returned ({}), but may change only the height and width",
          fmt::join(pixels.shape, ", "), fmt::join(result.shape, ", ")));
    }
    if (!plan_.time_axis) result.shape.insert(result.shape.begin(), 1);
    return result;
  }

  void store(const Treatment& view, const Geometry& done, const Array& pixels) {
    const Size size = view.geometry.size();
    if (!stored_.empty()) plan_.check_same_size(stored_[0].size(), size);
    ClipWriter writer(view.geometry.since(done), plan_.output(), plan_.frame_count(),
                      memory_of_view(target_, stored_.size(), size));
    for (std::int64_t position = 0; position < plan_.frame_count(); ++position) {
      poll_interrupt();
      if (plan_.clips[view.clip].frames[position].frame == kNoFrame) {
        writer.write_zeros(position);
      } else {
        writer.write(position, picture_in(pixels, position), {});
      }
    }
    stored_.push_back(view.geometry);
  }

  const ClipTarget& target_;
  ClipPlan& plan_;
  std::span<const Op> ops_;
  const Report& report_;
  std::vector<Geometry> stored_;
};

}  // namespace

ClipMaker::ClipMaker(std::span<const ClipTarget> targets, Stream* stream)
    : targets_(targets), stream_(stream) {
  const ActivityScope scope(Activity::kTransform);
  for (const ClipTarget& target : targets) {
    const ClipPlan& plan = *target.plan;
    needs_8_bits_ = needs_8_bits_ || (plan.as_levels && !plan.has_stages());
    for (std::size_t number = 0; number < plan.views.size(); ++number) {
      const Treatment& view = plan.views[number];
      const Size size = view.first_pass().size();
      if (plan.has_stages()) {
        unfinished_.push_back(allocate_pixels(plan.frame_count(), size, stream));
        writers_.emplace_back(view.first_pass(), OutputFormat{}, plan.frame_count(),
                              unfinished_.back().data.get(), stream);
      } else {
        writers_.emplace_back(view.geometry, plan.output(), plan.frame_count(),
                              memory_of_view(target, number, size), stream);
      }
      for (std::int64_t position = 0; position < plan.frame_count(); ++position) {
        const std::int64_t frame = plan.clips[view.clip].frames[position].frame;
        if (frame == kNoFrame) writers_.back().write_zeros(position);
        if (frame != kNoFrame) uses_.push_back({frame, writers_.size() - 1, position});
      }
    }
  }
  std::sort(uses_.begin(), uses_.end());
}

std::vector<std::int64_t> ClipMaker::frames() const {
  std::vector<std::int64_t> frames;
  for (const Use& use : uses_) {
    if (frames.empty() || frames.back() != use.frame) frames.push_back(use.frame);
  }
  return frames;
}

std::span<const ClipMaker::Use> ClipMaker::uses_of(std::int64_t frame) const {
  const auto [first, last] = std::equal_range(uses_.begin(), uses_.end(), Use{frame});
  return {first, last};
}

Region ClipMaker::needed(std::int64_t frame, const PictureFormat& format, Orientation orientation) {
  const ActivityScope scope(Activity::kTransform);
  Region all{format.size.height, format.size.width, 0, 0};
  for (const Use& use : uses_of(frame)) {
    const Region one = writers_[use.writer].needed(format, orientation);
    all = {std::min(all.top, one.top), std::min(all.left, one.left), std::max(all.bottom, one.bottom),
           std::max(all.right, one.right)};
  }
  return all;
}

void ClipMaker::take(std::int64_t frame, const Picture& picture, Orientation orientation) {
  const ActivityScope scope(Activity::kTransform);
  if (needs_8_bits_ && picture.format.colour.bit_depth > 8) throw DeeperThanPlanned();
  for (const Use& use : uses_of(frame)) {
    poll_interrupt();
    count(Count::kFramesDelivered);
    writers_[use.writer].write(use.position, picture, orientation);
  }
}

bool ClipMaker::take_first_pass(const FirstPass& frame_of) {
  const ActivityScope scope(Activity::kTransform);
  const ClipPlan& plan = *targets_[0].plan;
  const bool is_output = plan.has_stages() || plan.first_pass_format().dtype != DType::kUint8;
  for (std::size_t view = 0; !is_output && view < writers_.size(); ++view) {
    const Size size = plan.views[view].geometry.size();
    writers_[view] = ClipWriter(Geometry(size), plan.output(), plan.frame_count(),
                                memory_of_view(targets_[0], view, size));
  }
  for (const Use& use : uses_) {
    poll_interrupt();
    const std::byte* made = frame_of(use.writer, use.position);
    if (made == nullptr) return false;
    if (is_output) {
      writers_[use.writer].copy(use.position, made);
    } else {
      writers_[use.writer].write(use.position,
                                 picture_of_planes(made, plan.views[use.writer].geometry.size()), {});
    }
  }
  count(Count::kFramesDelivered, static_cast<double>(uses_.size()));
  return true;
}

void ClipMaker::finish(const Report& report) {
  for (Array& pixels : unfinished_) {
    if (!pixels.gpu) continue;
    const ActivityScope copying(Activity::kTransfer);
    pixels = stream_->download(pixels);
  }
  auto pixels = unfinished_.begin();
  for (const ClipTarget& target : targets_) {
    count_clips(*target.plan);
    if (!target.plan->has_stages()) continue;
    const ActivityScope scope(Activity::kTransform);
    StageRunner runner(target, report);
    for (const Treatment& view : target.plan->views)
      runner.run(view, view.first_pass(), std::move(*pixels++));
    target.plan->mapped_geometries = runner.take_geometries();
  }
}

}  // namespace stoker
