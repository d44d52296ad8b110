#include "loader/sample_maker.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <utility>

#include "media/index_cache.h"

namespace stoker {
namespace {

constexpr double kCostPerOutputByte = 0.0002;

void check_video(const std::string& name, const Video& video, const Dataset& data, bool bucket_columns) {
  validate(video);
  if (data.column(video.column).type() != ColumnType::kText) {
    throw std::invalid_argument(
        fmt::format("field '{}': column '{}' holds numbers, not paths", name, video.column));
  }
  for (const Col& col : video.cols) {
    Video trial = video;
    assign(trial, col, 1);
    if (!bucket_columns && data.column(col.column).type() == ColumnType::kText) {
      throw std::invalid_argument(
          fmt::format("field '{}': column '{}' holds text, not numbers", name, col.column));
    }
  }
}

}  // namespace

SampleMaker::SampleMaker(Dataset data, NamedFields fields, Key key, std::shared_ptr<const Storage> storage,
                         bool bucket_columns)
    : data_(std::move(data)), fields_(std::move(fields)), key_(key), storage_(std::move(storage)) {
  if (fields_.empty()) throw std::invalid_argument("a loader needs at least one field");
  std::set<std::string_view> names;
  for (const auto& [name, field] : fields_) {
    if (!names.insert(name).second)
      throw std::invalid_argument(fmt::format("there are two fields named '{}'", name));
    if (const auto* video = std::get_if<Video>(&field)) {
      check_video(name, *video, data_, bucket_columns);
      ++video_count_;
    } else {
      data_.column(std::get<std::string>(field));
    }
  }
}

Key SampleMaker::key_of(std::int64_t epoch, const Draw& draw) const {
  return key_.with(epoch).with(draw.row).with(draw.occurrence);
}

Video SampleMaker::resolve(const Video& video, std::int64_t row, const Bucket& bucket) const {
  Video resolved = video;
  for (const Col& col : video.cols) {
    const auto shared = std::find_if(bucket.values.begin(), bucket.values.end(),
                                     [&](const auto& value) { return value.first == col.column; });
    const bool in_bucket = shared != bucket.values.end();
    const double value = in_bucket ? shared->second.float_at(0) : data_.column(col.column).float_at(row);
    try {
      assign(resolved, col, value);
      if (&col == &video.cols.back()) validate(resolved);
    } catch (const std::invalid_argument& error) {
      throw DataError(data_.locate(data_.column(video.column), row),
                      fmt::format("its row has a number that cannot be used: {}", error.what()));
    }
  }
  return resolved;
}

SamplePlan SampleMaker::plan(std::int64_t epoch, const Draw& draw, const Bucket& bucket,
                             const Report& report) const {
  SamplePlan sample;
  for (const auto& [name, field] : fields_) {
    const auto* video = std::get_if<Video>(&field);
    if (video == nullptr) continue;
    const Column& column = data_.column(video->column);
    report(std::string(column.text_at(draw.row)), "looking for");
    PlannedClip& clip = sample.clips.emplace_back(PlannedClip{data_.locate(column, draw.row)});
    report(clip.location, "opening");
    const auto source = storage_->open(clip.location);
    clip.identity = source->identity();
    report(clip.location, "indexing");
    clip.plan = plan_clip(resolve(*video, draw.row, bucket), index_of(source), key_of(epoch, draw).with(name),
                          source->name());

    const std::vector<std::int64_t> frames = clip.plan.distinct_frames();
    if (const std::vector<Run> runs = plan_runs(*clip.plan.index, frames); !runs.empty()) {
      clip.first_packet = runs.front().first_packet;
      clip.last_packet = runs.back().last_packet;
    }
    sample.bytes += clip.plan.size_bytes();
    sample.cost += decode_cost(*clip.plan.index, frames);
  }
  sample.cost += kCostPerOutputByte * static_cast<double>(sample.bytes);
  return sample;
}

void SampleMaker::decode(std::vector<ClipJob> jobs, const Report& report) const {
  while (!jobs.empty()) {
    const PlannedClip& first = *jobs.front().clip;
    std::vector<ClipTarget> targets;
    std::erase_if(jobs, [&](const ClipJob& job) {
      const bool same_file = job.clip->plan.index == first.plan.index;
      if (same_file) targets.push_back({&job.clip->plan, job.memory});
      return same_file;
    });
    report(first.location, "opening");
    const auto source = storage_->open(first.location);
    if (source->identity().version != first.identity.version) {
      throw DataError(source->name(), "changed while it was being read");
    }
    report(first.location, "decoding");
    read_clips(*FrameReader::create(source, first.plan.index), targets);
  }
}

Draw SampleMaker::substitute(std::int64_t epoch, const Draw& failed, int attempt,
                             const Bucket& bucket) const {
  Random random(key_of(epoch, failed).with(attempt));
  std::int64_t row = failed.row;
  for (int tries = 0; tries < 16 && row == failed.row; ++tries) row = bucket.substitute(failed.row, random);
  // An occurrence that no real draw has, so that the clip is not one that the epoch delivers anyway.
  return {row, static_cast<std::int64_t>(random.next() >> 2 | std::uint64_t{1} << 61), failed.duplicate};
}

}  // namespace stoker
