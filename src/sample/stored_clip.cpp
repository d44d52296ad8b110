#include "sample/stored_clip.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "base/meter.h"
#include "base/record.h"
#include "media/index_format.h"

namespace stoker {
namespace {

// One frame, which so stays in the core's own cache between the kernel and the file.
std::span<std::byte> frame_buffer(std::size_t size) {
  thread_local std::vector<std::byte> buffer;
  if (buffer.size() < size) buffer.resize(size);
  return {buffer.data(), size};
}

}  // namespace

StoredForm::StoredForm(const ClipPlan& plan) : format_(plan.first_pass_format()) {
  for (const Treatment& view : plan.views) {
    const auto [height, width] = view.first_pass().size();
    views_.push_back({size_, std::size_t{3} * height * width * size_of(format_.dtype)});
    size_ += plan.frame_count() * ClipFile::piece_size(views_.back().frame_bytes);
  }
}

std::uint64_t StoredForm::offset_of(std::size_t view, std::int64_t position) const {
  return views_[view].offset + position * ClipFile::piece_size(views_[view].frame_bytes);
}

bool can_be_stored(const ClipPlan& plan) {
  return plan.footage->index() && !plan.footage->file().identity.location.empty() &&
         plan.video->decoder == VideoDecoder::kCpu;
}

ClipName name_of(const ClipPlan& plan, std::int64_t epoch) {
  const StoredForm form(plan);
  const OutputFormat& format = form.format();
  const ByteSource::Identity& file = plan.footage->file().identity;
  std::string record = STOKER_VERSION;
  RecordWriter out(record);
  texts(out, index_build(), file.location, file.version);
  out.word(plan.views[0].key.bits());  // Two draws with the same pixels each take a file of their own.
  numbers(out, format.layout, format.dtype);
  for (int c = 0; c < 3; ++c) words(out, format.mean[c], format.std[c]);
  list(out, plan.views, [&](const Treatment& view) {
    view.first_pass().describe(record);
    list(out, plan.clips[view.clip].frames, [&](const ChosenFrame& chosen) { out.number(chosen.frame); });
  });
  const XXH128_hash_t key = XXH3_128bits(record.data(), record.size());
  return {epoch, key.high64, key.low64, form.size()};
}

ClipRecorder::ClipRecorder(const ClipPlan& plan, ClipDraft file)
    : plan_(plan), form_(plan), file_(std::move(file)), frames_(plan.distinct_frames()) {
  for (const Treatment& view : plan.views)
    writers_.emplace_back(view.first_pass(), form_.format(), 1, nullptr);
}

void ClipRecorder::take(std::int64_t frame, const Picture& picture, Orientation orientation) {
  if (!std::ranges::binary_search(frames_, frame)) return;
  // Levels would lose what a deep picture amid 8-bit ones has.
  if (picture.format.colour.bit_depth > 8 && plan_.footage->info().bit_depth <= 8) file_.reset();
  const ActivityScope scope(Activity::kTransform);
  for (std::size_t view = 0; file_ && view < writers_.size(); ++view) {
    const std::vector<ChosenFrame>& chosen = plan_.clips[plan_.views[view].clip].frames;
    std::span<std::byte> pixels;
    for (std::int64_t position = 0; file_ && position < std::ssize(chosen); ++position) {
      if (chosen[position].frame != frame) continue;
      if (pixels.empty()) {
        pixels = frame_buffer(form_.frame_bytes(view));
        writers_[view].write_alone(picture, orientation, pixels.data());
      }
      const ActivityScope writing(Activity::kStorage);
      if (!file_->write(form_.offset_of(view, position), pixels)) file_.reset();
    }
  }
}

bool ClipRecorder::commit() {
  const ActivityScope writing(Activity::kStorage);
  return file_ && file_->commit();
}

bool restore_clip(const ClipTarget& target, const ClipFile& file, const Report& report) {
  const StoredForm form(*target.plan);
  ClipMaker maker({&target, 1});
  const bool sound = maker.take_first_pass([&](std::size_t view, std::int64_t position) {
    const ActivityScope reading(Activity::kStorage);
    const std::span<std::byte> pixels = frame_buffer(form.frame_bytes(view));
    return file.read(form.offset_of(view, position), pixels) ? pixels.data() : nullptr;
  });
  if (sound) maker.finish(report);
  return sound;
}

}  // namespace stoker
