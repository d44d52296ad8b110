#include "base/machine.h"

#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <tuple>
#include <utility>

#include "base/whole_number.h"

namespace stoker {
namespace {

constexpr int kMaxCpus = 8192;
using CpuSets = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

// The number that it starts with, since Slurm writes "8(x2)" for two nodes of eight tasks.
std::optional<int> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    const std::string_view text = value != nullptr ? value : "";
    if (const auto number = whole_number<int>(text.substr(0, text.find_first_not_of("0123456789"))))
      return number;
  }
  return std::nullopt;
}

std::vector<int> cpus_of(pid_t process) {
  CpuSets allowed{};
  std::vector<int> cpus;
  if (sched_getaffinity(process, sizeof allowed, allowed.data()) != 0) return cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof allowed, allowed.data())) cpus.push_back(cpu);
  }
  return cpus;
}

// "max" and -1 both mean that there is none.
std::optional<double> quota_in(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  const bool found = (std::ifstream(group / "cpu.max") >> quota >> period) ||
                     (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
                      std::ifstream(group / "cpu.cfs_period_us") >> period);
  return found && quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

// In the order of their PCI addresses, which is CUDA's when they are all alike.
std::vector<hwloc_obj_t> find_gpus(hwloc_topology_t topology) {
  constexpr unsigned kNvidia = 0x10de;
  constexpr unsigned kDisplayClass = 0x03;
  std::vector<hwloc_obj_t> gpus;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_pcidev(topology, device)) != nullptr;) {
    const auto& pci = device->attr->pcidev;
    if (pci.vendor_id == kNvidia && pci.class_id >> 8 == kDisplayClass) gpus.push_back(device);
  }
  const auto address = [](hwloc_obj_t gpu) {
    return std::tuple(gpu->attr->pcidev.domain, gpu->attr->pcidev.bus, gpu->attr->pcidev.dev);
  };
  std::sort(gpus.begin(), gpus.end(), [&](hwloc_obj_t a, hwloc_obj_t b) { return address(a) < address(b); });
  return gpus;
}

// The GPUs that CUDA shows, in its order. Null for one that is not named by its number.
std::vector<hwloc_obj_t> visible_gpus(const std::vector<hwloc_obj_t>& gpus, const RankLimits& limits) {
  if (!limits.visible_gpus) return gpus;
  std::vector<hwloc_obj_t> visible;
  std::istringstream list(*limits.visible_gpus);
  for (std::string name; std::getline(list, name, ',');) {
    const int number = whole_number<int>(name).value_or(-1);
    visible.push_back(number >= 0 && number < std::ssize(gpus) ? gpus[number] : nullptr);
  }
  return visible;
}

std::vector<int> cpus_near_gpu_here(const RankLimits& limits, int threads) {
  std::error_code unknown;
  // Looking at the PCI devices takes a while, and on one node there is nothing to choose.
  if (!std::filesystem::exists("/sys/devices/system/node/node1", unknown) &&
      std::getenv("HWLOC_XMLFILE") == nullptr) {
    return {};
  }
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  return hwloc_topology_load(topology) == 0 ? cpus_near_gpu(topology, limits, threads) : std::vector<int>{};
}

// Waiting for a disk leaves a core as free as waiting for nothing does.
std::optional<double> idle_seconds_of(const std::vector<int>& cpus) {
  std::ifstream file("/proc/stat");
  double idle = 0;
  double busy = 0;
  for (std::string line; std::getline(file, line) && line.starts_with("cpu");) {
    std::istringstream words(line);
    std::string name;
    std::array<double, 5> ticks{};  // User, nice, system, idle, I/O wait.
    words >> name;
    if (!std::ranges::binary_search(cpus, whole_number<int>(name.substr(3)).value_or(-1))) continue;
    for (double& count : ticks) words >> count;
    busy += ticks[0] + ticks[2];
    idle += ticks[3] + ticks[4];
  }
  // Sandboxes show zeros.
  return busy + idle > 0 ? std::optional(idle / static_cast<double>(::sysconf(_SC_CLK_TCK))) : std::nullopt;
}

}  // namespace

