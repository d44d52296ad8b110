// NVIDIA's GPUs as NVML sees them.
#include "device/nvml.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>

#include "doctor/system_tree.h"
#include "stoker/doctor.h"

namespace stoker {
namespace doctor {
namespace {

// The part of NVML's ABI that is used here.
constexpr int kSuccess = Nvml::kSuccess;
constexpr int kInvalidArgument = 2;
constexpr int kNotSupported = 3;
constexpr int kNoPermission = 4;
constexpr unsigned kMostLinks = 64;
constexpr int kLowestPerformanceState = 15;
struct PciInfo {
  std::array<char, 16> legacy_name;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> name;
};

// Whether each link is active; or null if NVML will not say.
Json nvlinks(const Nvml& nvml, void* gpu) {
  Json links = Json::array();
  for (unsigned link = 0; link < kMostLinks; ++link) {
    int active = 0;
    const int code = nvml.call("nvmlDeviceGetNvLinkState", gpu, link, &active);
    if (code == kSuccess) {
      links.push_back(active != 0);
    } else if (code != kInvalidArgument && code != kNotSupported) {
      return nullptr;
    }
  }
  return links;
}

Json describe(const Nvml& nvml, void* gpu) {
  std::array<char, 97> name{};
  nvml.call("nvmlDeviceGetName", gpu, name.data(), static_cast<unsigned>(name.size() - 1));
  PciInfo pci{};
  const bool has_address = nvml.call("nvmlDeviceGetPciInfo_v3", gpu, &pci) == kSuccess;
  int state = 0;
  const bool has_state = nvml.call("nvmlDeviceGetPerformanceState", gpu, &state) == kSuccess;
  unsigned share = 0;
  unsigned period = 0;
  // A refusal proves nothing: a GPU that is split by MIG refuses too.
  const bool has_decoder = nvml.call("nvmlDeviceGetDecoderUtilization", gpu, &share, &period) == kSuccess;
  return {
      {"name", text_or_null(name.data())},
      {"address",
       has_address ? Json(fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)) : Json()},
      {"performance_state", has_state && state <= kLowestPerformanceState ? Json(state) : Json()},
      {"nvlinks", nvlinks(nvml, gpu)},
      {"has_decoder", has_decoder ? Json(true) : Json()}};
}

}  // namespace
}  // namespace doctor

std::string probe_gpus(const std::string& root) {
  using namespace doctor;
  const auto unseen = [](const std::string& why) { return dump({{"gpus", nullptr}, {"failure", why}}); };
  // Starting NVML would load the kernel's module. /dev/dxg is WSL's.
  if (!present(root + "/proc/driver/nvidia") && !present(root + "/dev/nvidiactl") &&
      !present(root + "/dev/dxg"))
    return unseen("NVIDIA's driver is not loaded");
  const Nvml nvml;
  if (!nvml.loaded()) return unseen("libnvidia-ml.so.1 cannot be loaded");
  if (const int code = nvml.call("nvmlInit_v2"); code != kSuccess) return unseen(nvml.message(code));

  unsigned count = 0;
  const int counted = nvml.call("nvmlDeviceGetCount_v2", &count);
  Json gpus = Json::array();
  Json broken = Json::array();
  for (unsigned index = 0; index < count; ++index) {
    void* gpu = nullptr;
    const int code = nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &gpu);
    if (code == kSuccess) {
      gpus.push_back(describe(nvml, gpu));
      gpus.back()["index"] = index;
    } else if (code != kNoPermission) {  // That one is another job's.
      broken.push_back({{"index", index}, {"failure", nvml.message(code)}});
    }
  }
  nvml.call("nvmlShutdown");
  if (counted != kSuccess) return unseen(nvml.message(counted));
  const bool has_decoder_library = ::dlopen("libnvcuvid.so.1", RTLD_LAZY | RTLD_LOCAL) != nullptr;
  return dump({{"gpus", gpus}, {"broken", broken}, {"has_decoder_library", has_decoder_library}});
}

}  // namespace stoker
