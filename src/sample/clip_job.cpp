#include "sample/clip_job.h"

#include <fmt/core.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/meter.h"
#include "device/memory.h"
#include "media/nvdec.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

struct NvdecFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Gives ClipMaker values on the side where it writes them, and afterwards brings them to where they are
// wanted.
class Attempt {
 public:
  Attempt(std::span<const ClipTarget> wanted, Gpu& gpu, NvdecLane* lane)
      : wanted_(wanted), gpu_(gpu), lane_(lane), values_(wanted.size()) {
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const Array& values = *wanted[i].values;
      const bool made_on_gpu = lane != nullptr && !wanted[i].plan->has_stages();
      values_[i] = made_on_gpu == values.gpu.has_value() ? values : Array{values.dtype, values.shape};
      if (made_on_gpu && !values_[i].data) values_[i] = gpu.memory().allocate(values.dtype, values.shape);
      made_.push_back({wanted[i].plan, &values_[i]});
    }
  }

  void run(const Storage& storage, const Report& report) {
    std::optional<Stream> own;
    Stream& stream = lane_ != nullptr ? lane_->stream() : own.emplace(gpu_);
    try {
      ClipMaker maker(made_, lane_ != nullptr ? &stream : nullptr);
      decode(maker, storage, report);
      maker.finish(report);
      report(made_[0].plan->footage->name(), "waiting for the GPU on");
      for (std::size_t i = 0; i < wanted_.size(); ++i) bring(values_[i], *wanted_[i].values, stream);
    } catch (const std::exception&) {
      stream.wait();  // Or its kernels might write over whatever takes the slot.
      throw;
    }
    stream.wait();
  }

 private:
  // A DataError from a later stage is the user's own, and no reason to try again.
  void decode(ClipMaker& maker, const Storage& storage, const Report& report) const {
    try {
      made_[0].plan->footage->read(storage, maker.frames(), maker, report, lane_);
    } catch (const DataError& error) {
      if (lane_ != nullptr) throw NvdecFailure(error.reason());
      throw;
    }
  }

  void bring(const Array& made, Array& wanted, Stream& stream) const {
    if (made.gpu == wanted.gpu) {
      wanted = made;
      return;
    }
    const ActivityScope copying(Activity::kTransfer);
    if (!wanted.data || wanted.dtype != made.dtype) {
      wanted = made.gpu ? stream.download(made) : stream.upload(made);
    } else if (made.gpu) {
      stream.download(wanted.data.get(), made.data.get(), made.size_bytes());
    } else {
      stream.upload(wanted.data.get(), made.data.get(), made.size_bytes());
    }
  }

  std::span<const ClipTarget> wanted_;
  Gpu& gpu_;
  NvdecLane* lane_;
  std::vector<Array> values_;
  std::vector<ClipTarget> made_;
};

// Why not, if it did not make them.
std::optional<std::string> try_nvdec(std::span<const ClipTarget> targets, const Storage& storage,
                                     Nvdec& nvdec, const Report& report) {
  const Footage& footage = *targets[0].plan->footage;
  if (!footage.index()) return "it is not a video";
  if (std::optional<std::string> objection = objection_to_nvdec(*footage.index())) return objection;
  const Gpu::Scope scope(nvdec.gpu());
  report(footage.name(), "waiting for a hardware decoder for");
  const std::shared_ptr<NvdecLane> lane = nvdec.lease(footage.index()->codec);
  if (!lane) return "no hardware decoder came free";
  try {
    Attempt(targets, nvdec.gpu(), lane.get()).run(storage, report);
    return std::nullopt;
  } catch (const NvdecFailure& failure) {
    return failure.what();
  }
}

void make_once(std::span<const ClipTarget> targets, const Storage& storage, Nvdec* nvdec,
               const Report& report) {
  const Footage& footage = *targets[0].plan->footage;
  if (nvdec == nullptr) {
    ClipMaker maker(targets);
    footage.read(storage, maker.frames(), maker, report);
    return maker.finish(report);
  }
  const std::optional<std::string> failure = try_nvdec(targets, storage, *nvdec, report);
  if (failure) {
    Attempt(targets, nvdec->gpu(), nullptr).run(storage, report);
    nvdec->note_fallback(fmt::format("{}: {}", without_secrets(footage.name()), *failure));
  }
  for (const ClipTarget& target : targets) {
    count(failure ? Count::kNvdecFallbackClips : Count::kNvdecClips,
          static_cast<double>(target.plan->clips.size()));
  }
}

}  // namespace

void make_clips(std::span<const ClipTarget> targets, const Storage& storage, Nvdec* nvdec,
                const Report& report) {
  try {
    make_once(targets, storage, nvdec, report);
  } catch (const DeeperThanPlanned&) {
    for (const ClipTarget& target : targets) {
      if (!target.plan->as_levels || target.plan->has_stages()) continue;
      target.plan->as_levels = false;
      *target.values = {target.plan->output().dtype, target.values->shape};
    }
    make_once(targets, storage, nvdec, report);
  }
}

}  // namespace stoker