RankLimits read_rank_limits() {
  const auto local_ranks =
      first_variable({"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"});
  const auto slurm_tasks = local_ranks ? std::nullopt : first_variable({"SLURM_STEP_TASKS_PER_NODE"});
  RankLimits limits{
      .local_rank = first_variable({"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}),
      .local_ranks = std::clamp(local_ranks.value_or(slurm_tasks.value_or(1)), 1, kMaxCpus),
      .own_cpus = cpus_of(0),
      .launcher_cpus = static_cast<int>(cpus_of(::getppid()).size()),
      .cpu_quota = read_cpu_quota("")};
  // A lone task is 0 even when it is a launcher of its own, and so says nothing of its children's GPUs.
  if (slurm_tasks && limits.local_ranks > 1) {
    if (!limits.local_rank) limits.local_rank = first_variable({"SLURM_LOCALID"});
    // The parent is often a shell script, bound to this task's CPUs alone.
    const int each = std::min(first_variable({"SLURM_CPUS_PER_TASK"}).value_or(0), kMaxCpus);
    limits.launcher_cpus = std::max(limits.launcher_cpus, each * limits.local_ranks);
  }
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) limits.visible_gpus = visible;
  return limits;
}

std::optional<double> read_cpu_quota(const std::string& root) {
  std::optional<double> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controllers:path". Version 2 has no controllers there.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::filesystem::path mount = root + "/sys/fs/cgroup/" + (controllers.empty() ? "" : "cpu");
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_in(mount / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

int share_of_cores(const RankLimits& limits) {
  const auto own = static_cast<double>(limits.own_cpus.size());
  const double shared = std::max<double>(own, limits.launcher_cpus);
  const double share = std::min(shared, std::ceil(limits.cpu_quota.value_or(shared))) / limits.local_ranks;
  return std::max(1, static_cast<int>(std::min(own, share)));
}

std::vector<int> cpus_near_gpu(hwloc_topology* topology, const RankLimits& limits, int threads) {
  const std::vector<hwloc_obj_t> gpus = find_gpus(topology);
  std::vector<hwloc_obj_t> in_use = visible_gpus(gpus, limits);
  // A launcher that shows each rank one GPU has already chosen it, and the other ranks may have any.
  const bool chosen = in_use.size() == 1;
  const int place = chosen ? 0 : limits.local_rank.value_or(-1);
  if (place < 0 || place >= std::ssize(in_use) || in_use[place] == nullptr) return {};
  const auto cpus_at = [&](hwloc_obj_t gpu) { return hwloc_get_non_io_ancestor_obj(topology, gpu)->cpuset; };
  const hwloc_const_cpuset_t nearby = cpus_at(in_use[place]);
  std::vector<int> cpus = limits.own_cpus;
  std::erase_if(cpus, [&](int cpu) { return hwloc_bitmap_isset(nearby, cpu) == 0; });

  const int ranks = std::max(limits.local_ranks, place + 1);
  if (!chosen) in_use.resize(ranks);
  const std::int64_t neighbours = std::ranges::count_if(chosen ? gpus : in_use, [&](hwloc_obj_t gpu) {
    return gpu == nullptr || hwloc_bitmap_intersects(cpus_at(gpu), nearby) != 0;
  });
  // Far memory costs less than too few cores.
  const bool enough = std::ssize(cpus) >= threads * std::min<std::int64_t>(neighbours, ranks);
  return enough && cpus.size() < limits.own_cpus.size() ? cpus : std::vector<int>{};
}

Placement place_this_rank(std::optional<int> threads) {
  const RankLimits limits = read_rank_limits();
  const int count = threads.value_or(share_of_cores(limits));
  return {count, cpus_near_gpu_here(limits, count), share_of_cores(limits)};
}

void bind_this_thread(const Placement& placement) {
  if (placement.cpus.empty()) return;
  CpuSets chosen{};
  for (const int cpu : placement.cpus) CPU_SET_S(cpu, sizeof chosen, chosen.data());
  sched_setaffinity(0, sizeof chosen, chosen.data());  // If it is refused, the thread runs where it may.
}

std::optional<CoreWatch::Span> CoreWatch::look() {
  const std::optional<double> idle = idle_seconds_of(limits_.own_cpus);
  if (!idle) return std::nullopt;
  const Reading now{
      std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(), *idle,
      static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
  const std::optional<Reading> before = std::exchange(last_, now);
  if (!before || now.at <= before->at) return std::nullopt;
  const double seconds = now.at - before->at;
  const auto own = static_cast<double>(limits_.own_cpus.size());
  const double sharers =
      std::max(1.0, limits_.local_ranks * own / std::max<double>(own, limits_.launcher_cpus));
  double free = std::min((now.idle_seconds - before->idle_seconds) / seconds, own) / sharers;
  if (limits_.cpu_quota)
    free = std::min(
        free, *limits_.cpu_quota / limits_.local_ranks - (now.own_seconds - before->own_seconds) / seconds);
  return Span{seconds, std::max(free, 0.0)};
}

}  // namespace stoker
