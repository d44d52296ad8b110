#include "device/nvml.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/meter.h"
#include "base/threads.h"

namespace stoker {
namespace {

// NVML itself averages over a sixth of a second to a second.
constexpr std::chrono::milliseconds kInterval{200};
constexpr double kWatchSeconds = 30;

}  // namespace

// Never unloaded, since it may have started threads.
Nvml::Nvml() : library_(::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {}

void* Nvml::find(const char* name) const { return loaded() ? ::dlsym(library_, name) : nullptr; }

std::string Nvml::message(int code) const {
  const auto function = reinterpret_cast<const char* (*)(int)>(find("nvmlErrorString"));
  return function == nullptr ? fmt::format("NVML's error {}", code) : function(code);
}

struct UtilizationWatch::State {
  std::string pci_address;
  std::mutex mutex;
  std::condition_variable changed;
  bool started = false;
  bool ended = false;
  double wanted_until = 0;
  double sum = 0;
  int readings = 0;

  void watch() {
    const Nvml nvml;
    if (nvml.call("nvmlInit_v2") != Nvml::kSuccess) return;
    // By address, since NVML numbers all of the machine's GPUs and CUDA only the visible ones.
    void* gpu = nullptr;
    if (nvml.call("nvmlDeviceGetHandleByPciBusId_v2", pci_address.c_str(), &gpu) == Nvml::kSuccess) {
      while (wait_for_turn()) read(nvml, gpu);
    }
    nvml.call("nvmlShutdown");
  }

  bool wait_for_turn() {
    std::unique_lock lock(mutex);
    changed.wait_for(lock, kInterval, [&] { return ended; });
    changed.wait(lock, [&] { return ended || steady_seconds() < wanted_until; });
    return !ended;
  }

  void read(const Nvml& nvml, void* gpu) {
    struct Percentages {
      unsigned kernels = 0;
      unsigned memory = 0;
    } busy;
    // A GPU that is split by MIG refuses.
    if (nvml.call("nvmlDeviceGetUtilizationRates", gpu, &busy) != Nvml::kSuccess) return;
    const std::lock_guard lock(mutex);
    sum += busy.kernels / 100.0;
    ++readings;
  }
};

UtilizationWatch::UtilizationWatch(std::string pci_address) : state_(std::make_shared<State>()) {
  state_->pci_address = std::move(pci_address);
}

UtilizationWatch::~UtilizationWatch() {
  const std::lock_guard lock(state_->mutex);
  state_->ended = true;
  state_->changed.notify_all();
}

std::optional<double> UtilizationWatch::look() {
  const std::lock_guard lock(state_->mutex);
  const double now = steady_seconds();
  if (std::exchange(state_->wanted_until, now + kWatchSeconds) <= now) state_->changed.notify_all();
  if (!std::exchange(state_->started, true))
    start_thread("stoker-nvml", [state = state_] { state->watch(); }).detach();
  const int readings = std::exchange(state_->readings, 0);
  const double sum = std::exchange(state_->sum, 0);
  return readings > 0 ? std::optional(sum / readings) : std::nullopt;
}

}  // namespace stoker
