#include "sample/facts.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "stoker/errors.h"

namespace stoker {
namespace {

// `get` is called with each position in turn.
template <typename T, typename Get>
Array tabulate(Shape shape, Get get) {
  constexpr DType kType = std::is_same_v<T, bool>     ? DType::kBool
                          : std::is_same_v<T, double> ? DType::kFloat64
                                                      : DType::kInt64;
  Array array = Array::allocate(kType, std::move(shape));
  for (std::int64_t i = 0; T & value : array.values<T>()) value = get(i++);
  return array;
}

Shape with_views(bool view_axis, std::int64_t views, Shape shape) {
  if (view_axis) shape.insert(shape.begin(), views);
  return shape;
}

std::vector<Fact> own_facts(const ClipPlan& plan) {
  const std::int64_t length = plan.frame_count();
  const auto for_views = [&](Shape shape) {
    return with_views(plan.view_axis, plan.view_count(), std::move(shape));
  };
  const Shape for_frames = for_views(plan.time_axis ? Shape{length} : Shape{});
  const auto chosen = [&](std::int64_t i) {
    return plan.clips[i / length / plan.views_per_clip].frames[i % length];
  };
  const auto time = [&](std::int64_t i) {
    return chosen(i).frame == kNoFrame ? NAN : plan.footage->time_of(chosen(i).frame);
  };
  const auto geometry = [&](std::int64_t view) -> const Geometry& {
    return plan.mapped_geometries.empty() ? plan.views[view].geometry : plan.mapped_geometries[view];
  };
  const auto edge = [&](std::int64_t i) {
    const auto [top, left, height, width] = geometry(i / 4).box();
    return std::array{top, left, height, width}[i % 4];
  };
  return {{"frames", tabulate<std::int64_t>(for_frames, [&](auto i) { return chosen(i).frame; }),
           plan.time_axis, kNoFrame},
          {"timestamps", tabulate<double>(for_frames, time), plan.time_axis, NAN},
          {"padded", tabulate<bool>(for_frames, [&](auto i) { return chosen(i).padded; }), plan.time_axis, 1},
          {"box", tabulate<double>(for_views({4}), edge), false, NAN},
          {"flipped", tabulate<bool>(for_views({}), [&](auto i) { return geometry(i).flipped(); })},
          {"fps", tabulate<double>({}, [&](auto) { return plan.footage ? plan.footage->info().fps : 0; }),
           false, NAN}};
}

std::vector<Fact> own_facts(const SoundPlan& plan) {
  const Shape for_views = with_views(plan.view_axis, std::ssize(plan.windows), {});
  const int rate = plan.windows[0].rate;
  const std::int64_t total = plan.index ? std::min(sample_count(*plan.index, rate), plan.end_of_audible) : 0;
  const auto start = [&](std::int64_t i) {
    return static_cast<double>(plan.windows[i].first) / rate - plan.shift;
  };
  const auto real_samples = [&](std::int64_t i) {
    return std::clamp<std::int64_t>(total - plan.windows[i].first, 0, plan.windows[i].count);
  };
  return {{"start", tabulate<double>(for_views, start), false, NAN},
          {"samples", tabulate<std::int64_t>(for_views, real_samples)},
          {"rate", tabulate<std::int64_t>({}, [&](auto) { return rate; })}};
}

std::vector<Fact> own_facts(const TensorPlan&) { return {}; }

Part blank_clips(const Video& video, bool is_image, const Variables& variables) {
  Frames frames = video.frames.value_or(At{});
  std::vector<Op> ops = video.ops;
  try {
    variables.settle(frames, Key(0));
    for (int i = 0; i < std::ssize(ops); ++i) variables.settle(ops[i], i, Key(0));
  } catch (const DataError&) {  // NOLINT(bugprone-empty-catch): the row may be why the batch is empty.
  }
  ClipPlan plan{.video = &video, .views_per_clip = video.copies * crop_count(ops), .time_axis = !is_image};
  plan.view_axis = clip_count(frames).has_value() || plan.views_per_clip > 1;
  plan.clips.resize(clip_count(frames).value_or(1), {std::vector<ChosenFrame>(fixed_frame_count(frames))});
  plan.views.resize(plan.view_count(), Treatment{{}, Key(0)});
  Array values{video.output.dtype, plan.shape(likely_size(ops, 0, {}, {}))};
  return {std::move(plan), std::move(values)};
}

}  // namespace

std::vector<Fact> facts_of(const Part& part) {
  std::vector<Fact> facts = std::visit([](const auto& plan) { return own_facts(plan); }, part.plan);
  const Shape& shape = part.values.shape;
  facts.push_back({"shape", tabulate<std::int64_t>({std::ssize(shape)}, [&](auto i) { return shape[i]; })});
  return facts;
}

Part blank_part(const MediaField& field, Variables variables) {
  if (const auto* video = std::get_if<Video>(&field.spec)) {
    std::vector<Variable> columns;
    std::copy_if(variables.all.begin(), variables.all.end(), std::back_inserter(columns),
                 [](const Variable& one) { return std::holds_alternative<std::string>(one.source); });
    variables.all = columns;
    return blank_clips(*video, field.is_image, variables);
  }
  const auto* audio = std::get_if<Audio>(&field.spec);
  if (audio == nullptr) return {TensorPlan{}, {DType::kFloat32}};
  const std::int64_t count = std::llrint(audio->duration.value_or(0) * audio->rate.value_or(0));
  const SoundPlan plan{.windows = {{audio->rate.value_or(1), audio->channels.value_or(0), 0, count}}};
  return {plan, {DType::kFloat32, plan.shape()}};
}

}  // namespace stoker
