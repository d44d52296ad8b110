#include "loader/verdict.h"

#include <algorithm>
#include <cmath>

namespace stoker {
namespace {

// A model that waits for less of its time is the limit itself.
constexpr double kTolerableWait = 0.05;
// Threads that are busier than this are the limit, even if fetches are sometimes late.
constexpr double kBusyThreads = 0.8;
constexpr double kTelling = 0.15;

std::optional<double> ratio(double amount, double per) {
  return per > 0 ? std::optional(amount / per) : std::nullopt;
}

// Time that a core to itself would not save.
Sums<Activity> own_seconds(const Tally& tally) {
  Sums<Activity> seconds = tally.cpu;
  seconds.add(tally.asleep);
  seconds[Activity::kPython] += seconds[Activity::kGil];
  seconds[Activity::kGil] = seconds[Activity::kWait] = 0;
  return seconds;
}

Verdict verdict_of(Activity activity) {
  switch (activity) {
    case Activity::kStorage:
      return Verdict::kStorage;
    case Activity::kTransform:
      return Verdict::kTransform;
    case Activity::kPython:
    case Activity::kGil:
      return Verdict::kPython;
    case Activity::kTransfer:
      return Verdict::kTransfer;
    default:
      return Verdict::kDecode;
  }
}

Verdict verdict_of(Sums<Activity> seconds) {
  seconds[Activity::kDecode] += seconds[Activity::kPlan];
  seconds[Activity::kPlan] = 0;
  return verdict_of(seconds.largest());
}

// Planning may be thousands of samples ahead, so each job is divided by the samples that it has seen.
struct PerSample {
  explicit PerSample(const Totals& totals) {
    const auto& [fetch, plan, make, deliver] = totals.work;
    const auto share = [](double samples) { return ratio(1, samples).value_or(0); };
    const double planned = share(fetch.counts[Count::kSamples] + plan.counts[Count::kSamples]);
    fetchers.add(fetch, planned);
    threads.add(plan, planned);
    making.add(make, share(make.counts[Count::kSamples]));
    threads.add(making);
    caller.add(deliver, share(totals.pace[Pace::kSamples]));
    for (const Tally* part : {&fetchers, &threads, &caller}) all.add(*part);
  }

