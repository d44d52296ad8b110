// A loader's counters and traces, as plain Python values.
#include "stoker/stats.h"

#include <nanobind/stl/optional.h>

#include "bindings.h"

namespace stoker::python {
namespace {

using Dict = nb::typed<nb::dict, nb::str, nb::any>;

std::optional<double> ratio(std::int64_t amount, std::int64_t per) {
  return per > 0 ? std::optional(static_cast<double>(amount) / static_cast<double>(per)) : std::nullopt;
}

void add_pace(nb::dict& all, const Stats& stats) {
  all["verdict"] = stats.verdict ? nb::object(to_python(name_of(*stats.verdict))) : nb::none();
  all["wait_share"] = stats.wait_share;
  all["samples_per_second"] = stats.samples_per_second;
  all["demand_samples_per_second"] = stats.demand_samples_per_second;
  all["supply_samples_per_second"] = stats.supply_samples_per_second;
  nb::dict latency;
  latency["p50"] = stats.batch_latency.quantile(0.5);
  latency["p90"] = stats.batch_latency.quantile(0.9);
  latency["p99"] = stats.batch_latency.quantile(0.99);
  all["batch_latency_seconds"] = latency;
  all["model_seconds"] = stats.model_seconds;
  all["wait_seconds"] = stats.wait_seconds;
  all["paused_seconds"] = stats.paused_seconds;
  all["startup_seconds"] = stats.startup_seconds;
  all["batches"] = stats.batches;
  all["samples"] = stats.samples;
  all["errors"] = stats.errors;
}

void add_work(nb::dict& all, const Stats& stats) {
  nb::dict stages;
  for (std::size_t number = 0; number < kStageCount; ++number) {
    const StageStats& stage = stats.stages[number];
    nb::dict times;
    times["cpu_seconds"] = stage.cpu_seconds;
    times["asleep_seconds"] = stage.asleep_seconds;
    times["core_wait_seconds"] = stage.core_wait_seconds;
    times["cpu_seconds_per_sample"] = stage.cpu_seconds_per_sample;
    times["asleep_seconds_per_sample"] = stage.asleep_seconds_per_sample;
    stages[to_python(name_of(static_cast<Stage>(number)))] = times;
  }
  all["cpu_seconds_per_sample"] = stats.cpu_seconds_per_sample;
  all["stages"] = stages;
  all["gil_wait_seconds"] = stats.gil_wait_seconds;
  all["read_bytes"] = stats.read_bytes;
  all["bytes_per_sample"] = stats.bytes_per_sample;
  all["network_bytes"] = stats.network_bytes;
  all["requests"] = stats.requests;
  all["retries"] = stats.retries;
  all["cache_hit_bytes"] = stats.cache_hit_bytes;
  all["cache_miss_bytes"] = stats.cache_miss_bytes;
  all["cache_hit_share"] = ratio(stats.cache_hit_bytes, stats.cache_hit_bytes + stats.cache_miss_bytes);
  all["indexes_built"] = stats.indexes_built;
  all["frames_decoded"] = stats.frames_decoded;
  all["frames_delivered"] = stats.frames_delivered;
  all["frames_decoded_per_frame"] = ratio(stats.frames_decoded, stats.frames_delivered);
  nb::list files;
  for (const SlowFile& file : stats.slowest_files) {
    nb::dict facts;
    facts["path"] = to_python(file.path);
    facts["row"] = file.row;
    facts["seconds"] = file.seconds;
    facts["stage"] = to_python(name_of(file.stage));
    files.append(facts);
  }
  all["slowest_files"] = files;
}

nb::object gpu_to_python(const std::optional<GpuStats>& stats) {
  if (!stats) return nb::none();
  nb::dict gpu;
  gpu["device"] = to_python("cuda:" + std::to_string(stats->number));
  gpu["name"] = to_python(stats->name);
  gpu["utilization"] = stats->utilization;
  gpu["memory_bytes"] = stats->memory_bytes;
  gpu["peak_memory_bytes"] = stats->peak_memory_bytes;
  gpu["pinned_bytes"] = stats->pinned_bytes;
  gpu["transfer_bytes"] = stats->transfer_bytes;
  gpu["transfer_bytes_per_second"] = stats->transfer_bytes_per_second;
  gpu["nvdec_clips"] = stats->nvdec_clips;
  gpu["nvdec_fallback_clips"] = stats->nvdec_fallback_clips;
  gpu["nvdec_fallback_reason"] =
      stats->nvdec_fallback_reason.empty() ? nb::none() : nb::object(to_python(stats->nvdec_fallback_reason));
  gpu["cufile_bytes"] = stats->cufile_bytes;
  gpu["staged_bytes"] = stats->staged_bytes;
  return gpu;
}

nb::object look_ahead_to_python(const std::optional<LookAheadStats>& stats) {
  if (!stats) return nb::none();
  nb::dict ahead;
  ahead["hit_clips"] = stats->hit_clips;
  ahead["miss_clips"] = stats->miss_clips;
  ahead["hit_share"] = ratio(stats->hit_clips, stats->hit_clips + stats->miss_clips);
  ahead["made_clips"] = stats->made_clips;
  ahead["no_room_clips"] = stats->no_room_clips;
  ahead["written_bytes"] = stats->written_bytes;
  ahead["cpu_seconds"] = stats->cpu_seconds;
  return ahead;
}

Dict as_dict(const Stats& stats) {
  Dict all;
  add_pace(all, stats);
  add_work(all, stats);
  all["gpu"] = gpu_to_python(stats.gpu);
  all["look_ahead"] = look_ahead_to_python(stats.look_ahead);
  all["threads"] = stats.threads;
  all["free_cores"] = stats.free_cores;
  all["epoch"] = stats.epoch;
  std::string version;
  for (const std::string& one : stats.data_versions)
    version += (version.empty() || one.empty() ? "" : ",") + one;
  all["data_version"] = version.empty() ? nb::none() : nb::object(to_python(version));
  return all;
}

// (upper bound, count)
nb::typed<nb::list, nb::any> latency_buckets(const Stats& stats) {
  nb::typed<nb::list, nb::any> buckets;
  for (std::size_t bucket = 0; bucket < Latencies::kBuckets; ++bucket)
    buckets.append(nb::make_tuple(Latencies::upper_bound(bucket), stats.batch_latency.counts[bucket]));
  return buckets;
}

// ([(name, thread, start, seconds, path, row)], dropped)
nb::typed<nb::tuple, nb::any, nb::ellipsis> stop_trace(Monitor& monitor) {
  const Trace trace = released([&] { return monitor.stop_trace(); });
  nb::list events;
  for (const TraceEvent& event : trace.events) {
    events.append(nb::make_tuple(to_python(event.name), to_python(event.thread), event.start, event.seconds,
                                 event.path.empty() ? nb::none() : nb::object(to_python(event.path)),
                                 event.row));
  }
  return nb::make_tuple(events, trace.dropped);
}

}  // namespace

void bind_stats(nb::module_& module) {
  nb::class_<Workload>(module, "Workload")
      .def_ro("thread_seconds", &Workload::thread_seconds)
      .def_ro("caller_seconds", &Workload::caller_seconds)
      .def_ro("fetch_seconds", &Workload::fetch_seconds)
      .def_ro("file_bytes", &Workload::file_bytes)
      .def_ro("packed_bytes", &Workload::packed_bytes)
      .def_ro("source_pixels", &Workload::source_pixels)
      .def_ro("packet_bytes", &Workload::packet_bytes)
      .def_ro("decoded_pixels", &Workload::decoded_pixels)
      .def_ro("clips", &Workload::clips)
      .def_ro("clip_frames", &Workload::clip_frames)
      .def_ro("cropped_pixels", &Workload::cropped_pixels)
      .def_ro("output_pixels", &Workload::output_pixels)
      .def_ro("foreseeable_frames", &Workload::foreseeable_frames)
      .def_ro("foreseeable_bytes", &Workload::foreseeable_bytes)
      .def_ro("clip_span", &Workload::clip_span)
      .def_ro("video_frames", &Workload::video_frames)
      .def_ro("short_side", &Workload::short_side)
      .def_ro("needed_short_side", &Workload::needed_short_side);

  nb::class_<Stats>(module, "Stats")
      .def("as_dict", as_dict)
      .def("latency_buckets", latency_buckets)
      .def_ro("workload", &Stats::workload);

  // No holder of a monitor's locks needs the GIL, so these keep it.
  nb::class_<Monitor>(module, "Monitor")
      .def("stats", &Monitor::stats, nb::arg("last").none())
      .def("start_trace", &Monitor::start_trace)
      .def("stop_trace", stop_trace)
      .def("note_handover", &Monitor::note_handover);
}

}  // namespace stoker::python
