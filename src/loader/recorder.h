// The Monitor: it times the caller's steps, and gathers the threads' meters.
//
// Note: steps. A step is the time that the caller was away, and then its wait for a batch. Some steps say
// nothing of the pace. The first two are start-up, since a model's first step compiles and tunes, and so is
// the first wait after the loader has had to begin afresh. An absence far longer than a usual step is a
// pause, such as validation or a checkpoint, and counts as one usual absence. But one that keeps coming back
// is the model's: a loop that accumulates gradients may take many batches at once, and only then compute.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "base/machine.h"
#include "device/nvml.h"
#include "loader/verdict.h"

namespace stoker {

class Gpu;
class Nvdec;

/// What a recorder needs to know of the loader that it is watching.
struct LoaderFacts {
  Capacity capacity;
  std::vector<std::string> data_versions;
  const Gpu* gpu = nullptr;
  std::weak_ptr<const Nvdec> nvdec;
  bool looks_ahead = false;
};

class Recorder final : public Monitor {
 public:
  Stats stats(std::optional<double> last_seconds) const override;
  void start_trace(std::size_t max_events) override;
  Trace stop_trace() override;
  void note_handover() override;

  /// For stats() before any batch. Later ones come with each Call.
  void introduce(std::shared_ptr<const LoaderFacts> facts);

  /// The caller begins a loop over the loader, so its absence until now was no step of one.
  void note_new_loop();

  /// A thread's meter, until it drops it. The recorder must outlive that.
  std::shared_ptr<Meter> lend_meter(bool fetches);

  /// One call of next(), from start to end.
  class Call {
   public:
    /// `afresh` says that nothing has been made ahead.
    Call(Recorder& recorder, std::shared_ptr<const LoaderFacts> facts, bool afresh);
    ~Call();
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    // For next() to fill in, as far as it gets.
    double blocked_at = 0;
    double unblocked_at = 0;
    double planned_at = 0;
    std::int64_t epoch = 0;
    std::int64_t errors = 0;
    double copy_seconds = 0;
    double copy_bytes = 0;
    std::optional<std::int64_t> samples;
    bool ends_epoch = false;

   private:
    Recorder& recorder_;
    std::shared_ptr<Meter> meter_;
    std::optional<Meter::Task> task_;
  };

 private:
  enum class Kind { kCaller, kWorker, kFetcher };
  struct Seat {
    std::unique_ptr<Meter> meter;
    Kind kind;
    bool taken = false;
  };
  struct Snapshot {
    double at = 0;
    Totals totals;
  };
  struct Step {
    double away = 0;
    double wait = 0;
  };
  struct Absence {
    double seconds = 0;
    double after_batches = 0;
  };

  std::unique_lock<std::mutex> locked() const;
  std::shared_ptr<Meter> lend(Kind kind);
  // The rest needs the lock.
  void begin_call(double now);
  void end_call(const Call& call, double now);
  void count_wait(double seconds);
  void finish_step(double now);
  bool is_pause(double away) const;
  bool recurs(double away) const;
  void watch_cores(double now);
  void watch_gpu(double now, bool spoilt);
  void take_snapshot(double now);
  Totals totals(std::vector<Visit>* slowest) const;
  std::optional<Activity> longest_running() const;

  mutable std::mutex mutex_;
  ForkWitness witness_;
  std::atomic<bool> started_ = false;
  TraceBuffer trace_;
  std::vector<Seat> seats_;
  std::shared_ptr<const LoaderFacts> facts_;
  std::int64_t epoch_ = 0;
  Sums<Pace> pace_;
  Latencies latencies_;
  std::vector<Snapshot> snapshots_;  // Ever sparser with age.

  double asked_at_ = 0;     // Of the call under way, or 0.
  double returned_at_ = 0;  // Of the last.
  Step step_;
  std::deque<Step> recent_steps_;
  Absence long_absence_;  // The latest within a loop.
  bool new_loop_ = false;
  bool starting_ = true;
  bool epoch_ended_ = false;
  bool hands_over_ = false;
  bool awaits_handover_ = false;

  std::optional<CoreWatch> cores_;
  bool cores_spoilt_ = true;  // By a pause or by start-up, since they were last looked at.
  double cores_due_ = 0;

  std::shared_ptr<UtilizationWatch> gpu_watch_;
  double gpu_looked_at_ = 0;
  std::string nvdec_fallback_;
};

}  // namespace stoker
