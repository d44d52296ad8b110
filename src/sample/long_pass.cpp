#include "sample/long_pass.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/meter.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

// Counts this thread's time while it lives as spent on later epochs.
class ForLater {
 public:
  ForLater() = default;
  ~ForLater() { count(Count::kAheadSeconds, thread_cpu_seconds() - start_); }
  ForLater(const ForLater&) = delete;
  ForLater& operator=(const ForLater&) = delete;

 private:
  double start_ = thread_cpu_seconds();
};

}  // namespace

LongPass::LongPass(std::shared_ptr<const Footage> footage, std::vector<Commission> commissions)
    : footage_(std::move(footage)), commissions_(std::move(commissions)) {}

void LongPass::record(std::int64_t frame, const Picture& picture) {
  for (Commission& commission : commissions_)
    commission.recorder.take(frame, picture, footage_->index()->orientation);
}

bool LongPass::make_due(std::span<const ClipTarget> targets, const Storage& storage, const Report& report) {
  const VideoIndex& index = *footage_->index();
  ClipMaker maker(targets);
  const std::vector<std::int64_t> due = maker.frames();
  if (due.empty()) return false;
  std::set<std::int64_t> later;
  for (const Commission& commission : commissions_)
    later.insert(commission.recorder.frames().begin(), commission.recorder.frames().end());

  const std::vector<Run> runs = plan_runs(index, due);
  const auto is_on_the_way = [&](std::int64_t frame) {
    const int start = index.start_for(index.frames[frame].packet);
    return std::ranges::any_of(
        runs, [&](const Run& run) { return start >= run.first_packet && start <= run.last_packet; });
  };
  std::set<std::int64_t> now(due.begin(), due.end());
  for (const std::int64_t frame : later) {
    if (frame > due.back()) {
      after_.push_back(frame);
    } else if (is_on_the_way(frame)) {
      now.insert(frame);
    } else {
      before_.push_back(frame);
    }
  }

  report(footage_->name(), "decoding");
  try {
    reader_ = FrameReader::create(footage_->file().reopen(storage), footage_->index());
    reader_->expect_sequel(!after_.empty() && is_on_the_way(after_.front()));
    reader_->read(std::vector(now.begin(), now.end()), [&](std::int64_t frame, const Picture& picture) {
      if (std::ranges::binary_search(due, frame)) maker.take(frame, picture, index.orientation);
      if (!later.contains(frame)) return;
      const ForLater timer;
      record(frame, picture);
    });
  } catch (const DataError&) {
    return false;
  } catch (const DeeperThanPlanned&) {
    return false;
  }
  maker.finish(report);
  return true;
}

void LongPass::read_for_later(std::span<const std::int64_t> frames) {
  reader_->expect_sequel(false);
  reader_->read(frames, [&](std::int64_t frame, const Picture& picture) { record(frame, picture); });
}

void LongPass::finish(const Report& report) {
  const ForLater timer;
  report(footage_->name(), "making the clips of later epochs from");
  try {
    read_for_later(after_);
    read_for_later(before_);
  } catch (const Error&) {
    return;  // Each clip will meet it, or not, in its own epoch.
  }
  for (Commission& commission : commissions_) {
    const bool kept = commission.recorder.commit();
    count(kept ? Count::kAheadMade : Count::kAheadNoRoom);
    if (kept) count_bytes(Count::kAheadWrittenBytes, commission.forecast->name.size);
  }
}

}  // namespace stoker
