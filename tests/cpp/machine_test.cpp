#include "base/machine.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwloc.h>

#include <map>
#include <memory>
#include <numeric>
#include <thread>

#include "temp_folder.h"

namespace stoker {
namespace {

using testing::IsEmpty;
using Cpus = std::vector<int>;

Cpus cpus(int begin, int end) {
  Cpus range(end - begin);
  std::iota(range.begin(), range.end(), begin);
  return range;
}

std::optional<double> quota_of(std::string_view groups, const std::map<std::string, std::string>& files) {
  const TempFolder root;
  root.write("proc/self/cgroup", groups);
  for (const auto& [name, content] : files) root.write("sys/fs/cgroup/" + name, content + "\n");
  return read_cpu_quota(root.path());
}

TEST(CpuQuota, Version2TakesTheTightestOnTheWayUp) {
  EXPECT_EQ(quota_of("0::/\n", {{"cpu.max", "250000 100000"}}), 2.5);
  EXPECT_EQ(quota_of("0::/pods/a:b/box\n", {{"pods/cpu.max", "800000 100000"},
                                            {"pods/a:b/cpu.max", "150000 50000"},
                                            {"pods/a:b/box/cpu.max", "max 100000"},
                                            {"pods/other/cpu.max", "100000 100000"}}),
            3);
}

TEST(CpuQuota, Version1ReadsOnlyTheCpuController) {
  const std::string groups = "5:cpuset:/pinned\n4:cpu,cpuacct:/docker/1\n1:name=systemd:/pinned\n0::/\n";
  EXPECT_EQ(quota_of(groups, {{"cpu/cpu.cfs_quota_us", "-1"},
                              {"cpu/cpu.cfs_period_us", "100000"},
                              {"cpu/docker/1/cpu.cfs_quota_us", "400000"},
                              {"cpu/docker/1/cpu.cfs_period_us", "100000"},
                              {"cpu/pinned/cpu.cfs_quota_us", "100000"},
                              {"cpu/pinned/cpu.cfs_period_us", "100000"}}),
            4);
  // A container sees its own group at the top, under none of the path's names.
  EXPECT_EQ(quota_of(groups, {{"cpu/cpu.cfs_quota_us", "50000"}, {"cpu/cpu.cfs_period_us", "100000"}}), 0.5);
}

TEST(CpuQuota, ThereIsNoneWithoutASoundLimit) {
  EXPECT_EQ(read_cpu_quota(TempFolder().path()), std::nullopt);
  for (const char* limit : {"max 100000", "", "100000", "100000 0"})
    EXPECT_EQ(quota_of("0::/job\n", {{"job/cpu.max", limit}}), std::nullopt) << limit;
}

TEST(ShareOfCores, LocalRanksDivideWhatTheyShare) {
  EXPECT_EQ(share_of_cores({.own_cpus = cpus(0, 64), .launcher_cpus = 64}), 64);
  EXPECT_EQ(share_of_cores({.local_ranks = 8, .own_cpus = cpus(0, 64), .launcher_cpus = 64}), 8);
  EXPECT_EQ(share_of_cores({.local_ranks = 8, .own_cpus = cpus(0, 64)}), 8);  // The launcher is out of sight.
  EXPECT_EQ(share_of_cores({.local_ranks = 8, .own_cpus = cpus(0, 2), .launcher_cpus = 2}), 1);
}

TEST(ShareOfCores, ARanksOwnBindingIsNotDividedAgain) {
  EXPECT_EQ(share_of_cores({.local_ranks = 8, .own_cpus = cpus(8, 16), .launcher_cpus = 64}), 8);
  EXPECT_EQ(share_of_cores({.local_ranks = 8, .own_cpus = cpus(32, 64), .launcher_cpus = 64}), 8);
  EXPECT_EQ(share_of_cores({.own_cpus = cpus(0, 3), .launcher_cpus = 64}), 3);
}

TEST(ShareOfCores, AQuotaIsSharedToo) {
  EXPECT_EQ(share_of_cores({.own_cpus = cpus(0, 64), .cpu_quota = 2.5}), 3);
  EXPECT_EQ(share_of_cores({.own_cpus = cpus(0, 64), .cpu_quota = 0.2}), 1);
  EXPECT_EQ(share_of_cores({.local_ranks = 4, .own_cpus = cpus(0, 64), .cpu_quota = 24}), 6);
  EXPECT_EQ(share_of_cores({.own_cpus = cpus(0, 4), .cpu_quota = 24}), 4);
}

// Sets the launchers' variables to these and no others, while it lives.
class Launcher {
 public:
  explicit Launcher(const std::map<std::string, std::string>& variables) {
    for (const char* name :
         {"LOCAL_RANK", "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
          "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "SLURM_LOCALID",
          "SLURM_STEP_TASKS_PER_NODE", "SLURM_CPUS_PER_TASK", "CUDA_VISIBLE_DEVICES", "HWLOC_XMLFILE"}) {
      const char* value = std::getenv(name);
      before_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      unsetenv(name);
    }
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  }
  ~Launcher() {
    for (const auto& [name, value] : before_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

TEST(RankLimits, ComeFromTheLauncher) {
  const auto place = [](const std::map<std::string, std::string>& variables) {
    const Launcher launcher(variables);
    const RankLimits limits = read_rank_limits();
    return std::pair(limits.local_rank.value_or(-1), limits.local_ranks);
  };
  EXPECT_EQ(place({}), std::pair(-1, 1));
  EXPECT_EQ(place({{"LOCAL_RANK", "-1"}, {"LOCAL_WORLD_SIZE", "0"}}), std::pair(-1, 1));
  EXPECT_EQ(place({{"OMPI_COMM_WORLD_LOCAL_RANK", "1"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}),
            std::pair(1, 2));
  EXPECT_EQ(place({{"SLURM_LOCALID", "5"}, {"SLURM_STEP_TASKS_PER_NODE", "8(x2),7"}}), std::pair(5, 8));
  EXPECT_EQ(place({{"SLURM_LOCALID", "0"}, {"SLURM_STEP_TASKS_PER_NODE", "1(x4)"}}), std::pair(-1, 1));
  EXPECT_EQ(place({{"LOCAL_RANK", "3"},
                   {"LOCAL_WORLD_SIZE", "4"},
                   {"SLURM_LOCALID", "0"},
                   {"SLURM_STEP_TASKS_PER_NODE", "1"}}),
            std::pair(3, 4));
}

TEST(RankLimits, ASlurmTaskKeepsItsCpusBehindAShellScript) {
  const Launcher launcher({{"SLURM_STEP_TASKS_PER_NODE", "8"}, {"SLURM_CPUS_PER_TASK", "12"}});
  RankLimits limits = read_rank_limits();
  limits.own_cpus = cpus(12, 24);
  limits.cpu_quota.reset();
  EXPECT_EQ(share_of_cores(limits), 12);
}

// Two sockets, with the first `per_socket` CPUs on one and as many on the other. Each has a network card and
// a switch of NVIDIA's, and two GPUs. By PCI address, the first two GPUs are on the second socket.
std::string two_sockets(int per_socket) {
  const auto sets = [](std::uint32_t cpu_bits, std::uint32_t node_bits) {
    return fmt::format(
        R"(cpuset="{0:#010x}" complete_cpuset="{0:#010x}" nodeset="{1:#010x}" complete_nodeset="{1:#010x}")",
        cpu_bits, node_bits);
  };
  std::string xml = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n<object type=\"Machine\" "
      "os_index=\"0\" {}>\n",
      sets((1U << 2 * per_socket) - 1, 3));
  for (const int socket : {0, 1}) {
    const std::string own = sets(((1U << per_socket) - 1) << socket * per_socket, 1 << socket);
    xml += fmt::format(
        "<object type=\"Package\" os_index=\"{0}\" {1}>\n<object type=\"NUMANode\" os_index=\"{0}\" {1}/>\n",
        socket, own);
    for (const int cpu : cpus(socket * per_socket, (socket + 1) * per_socket))
      xml += fmt::format("<object type=\"PU\" os_index=\"{}\" {}/>\n", cpu, sets(1U << cpu, 1 << socket));
    int bus = socket == 0 ? 0x80 : 0x10;
    for (const char* kind :
         {"0207 [15b3:1021]", "0680 [10de:22a3]", "0302 [10de:2330]", "0302 [10de:2330]"}) {
      xml += fmt::format(
          "<object type=\"PCIDev\" pci_busid=\"0000:{:02x}:00.0\" pci_type=\"{} [0000:0000] a1\"/>\n", bus++,
          kind);
    }
    xml += "</object>\n";
  }
  return xml + "</object>\n</topology>\n";
}

Cpus near_gpu(RankLimits limits, int threads = 4) {
  if (limits.own_cpus.empty()) limits.own_cpus = cpus(0, 16);
  const std::string xml = two_sockets(8);
  hwloc_topology_t topology = nullptr;
  hwloc_topology_init(&topology);
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (hwloc_topology_set_xmlbuffer(topology, xml.c_str(), static_cast<int>(xml.size() + 1)) != 0 ||
      hwloc_topology_load(topology) != 0) {
    throw std::runtime_error("hwloc cannot read the topology");
  }
  return cpus_near_gpu(topology, limits, threads);
}

TEST(Placement, EachRankGoesToTheSocketOfItsGpu) {
  for (int rank = 0; rank < 4; ++rank)
    EXPECT_EQ(near_gpu({rank, 4}), rank < 2 ? cpus(8, 16) : cpus(0, 8)) << rank;
}

TEST(Placement, FollowsCudaVisibleDevices) {
  EXPECT_EQ(near_gpu({.local_rank = 0, .local_ranks = 2, .visible_gpus = "3,0"}, 8), cpus(0, 8));
  EXPECT_EQ(near_gpu({.local_rank = 1, .local_ranks = 2, .visible_gpus = "3,0"}, 8), cpus(8, 16));
  EXPECT_EQ(near_gpu({.local_rank = 3, .local_ranks = 4, .visible_gpus = "1"}), cpus(8, 16));
  EXPECT_EQ(near_gpu({.visible_gpus = "2"}, 8), cpus(0, 8));
}

TEST(Placement, NothingIsBoundForAGpuThatIsNotKnown) {
  EXPECT_THAT(near_gpu({}), IsEmpty());
  EXPECT_THAT(near_gpu({4, 8}, 1), IsEmpty());
  for (const char* visible : {"", "-1", "7", "GPU-8932f937"})
    EXPECT_THAT(near_gpu({.local_rank = 0, .visible_gpus = visible}), IsEmpty()) << visible;
}

TEST(Placement, StaysWithinTheUsersBinding) {
  EXPECT_EQ(near_gpu({0, 1, cpus(4, 12)}), cpus(8, 12));
  EXPECT_THAT(near_gpu({0, 1, cpus(0, 8)}), IsEmpty());    // All far from the GPU.
  EXPECT_THAT(near_gpu({0, 1, cpus(10, 14)}), IsEmpty());  // All near it already.
}

TEST(Placement, DoesNotCrowdOneSocket) {
  EXPECT_THAT(near_gpu({0, 1}, 16), IsEmpty());
  EXPECT_THAT(near_gpu({0, 2}, 8), IsEmpty());  // Both ranks' GPUs are on one socket.
  EXPECT_THAT(near_gpu({.local_rank = 0, .local_ranks = 2, .visible_gpus = "0"}, 8), IsEmpty());
  EXPECT_EQ(near_gpu({0, 2}, 4), cpus(8, 16));
}

TEST(Placement, BindsTheThreadAndNotTheProcess) {
  const TempFolder folder;
  const Launcher launcher(
      {{"HWLOC_XMLFILE", folder.write("machine.xml", two_sockets(1))}, {"LOCAL_RANK", "0"}});
  const Cpus allowed = read_rank_limits().own_cpus;
  const Placement placement = place_this_rank(1);
  Cpus bound;
  std::thread([&] {
    bind_this_thread(placement);
    bound = read_rank_limits().own_cpus;
  }).join();
  EXPECT_EQ(bound, std::ranges::count(allowed, 1) == 1 ? Cpus{1} : allowed);
  EXPECT_EQ(read_rank_limits().own_cpus, allowed);
}

}  // namespace
}  // namespace stoker
