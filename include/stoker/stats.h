// Who waited for whom, and why. docs/diagnosis.md defines each figure.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

/// What limits the rate of training.
enum class Verdict {
  kModel,  ///< The loader keeps up.
  kStorage,
  kDecode,  ///< Indexing included.
  kTransform,
  kPython,    ///< The user's functions.
  kTransfer,  ///< Copies to a device. A loader that delivers to the CPU makes none.
};

enum class Stage { kPlan, kStorage, kDecode, kTransform, kPython, kTransfer };
constexpr std::size_t kStageCount = 6;

std::string_view name_of(Verdict verdict);
std::string_view name_of(Stage stage);

/// Summed over threads.
struct StageStats {
  double cpu_seconds = 0;
  /// On a read, the GIL, or whatever else a function waits for.
  double asleep_seconds = 0;
  /// Ready to run, with no core to run on.
  double core_wait_seconds = 0;
  double cpu_seconds_per_sample = 0;
  double asleep_seconds_per_sample = 0;
};

struct SlowFile {
  std::string path;  ///< Without secrets.
  std::int64_t row = 0;
  /// The longest that a thread spent on it in one go, less any wait for a core.
  double seconds = 0;
  Stage stage = Stage::kPlan;  ///< Where most of that went.
};

/// How long calls of next() took.
struct Latencies {
  static constexpr std::size_t kBuckets = 112;
  /// Four to each doubling, from 2^-17 s on. The last has no end.
  static double upper_bound(std::size_t bucket);

  std::array<double, kBuckets> counts{};
  /// Nothing if there were no calls.
  std::optional<double> quantile(double share) const;
};

/// What the gain of a change is worked out from. Means for one sample, but where it says otherwise.
struct Workload {
  double thread_seconds = 0;  ///< Of the threads that `threads` counts, less any wait for a core.
  double caller_seconds = 0;  ///< Within next(), and not waiting for those threads.
  double fetch_seconds = 0;   ///< Of the threads that fetch ahead.
  double file_bytes = 0;      ///< The whole size of its files.
  double packed_bytes = 0;    ///< Of those, what lies in packs.
  double packet_bytes = 0;    ///< What the video decoder was given.
  double decoded_pixels = 0;  ///< And what came out of any decoder.
  double clips = 0;           ///< A still image is a clip of one frame.
  double clip_frames = 0;     ///< Distinct ones, in all its clips.
  double cropped_pixels = 0;  ///< Of the source, in all its views.
  double output_pixels = 0;
  // Of the videos that look-ahead could serve: the frames that clips are drawn from, and what it would keep.
  double foreseeable_frames = 0;
  double foreseeable_bytes = 0;
  // Means for one clip.
  double clip_span = 0;      ///< Frames from its first to its last.
  double source_pixels = 0;  ///< Of one picture.
  double video_frames = 0;
  double short_side = 0;
  double needed_short_side = 0;  ///< Below this, its crop would have to be enlarged.
};

/// Of a loader that delivers to a GPU or decodes on one.
struct GpuStats {
  int number = 0;
  std::string name;
  /// The share of the time in which any kernel ran, of any process. Nothing if NVML does not say.
  std::optional<double> utilization;
  // All that Stoker holds for this GPU in this process, but for NVDEC's own surfaces.
  std::int64_t memory_bytes = 0;
  std::int64_t peak_memory_bytes = 0;
  std::int64_t pinned_bytes = 0;

  std::int64_t transfer_bytes = 0;
  /// While a batch was being copied, by the GPU's clock. Nothing if no copy was large enough to time.
  std::optional<double> transfer_bytes_per_second;
  std::int64_t nvdec_clips = 0;
  /// Asked of NVDEC and decoded on the CPU, and why the latest was.
  std::int64_t nvdec_fallback_clips = 0;
  std::string nvdec_fallback_reason;
  // Of Tensor fields, by the way that they took.
  std::int64_t cufile_bytes = 0;
  std::int64_t staged_bytes = 0;
};

