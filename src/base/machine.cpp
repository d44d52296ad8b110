#include "base/machine.h"

#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <tuple>

namespace stoker {
namespace {

constexpr int kMaxCpus = 8192;
using CpuSets = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

std::optional<int> to_int(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<int> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* text = std::getenv(name);
    if (const auto value = text != nullptr ? to_int(text) : std::nullopt) return value;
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

std::optional<int> own_gpu(const RankLimits& limits) {
  if (!limits.visible_gpus) return limits.local_rank;
  std::vector<std::string> visible;
  std::istringstream list(*limits.visible_gpus);
  for (std::string name; std::getline(list, name, ',');) visible.push_back(name);
  // A launcher that shows each rank one GPU has already chosen it.
  const std::size_t place = visible.size() == 1 ? 0 : limits.local_rank;
  return place < visible.size() ? to_int(visible[place]) : std::nullopt;
}

std::vector<int> cpus_near_gpu_here(const RankLimits& limits) {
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
  return hwloc_topology_load(topology) == 0 ? cpus_near_gpu(topology, limits) : std::vector<int>{};
}

}  // namespace

RankLimits read_rank_limits() {
  RankLimits limits{
      .local_rank = std::max(
          first_variable({"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}).value_or(0), 0),
      .local_ranks =
          std::max(first_variable({"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"})
                       .value_or(1),
                   1),
      .own_cpus = cpus_of(0),
      .launcher_cpus = static_cast<int>(cpus_of(::getppid()).size()),
      .cpu_quota = read_cpu_quota("")};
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

std::vector<int> cpus_near_gpu(hwloc_topology* topology, const RankLimits& limits) {
  const std::vector<hwloc_obj_t> gpus = find_gpus(topology);
  const std::optional<int> gpu = own_gpu(limits);
  if (!gpu || *gpu < 0 || *gpu >= std::ssize(gpus)) return {};
  const hwloc_const_cpuset_t nearby = hwloc_get_non_io_ancestor_obj(topology, gpus[*gpu])->cpuset;
  std::vector<int> cpus = limits.own_cpus;
  std::erase_if(cpus, [&](int cpu) { return hwloc_bitmap_isset(nearby, cpu) == 0; });
  if (cpus.size() == limits.own_cpus.size()) return {};
  return cpus;
}

Placement place_this_rank(std::optional<int> threads) {
  const RankLimits limits = read_rank_limits();
  Placement placement{threads.value_or(share_of_cores(limits)), cpus_near_gpu_here(limits)};
  // Far memory costs less than too few cores.
  if (std::ssize(placement.cpus) < placement.threads) placement.cpus.clear();
  return placement;
}

void bind_this_thread(const Placement& placement) {
  if (placement.cpus.empty()) return;
  CpuSets chosen{};
  for (const int cpu : placement.cpus) CPU_SET_S(cpu, sizeof chosen, chosen.data());
  sched_setaffinity(0, sizeof chosen, chosen.data());  // If it is refused, the thread runs where it may.
}

}  // namespace stoker
