// Where one thread's time goes.
//
// Note: metering. A thread that works for a loader has a Meter, and code at any depth tells it what it is
// doing through ActivityScope and count(). On other threads those do nothing. A meter writes only its own
// memory, and publishes that when it hands in its work. Each stretch of one activity is split three ways: on
// a core (the thread's CPU clock), waiting for one (the kernel's run delay), and asleep (the rest). Both
// readings are system calls, so a stretch too short to have left the core takes neither.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace stoker {

/// The first six are those of stoker::Stage.
enum class Activity { kPlan, kStorage, kDecode, kTransform, kPython, kTransfer, kGil, kWait, kEnd };

enum class Count {
  kSamples,
  kBytesRead,
  kFileBytes,
  kPackedBytes,
  kNetworkBytes,
  kRequests,
  kRetries,
  kCacheHitBytes,
  kCacheMissBytes,
  kIndexesBuilt,
  kFramesDecoded,
  kFramesDelivered,
  kPacketBytes,
  kDecodedPixels,
  kClips,
  kClipFrames,
  kClipSpan,
  kVideoFrames,
  kCroppedPixels,
  kOutputPixels,
  kSourcePixels,
  kShortSide,
  kNeededShortSide,
  kTransferBytes,
  kNvdecClips,
  kNvdecFallbackClips,
  kCuFileBytes,
  kStagedBytes,
  kForeseeableFrames,
  kForeseeableBytes,
  kAheadHits,
  kAheadMisses,
  kAheadMade,
  kAheadNoRoom,
  kAheadWrittenBytes,
  kAheadSeconds,
  kEnd
};

const char* name_of(Activity activity);
/// Seconds on std::chrono::steady_clock.
double steady_seconds();
/// This thread's time on a core.
double thread_cpu_seconds();

/// A number for each of an enum's values.
template <typename Key>
struct Sums {
  std::array<double, static_cast<std::size_t>(Key::kEnd)> values{};

  double& operator[](Key key) { return values[static_cast<std::size_t>(key)]; }
  double operator[](Key key) const { return values[static_cast<std::size_t>(key)]; }
  void add(const Sums& other, double factor = 1) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += factor * other.values[i];
  }
  double total() const {
    double sum = 0;
    for (const double value : values) sum += value;
    return sum;
  }
  Key largest() const {
    std::size_t best = 0;
    for (std::size_t i = 1; i < values.size(); ++i) best = values[i] > values[best] ? i : best;
    return static_cast<Key>(best);
  }
};

struct Tally {
  Sums<Activity> cpu;
  Sums<Activity> asleep;
  Sums<Activity> core_wait;
  Sums<Count> counts;

  void add(const Tally& other, double factor = 1);
};

enum class Job {
  kFetch,  ///< Planning a sample, on a thread that fetches ahead.
  kPlan,
  kMake,
  kDeliver,  ///< The caller, within next().
};
using Tallies = std::array<Tally, 4>;  // By Job.

/// One thread's time on one file, in one go.
struct Visit {
  std::string location;
  std::int64_t row = 0;
  double seconds = 0;
  Activity activity = Activity::kPlan;
};
constexpr std::size_t kSlowestVisits = 10;
/// Keeps `slowest` in order, with each file once.
void rank_visit(std::vector<Visit>& slowest, const Visit& visit);

struct Stretch {
  const char* name = "";
  double start = 0;
  double end = 0;
  int thread = 0;
  std::int64_t row = -1;
  std::shared_ptr<const std::string> location;
};

/// The latest stretches of all of a loader's threads.
class TraceBuffer {
 public:
  bool is_on() const { return capacity_.load(std::memory_order_relaxed) > 0; }
  /// False if it is on already.
  bool start(std::size_t capacity);
  /// What was kept, and how many were not.
  std::pair<std::deque<Stretch>, std::int64_t> stop();
  /// Empties `stretches`.
  void add(std::vector<Stretch>& stretches);

 private:
  std::atomic<std::size_t> capacity_ = 0;
  std::mutex mutex_;
  std::deque<Stretch> kept_;
  std::int64_t dropped_ = 0;
};

/// For one thread at a time, but where it says otherwise.
class Meter {
 public:
  /// `trace` must outlive it.
  Meter(TraceBuffer& trace, int number) : trace_(trace), number_(number) {}

  /// Makes it this thread's meter while it lives.
  class Task {
   public:
    Task(Meter& meter, Job job, Activity activity);
    ~Task();
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;

   private:
    Meter& meter_;
    Meter* outer_;
  };

  static Meter* of_this_thread() { return current_; }

  /// Returns what it was doing.
  Activity switch_to(Activity activity);
  void turn_to_row(std::int64_t row);
  void turn_to_file(const std::string& location);
  void count(Count what, double amount) { task_.counts[what] += amount; }
  /// Lets others see the task's times and counts so far. Its end does so too.
  void publish();

  // For any thread.
  void add_published(Tallies& tallies, std::vector<Visit>* slowest) const;
  /// When the task under way began; 0 if there is none.
  double busy_since() const { return busy_since_.load(std::memory_order_relaxed); }
  Activity activity() const { return activity_.load(std::memory_order_relaxed); }

 private:
  void end_stretch();
  double core_wait_within(double off_core, Activity activity);
  void end_visit();

  static inline thread_local Meter* current_ = nullptr;

  TraceBuffer& trace_;
  const int number_;
  std::atomic<Activity> activity_ = Activity::kPlan;
  std::atomic<double> busy_since_ = 0;

  Job job_ = Job::kPlan;
  Tally task_;
  double stretch_start_ = 0;
  // As of `stretch_start_`: read, or reckoned on from the last reading.
  double cpu_clock_ = 0;
  double run_delay_ = 0;
  bool slept_ = false;
  Visit visit_;
  Sums<Activity> visit_seconds_;
  bool tracing_ = false;
  std::vector<Stretch> stretches_;
  std::shared_ptr<const std::string> traced_location_;

  mutable std::mutex mutex_;  // Only a reader can contend for it.
  Tallies published_;
  std::vector<Visit> slowest_;
};

inline void count(Count what, double amount = 1) {
  if (Meter* meter = Meter::of_this_thread()) meter->count(what, amount);
}
inline void count_bytes(Count what, std::uint64_t bytes) { count(what, static_cast<double>(bytes)); }
inline void count_decoded_picture(int height, int width) {
  count(Count::kFramesDecoded);
  count(Count::kDecodedPixels, static_cast<double>(height) * width);
}

class ActivityScope {
 public:
  explicit ActivityScope(Activity activity)
      : meter_(Meter::of_this_thread()), outer_(meter_ != nullptr ? meter_->switch_to(activity) : activity) {}
  ~ActivityScope() {
    if (meter_ != nullptr) meter_->switch_to(outer_);
  }
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;

 private:
  Meter* meter_;
  Activity outer_;
};

}  // namespace stoker