/// Of a loader whose cache has `epochs`. A clip here is all that one video gives to one field of one sample.
struct LookAheadStats {
  std::int64_t hit_clips = 0;   ///< Taken from the cache.
  std::int64_t miss_clips = 0;  ///< Decoded when they were due.
  std::int64_t made_clips = 0;  ///< For later epochs.
  std::int64_t no_room_clips = 0;
  std::int64_t written_bytes = 0;
  /// Spent on clips for later epochs, but for the few pictures decoded for them amid a clip that was due.
  double cpu_seconds = 0;
};

struct Stats {
  /// Nothing until start-up is over.
  std::optional<Verdict> verdict;

  // The caller's time falls into these four.
  double model_seconds = 0;
  double wait_seconds = 0;
  double paused_seconds = 0;
  double startup_seconds = 0;
  // These leave out pauses and start-up.
  std::optional<double> wait_share;
  std::optional<double> samples_per_second;
  std::optional<double> demand_samples_per_second;
  /// Measured if the caller waits. Otherwise an estimate, which takes the store's bandwidth to be ample.
  std::optional<double> supply_samples_per_second;
  Latencies batch_latency;

  // Delivered.
  std::int64_t batches = 0;
  std::int64_t samples = 0;
  std::int64_t errors = 0;

  // Of all the work, including that on batches still to come.
  std::array<StageStats, kStageCount> stages{};
  double gil_wait_seconds = 0;  ///< To enter a Python function. Part of that stage's time asleep.
  std::optional<double> cpu_seconds_per_sample;
  std::int64_t read_bytes = 0;
  std::optional<double> bytes_per_sample;
  std::int64_t network_bytes = 0;
  std::int64_t requests = 0;
  std::int64_t retries = 0;
  std::int64_t cache_hit_bytes = 0;
  std::int64_t cache_miss_bytes = 0;
  std::int64_t indexes_built = 0;
  std::int64_t frames_decoded = 0;
  std::int64_t frames_delivered = 0;
  Workload workload;
  /// Of the whole run, the slowest first.
  std::vector<SlowFile> slowest_files;
  std::optional<GpuStats> gpu;
  std::optional<LookAheadStats> look_ahead;

  int threads = 0;
  /// This rank's share of the cores that stood idle.
  std::optional<double> free_cores;
  std::int64_t epoch = 0;
  /// As Dataset::versions(), for the latest batch.
  std::vector<std::string> data_versions;

  const StageStats& operator[](Stage stage) const { return stages[static_cast<std::size_t>(stage)]; }
};

struct TraceEvent {
  /// A stage's name or "gil"; for the caller also "model", "pause" and "wait".
  std::string_view name;
  std::string thread;  ///< "caller", "worker 1", "fetcher 1" and so on.
  double start = 0;    ///< Seconds on std::chrono::steady_clock.
  double seconds = 0;
  std::string path;  ///< Without secrets. Empty if it is about no file.
  std::optional<std::int64_t> row;
};

struct Trace {
  std::vector<TraceEvent> events;  ///< Those of one thread never overlap.
  std::int64_t dropped = 0;        ///< Older ones that there was no room for.
};

/// The counters of a loader, or of several that follow each other. Any thread may call it at any time, and it
/// never waits for next().
class Monitor {
 public:
  static std::shared_ptr<Monitor> create();
  virtual ~Monitor() = default;

  /// Of the whole run, or of nearly all of its last seconds, counted back from the latest batch or wait.
  virtual Stats stats(std::optional<double> last_seconds = {}) const = 0;

  /// Keeps the latest `max_events` from now on. Throws std::invalid_argument if a trace is being taken.
  virtual void start_trace(std::size_t max_events) = 0;
  virtual Trace stop_trace() = 0;

  /// For a wrapper that does more to a batch after next(): the time until now counts as waiting for kPython.
  virtual void note_handover() = 0;

 private:
  friend class Recorder;
  Monitor() = default;
};

}  // namespace stoker