  Tally fetchers;
  Tally making;
  Tally threads;  // `making` included.
  Tally caller;
  Tally all;
};

StageStats stage_of(Activity activity, const Tally& all, const Tally& each) {
  const auto of = [activity](const Sums<Activity>& sums) {
    return sums[activity] + (activity == Activity::kPython ? sums[Activity::kGil] : 0);
  };
  return {of(all.cpu), of(all.asleep), of(all.core_wait), of(each.cpu), of(each.asleep)};
}

Workload workload_of(const PerSample& each, const Sums<Pace>& pace) {
  const Sums<Count>& made = each.making.counts;
  const auto per_clip = [&](Count what) { return ratio(made[what], made[Count::kClips]).value_or(0); };
  const double unblocked = std::max(pace[Pace::kWaitSeconds] - pace[Pace::kBlockedSeconds], 0.0);
  return {.thread_seconds = own_seconds(each.threads).total(),
          .caller_seconds = ratio(unblocked, pace[Pace::kTimedSamples]).value_or(0),
          .fetch_seconds = own_seconds(each.fetchers).total(),
          .file_bytes = each.all.counts[Count::kFileBytes],
          .packed_bytes = each.all.counts[Count::kPackedBytes],
          .packet_bytes = made[Count::kPacketBytes],
          .decoded_pixels = made[Count::kDecodedPixels],
          .clips = made[Count::kClips],
          .clip_frames = made[Count::kClipFrames],
          .cropped_pixels = made[Count::kCroppedPixels],
          .output_pixels = made[Count::kOutputPixels],
          .foreseeable_frames = each.all.counts[Count::kForeseeableFrames],
          .foreseeable_bytes = each.all.counts[Count::kForeseeableBytes],
          .clip_span = per_clip(Count::kClipSpan),
          .source_pixels = per_clip(Count::kSourcePixels),
          .video_frames = per_clip(Count::kVideoFrames),
          .short_side = per_clip(Count::kShortSide),
          .needed_short_side = per_clip(Count::kNeededShortSide)};
}

void fill_in_work(Stats& stats, const Totals& totals, const PerSample& each) {
  Tally all;
  for (const Tally& tally : totals.work) all.add(tally);
  for (std::size_t stage = 0; stage < kStageCount; ++stage)
    stats.stages[stage] = stage_of(static_cast<Activity>(stage), all, each.all);
  stats.gil_wait_seconds = all.asleep[Activity::kGil];
  if (stats.samples > 0) {
    stats.cpu_seconds_per_sample = each.all.cpu.total() - each.all.cpu[Activity::kWait];
    stats.bytes_per_sample = each.all.counts[Count::kBytesRead];
  }
  stats.read_bytes = std::llround(all.counts[Count::kBytesRead]);
  stats.network_bytes = std::llround(all.counts[Count::kNetworkBytes]);
  stats.requests = std::llround(all.counts[Count::kRequests]);
  stats.retries = std::llround(all.counts[Count::kRetries]);
  stats.cache_hit_bytes = std::llround(all.counts[Count::kCacheHitBytes]);
  stats.cache_miss_bytes = std::llround(all.counts[Count::kCacheMissBytes]);
  stats.indexes_built = std::llround(all.counts[Count::kIndexesBuilt]);
  const Sums<Count>& made = totals.work[static_cast<std::size_t>(Job::kMake)].counts;
  stats.frames_decoded = std::llround(made[Count::kFramesDecoded]);
  stats.frames_delivered = std::llround(made[Count::kFramesDelivered]);
  stats.workload = workload_of(each, totals.pace);
}

Sums<Count> all_counts(const Totals& totals) {
  Sums<Count> counts;
  for (const Tally& tally : totals.work) counts.add(tally.counts);
  return counts;
}

double seconds_on_threads(const PerSample& each) {
  return own_seconds(each.threads).total() + each.threads.core_wait.total();
}

// The least time between samples: that of whichever resource runs out first.
double shortest_interval(const Stats& stats, const PerSample& each, const Capacity& capacity) {
  // Python's CPU time is taken to need the GIL.
  return std::max({seconds_on_threads(each) / capacity.threads, each.all.cpu.total() / capacity.cores,
                   stats.workload.fetch_seconds / capacity.fetchers, stats.workload.caller_seconds,
                   each.all.cpu[Activity::kPython]});
}

Verdict cause_of_waiting(const Sums<Pace>& pace, const PerSample& each, const Capacity& capacity) {
  const double blocked = pace[Pace::kBlockedSeconds];
  if (blocked < pace[Pace::kWaitSeconds] / 2) {
    Sums<Activity> seconds = own_seconds(each.caller);
    seconds[Activity::kPython] += ratio(pace[Pace::kHandoverSeconds], pace[Pace::kTimedSamples]).value_or(0);
    return verdict_of(seconds);
  }
  const double thread_seconds = capacity.threads * (pace[Pace::kModelSeconds] + pace[Pace::kWaitSeconds]);
  const bool threads_are_busy =
      seconds_on_threads(each) * pace[Pace::kTimedSamples] > kBusyThreads * thread_seconds;
  const bool fetches_are_late =
      each.fetchers.counts[Count::kSamples] > 0.5 && pace[Pace::kUnplannedSeconds] > kTelling * blocked;
  return verdict_of(own_seconds(fetches_are_late && !threads_are_busy ? each.fetchers : each.threads));
}

}  // namespace

std::string_view name_of(Stage stage) { return name_of(static_cast<Activity>(stage)); }

std::string_view name_of(Verdict verdict) {
  constexpr std::array kNames{"model", "storage", "decode", "transform", "python", "transfer"};
  return kNames[static_cast<std::size_t>(verdict)];
}

double Latencies::upper_bound(std::size_t bucket) {
  return bucket + 1 < kBuckets ? std::exp2(static_cast<double>(bucket) / 4 - 17) : INFINITY;
}

std::optional<double> Latencies::quantile(double share) const {
  double left = 0;
  for (const double count : counts) left += share * count;
  for (std::size_t bucket = 0; bucket < kBuckets; left -= counts[bucket++]) {
    if (counts[bucket] == 0 || left > counts[bucket]) continue;
    const double low = bucket == 0 ? 0 : upper_bound(bucket - 1);
    return bucket + 1 == kBuckets ? low : std::lerp(low, upper_bound(bucket), left / counts[bucket]);
  }
  return std::nullopt;
}

void Totals::subtract(const Totals& earlier) {
  for (std::size_t job = 0; job < work.size(); ++job) work[job].add(earlier.work[job], -1);
  pace.add(earlier.pace, -1);
  for (std::size_t bucket = 0; bucket < Latencies::kBuckets; ++bucket)
    latencies.counts[bucket] -= earlier.latencies.counts[bucket];
}

Stats summarise(const Totals& totals, const Capacity& capacity, std::optional<Activity> stalled_in) {
  const Sums<Pace>& pace = totals.pace;
  const double seconds = pace[Pace::kModelSeconds] + pace[Pace::kWaitSeconds];
  Stats stats{.model_seconds = pace[Pace::kModelSeconds],
              .wait_seconds = pace[Pace::kWaitSeconds],
              .paused_seconds = pace[Pace::kPausedSeconds],
              .startup_seconds = pace[Pace::kStartupSeconds],
              .wait_share = ratio(pace[Pace::kWaitSeconds], seconds),
              .samples_per_second = ratio(pace[Pace::kTimedSamples], seconds),
              .batch_latency = totals.latencies,
              .batches = std::llround(pace[Pace::kBatches]),
              .samples = std::llround(pace[Pace::kSamples]),
              .errors = std::llround(pace[Pace::kErrors]),
              .threads = capacity.threads,
              .free_cores = ratio(pace[Pace::kFreeCoreSeconds], pace[Pace::kWatchedSeconds])};
  const PerSample each(totals);
  fill_in_work(stats, totals, each);

  const bool waits = pace[Pace::kWaitSeconds] > kTolerableWait * seconds;
  if (pace[Pace::kTimedSamples] > 0 && seconds > 0) {
    stats.demand_samples_per_second = ratio(pace[Pace::kTimedSamples], pace[Pace::kModelSeconds]);
    const double delivered = pace[Pace::kTimedSamples] / seconds;
    const double estimate = ratio(1, shortest_interval(stats, each, capacity)).value_or(0);
    const bool flat_out = pace[Pace::kBlockedSeconds] > kTolerableWait * seconds;
    stats.supply_samples_per_second = flat_out ? delivered : std::max(delivered, estimate);
    stats.verdict = waits ? cause_of_waiting(pace, each, capacity) : Verdict::kModel;
  }
  if (stalled_in && (waits || !stats.verdict)) stats.verdict = verdict_of(*stalled_in);
  return stats;
}

LookAheadStats summarise_look_ahead(const Totals& totals) {
  const Sums<Count> counts = all_counts(totals);
  return {.hit_clips = std::llround(counts[Count::kAheadHits]),
          .miss_clips = std::llround(counts[Count::kAheadMisses]),
          .made_clips = std::llround(counts[Count::kAheadMade]),
          .no_room_clips = std::llround(counts[Count::kAheadNoRoom]),
          .written_bytes = std::llround(counts[Count::kAheadWrittenBytes]),
          .cpu_seconds = counts[Count::kAheadSeconds]};
}

GpuStats summarise_gpu(const Totals& totals) {
  const Sums<Count> counts = all_counts(totals);
  return {.utilization = ratio(totals.pace[Pace::kGpuBusySeconds], totals.pace[Pace::kGpuWatchedSeconds]),
          .transfer_bytes = std::llround(counts[Count::kTransferBytes]),
          .transfer_bytes_per_second = ratio(totals.pace[Pace::kCopyBytes], totals.pace[Pace::kCopySeconds]),
          .nvdec_clips = std::llround(counts[Count::kNvdecClips]),
          .nvdec_fallback_clips = std::llround(counts[Count::kNvdecFallbackClips]),
          .cufile_bytes = std::llround(counts[Count::kCuFileBytes]),
          .staged_bytes = std::llround(counts[Count::kStagedBytes])};
}

}  // namespace stoker
