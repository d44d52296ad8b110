#include "sample/clip_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "transform/clip_writer.h"

namespace stoker {
namespace {

// Matroska rounds timestamps to this, so a twin's frame may begin that much after the leader's.
constexpr double kContainerRounding = 1e-3;

// The draws of a field without views keep the plain key.
Key key_of_draw(Key ops, int draw) { return draw == 0 ? ops : ops.with("view").with(draw); }

ClipPlan begin_plan(const Video& video, std::shared_ptr<const Footage> footage, Variables variables) {
  variables.context.location = footage->name();
  variables.context.video = footage->info();
  variables.context.frame_count = footage->info().frames;
  return {&video, std::move(footage), std::move(variables)};
}

std::vector<ChosenClip> choose_within(ClipPlan& plan, const FrameWindow& window, Frames frames, Key key) {
  plan.variables.context.first_frame = window.first;
  plan.variables.context.frame_count = window.count;
  plan.variables.settle(frames, key);
  plan.pad = pad_of(frames);
  if (const auto* at = std::get_if<At>(&frames)) plan.tolerance = at->tolerance;
  plan.view_axis |= clip_count(frames).has_value() || plan.variables.sets("clips");
  return choose_clips(frames, *plan.footage, window, key);
}

// The frames that are shown when the leader's are.
void choose_same_moments(ClipPlan& plan, const Video& own, const ClipPlan& leader) {
  const FrameWindow window(*plan.footage, own.start, own.end);
  plan.pad = leader.pad;
  plan.tolerance = leader.tolerance;
  const double slack = std::min(kContainerRounding, 0.25 / plan.footage->info().fps);
  const double shift = own.start ? leader.origin : 0;
  for (const ChosenClip& led : leader.clips) {
    At at{.pad = plan.pad};
    // Either file's frame may lie that far from the time that was asked for.
    if (plan.tolerance) at.tolerance = 2 * *plan.tolerance;
    for (const ChosenFrame& chosen : led.frames) {
      const bool timeless = chosen.frame == kNoFrame || plan.footage->is_still();
      const double time = std::max(timeless ? 0 : leader.footage->time_of(chosen.frame) - shift, 0.0);
      at.times.push_back(time + (at.tolerance || timeless ? 0 : slack));
    }
    ChosenClip clip = std::move(choose_clips(at, *plan.footage, window, Key(0))[0]);
    for (std::size_t k = 0; k < clip.frames.size(); ++k) {
      if (led.frames[k].frame == kNoFrame) clip.frames[k].frame = kNoFrame;
      clip.frames[k].padded |= led.frames[k].padded;
    }
    clip.span = led.span;
    plan.clips.push_back(std::move(clip));
  }
}

void choose_within_spans(ClipPlan& plan, const Video& own, Frames frames, const Lead& lead, Key key) {
  auto* clip = std::get_if<Clip>(&frames);
  if (clip != nullptr && clip->at == Position::kRandom && lead.has_seconds()) clip->at = Position::kStart;
  const double limit = std::min(own.end.value_or(INFINITY), plan.origin + plan.extent);
  for (const Span& span : lead.spans) {
    const double start = std::max(plan.origin + std::max(span.start, 0.0), 0.0);
    const double end = std::min(plan.origin + span.start + span.duration, limit);
    // A clip that is all padding may lie past the limit.
    const FrameWindow window =
        lead.has_seconds()
            ? FrameWindow(*plan.footage, std::clamp(end - 2 * kContainerRounding, 0.0, start), end)
            : FrameWindow(*plan.footage, own.start, own.end);
    std::vector<ChosenClip> clips = choose_within(plan, window, frames, key.with(plan.clips.size()));
    if (clips.size() != 1)
      plan.variables.blame_function("a field with like takes one clip for each of its leader's");
    clips[0].span.start += window.start - plan.origin;
    plan.clips.push_back(std::move(clips[0]));
    if (plan.clips.back().frames.size() != plan.clips[0].frames.size()) {
      plan.variables.blame_function("the clips of one sample must have the same number of frames");
    }
  }
}

void draw_views(ClipPlan& plan, int copies, Key key) {
  const int crops = crop_count(plan.video->ops);
  plan.views_per_clip = copies * crops;
  plan.view_axis |= plan.views_per_clip > 1 || plan.variables.sets("copies");
  for (int draw = 0; draw < std::ssize(plan.clips) * copies; ++draw) {
    Treatment view{Geometry(plan.footage->info().size), key_of_draw(key, draw), draw / copies, draw};
    plan.show(view);
    draw_ops(std::move(view), plan.video->ops, plan.variables, plan.views);
  }
}

void follow_views(ClipPlan& plan, const ClipPlan& leader, Key key) {
  plan.views_per_clip = leader.views_per_clip;
  int crop = 0;
  for (const Treatment& led : leader.views) {
    crop = !plan.views.empty() && plan.views.back().draw == led.draw ? crop + 1 : 0;
    const Key leaders_key = led.leaders_key.value_or(led.key);
    Treatment view{{}, key_of_draw(key, led.draw), led.clip, led.draw, leaders_key};
    plan.show(view);
    view.geometry =
        follow(led.geometry, plan.footage->info().size, leaders_key, crop, plan.video->ops, plan.variables);
    draw_ops(std::move(view), plan.video->ops, plan.variables, plan.views);
  }
}

void check_views(const ClipPlan& plan) {
  if (has_map(plan.video->ops)) return;
  for (const Treatment& view : plan.views)
    plan.check_same_size(plan.views[0].geometry.size(), view.geometry.size());
}

}  // namespace

bool ClipPlan::can_be_levels() const {
  // Padding is 0.0, which no level need give.
  const auto has_zeros = [](const ChosenClip& clip) {
    return std::ranges::find(clip.frames, kNoFrame, &ChosenFrame::frame) != clip.frames.end();
  };
  return (footage->info().bit_depth <= 8 || has_stages()) && std::ranges::none_of(clips, has_zeros);
}

OutputFormat ClipPlan::first_pass_format() const {
  const bool is_deep = footage->info().bit_depth > 8 && video->output.dtype != DType::kUint8;
  return is_deep && !has_stages() ? video->output : OutputFormat{};
}

Shape ClipPlan::shape(Size size) const {
  Shape shape = clip_shape(frame_count(), size, video->output.layout);
  if (!time_axis) shape.erase(shape.begin() + (video->output.layout == Layout::kCTHW ? 1 : 0));
  if (view_axis) shape.insert(shape.begin(), view_count());
  return shape;
}

std::vector<std::int64_t> ClipPlan::distinct_frames() const {
  std::vector<std::int64_t> distinct;
  for (const ChosenClip& clip : clips) {
    for (const ChosenFrame& chosen : clip.frames) {
      if (chosen.frame != kNoFrame) distinct.push_back(chosen.frame);
    }
  }
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  return distinct;
}

void ClipPlan::show(const Treatment& view) {
  Context& context = variables.context;
  context.view = view.draw;
  context.frames.clear();
  for (const ChosenFrame& chosen : clips[view.clip].frames) context.frames.push_back(chosen.frame);
}

void ClipPlan::check_same_size(Size one, Size other) const {
  if (one == other) return;
  variables.blame_function(
      fmt::format("the views of one sample must have one size, not {}x{} and {}x{}; end "
                  "the ops with a Resize or a Crop",
                  one.height, one.width, other.height, other.width));
}

Lead lead_of(const ClipPlan& plan) {
  Lead lead{plan.origin, {}, plan.views_per_clip, plan.view_axis, &plan};
  for (const ChosenClip& clip : plan.clips) lead.spans.push_back(clip.span);
  return lead;
}

ClipPlan plan_clips(const Video& video, bool time_axis, std::shared_ptr<const Footage> footage,
                    Variables variables, Key key, const Lead* lead) {
  ClipPlan plan = begin_plan(video, std::move(footage), std::move(variables));
  plan.time_axis = time_axis;
  Video own{.frames = video.frames,
            .start = video.start,
            .end = video.end,
            .copies = video.copies,
            .like = video.like};
  plan.variables.settle(own, key);
  const ClipPlan* leader = lead != nullptr ? lead->pictures : nullptr;
  if (lead != nullptr) {
    plan.origin = own.start.value_or(lead->origin);
    plan.extent = lead->extent();
    plan.view_axis = lead->view_axis;
  }
  if (!own.frames) {
    choose_same_moments(plan, own, *leader);  // NOLINT(clang-analyzer-core.NonNullParamChecker): validated.
  } else if (lead != nullptr) {
    choose_within_spans(plan, own, *own.frames, *lead, key.with("frames"));
  } else {
    const FrameWindow window(*plan.footage, own.start, own.end);
    plan.origin = window.start;
    plan.extent = window.asked_end.value_or(INFINITY) - window.start;
    plan.clips = choose_within(plan, window, *own.frames, key.with("frames"));
  }
  if (leader != nullptr) {
    follow_views(plan, *leader, key.with("ops"));
  } else {
    draw_views(plan, own.copies, key.with("ops"));
  }
  check_views(plan);
  return plan;
}

ClipPlan plan_frames(const Video& video, std::shared_ptr<const Footage> footage, Variables variables,
                     std::vector<ChosenFrame> frames, Key key) {
  ClipPlan plan = begin_plan(video, std::move(footage), std::move(variables));
  plan.clips.push_back({std::move(frames)});
  draw_views(plan, 1, key);
  check_views(plan);
  return plan;
}

}  // namespace stoker
