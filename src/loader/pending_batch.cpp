#include "loader/pending_batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace stoker {
namespace {

using Samples = std::vector<const PendingSample*>;

template <typename T, typename Get>
Array gather(DType dtype, const Samples& samples, Get get) {
  Array array = Array::allocate(dtype, {std::ssize(samples)});
  std::transform(samples.begin(), samples.end(), array.values<T>().begin(),
                 [&](const PendingSample* sample) { return static_cast<T>(get(*sample)); });
  return array;
}

std::variant<Array, std::vector<std::string>> gather_column(const Column& column, const Samples& samples) {
  const auto int_of = [&](const PendingSample& sample) { return column.int_at(sample.draw.row); };
  if (column.type() == ColumnType::kInt) return gather<std::int64_t>(DType::kInt64, samples, int_of);
  if (column.type() == ColumnType::kBool) return gather<bool>(DType::kBool, samples, int_of);
  if (column.type() == ColumnType::kFloat) {
    return gather<double>(DType::kFloat64, samples,
                          [&](const auto& sample) { return column.float_at(sample.draw.row); });
  }
  std::vector<std::string> texts;
  for (const PendingSample* sample : samples) texts.emplace_back(column.text_at(sample->draw.row));
  return texts;
}

void check_shapes(const std::string& name, std::size_t video, const Samples& samples) {
  const auto describe = [&](const PendingSample& sample) {
    const PlannedClip& clip = sample.plan.clips[video];
    return fmt::format("({}) from {} (row {})", fmt::join(clip.plan.shape(), ", "), clip.location,
                       sample.draw.row);
  };
  for (const PendingSample* sample : samples) {
    if (sample->plan.clips[video].plan.shape() == samples[0]->plan.clips[video].plan.shape()) continue;
    throw std::invalid_argument(
        fmt::format("field '{}' has clips of different shapes in one batch: {} and {}; give "
                    "them one size with Resize or Crop, or batch alike ones with Buckets",
                    name, describe(*samples[0]), describe(*sample)));
  }
}

// As a rule every clip was written in its place, and nothing is copied.
Array stack_clips(const ClipStack& stack, std::size_t video, const Samples& samples, Shape clip_shape,
                  DType dtype) {
  Shape shape{std::ssize(samples)};
  shape.insert(shape.end(), clip_shape.begin(), clip_shape.end());
  const bool fits = stack.memory && stack.clip_shape == clip_shape;
  Array array = fits ? Array{dtype, shape, stack.memory} : Array::allocate(dtype, shape);
  const std::size_t clip_bytes = Array{dtype, std::move(clip_shape)}.size_bytes();
  for (std::size_t i = 0; i < samples.size(); ++i) {
    std::byte* place = array.data.get() + i * clip_bytes;
    const std::byte* clip = samples[i]->memory[video].get();
    if (clip != place) std::memcpy(place, clip, clip_bytes);
  }
  return array;
}

ClipInfo describe_clips(std::size_t video, const Samples& samples, std::int64_t length) {
  const std::int64_t count = std::ssize(samples);
  ClipInfo info{Array::allocate(DType::kInt64, {count, length}),
                Array::allocate(DType::kFloat64, {count, length}),
                Array::allocate(DType::kBool, {count, length}), Array::allocate(DType::kFloat64, {count, 4}),
                Array::allocate(DType::kBool, {count})};
  auto frame = info.frames.values<std::int64_t>().begin();
  auto time = info.timestamps.values<double>().begin();
  auto padded = info.padded.values<bool>().begin();
  auto box = info.box.values<double>().begin();
  auto flipped = info.flipped.values<bool>().begin();
  for (const PendingSample* sample : samples) {
    const ClipPlan& plan = sample->plan.clips[video].plan;
    for (const ChosenFrame& chosen : plan.frames) {
      *frame++ = chosen.frame;
      *time++ = chosen.frame == kNoFrame ? NAN : plan.index->time_of(chosen.frame);
      *padded++ = chosen.padded;
    }
    const auto [top, left, height, width] = plan.geometry.box();
    for (const double edge : {top, left, height, width}) *box++ = edge;
    *flipped++ = plan.geometry.flipped();
  }
  return info;
}

// For a batch that has lost every sample, and so has no clip to take a shape from.
Shape shape_without_clips(const Video& video, const PendingBatch& pending, const SampleMaker& maker) {
  try {
    return fixed_clip_shape(maker.resolve(video, pending.ordered.draws[0].row, *pending.ordered.bucket));
  } catch (const DataError&) {
    return fixed_clip_shape(video);
  }
}

}  // namespace

Batch assemble(const PendingBatch& pending, const SampleMaker& maker) {
  Samples samples;
  for (const auto& sample : pending.samples) {
    if (!sample->failed) samples.push_back(sample.get());
  }
  Batch batch{
      .rows = gather<std::int64_t>(DType::kInt64, samples, [](const auto& s) { return s.draw.row; }),
      .duplicate = gather<bool>(DType::kBool, samples, [](const auto& s) { return s.draw.duplicate; }),
      .replaced = gather<bool>(DType::kBool, samples, [](const auto& s) { return s.substitutes > 0; }),
      .bucket = pending.ordered.bucket->values};
  std::size_t number = 0;
  for (const auto& [name, field] : maker.fields()) {
    const auto* video = std::get_if<Video>(&field);
    if (video == nullptr) {
      batch.fields.push_back(
          {name, gather_column(maker.data().column(std::get<std::string>(field)), samples)});
      continue;
    }
    check_shapes(name, number, samples);
    const Shape shape = samples.empty() ? shape_without_clips(*video, pending, maker)
                                        : samples[0]->plan.clips[number].plan.shape();
    batch.fields.push_back(
        {name, stack_clips(pending.stacks[number], number, samples, shape, video->output.dtype),
         describe_clips(number, samples, shape[video->output.layout == Layout::kCTHW ? 1 : 0])});
    ++number;
  }
  return batch;
}

const BatchField& Batch::operator[](std::string_view name) const {
  const auto field =
      std::find_if(fields.begin(), fields.end(), [&](const BatchField& own) { return own.name == name; });
  if (field == fields.end()) throw std::invalid_argument(fmt::format("the batch has no field '{}'", name));
  return *field;
}

}  // namespace stoker
