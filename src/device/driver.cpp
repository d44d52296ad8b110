#include "device/driver.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <string>

#include "stoker/errors.h"

namespace stoker::cuda {
namespace {

std::string words_for(const Driver& api, Result result) {
  const char* words = nullptr;
  const bool known = api.cuGetErrorString(result, &words) == kSuccess && words != nullptr;
  return fmt::format("{} (CUDA error {})", known ? words : "unknown error", result);
}

[[noreturn]] void fail_as_too_old(const std::string& evidence) {
  throw DeviceError(fmt::format(
      "NVIDIA's driver is too old: {}, and Stoker needs CUDA 11.2, which came with driver 460", evidence));
}

Driver load() {
  // Never unloaded, since it starts threads.
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw DeviceError(
        fmt::format("CUDA was asked for, but NVIDIA's driver cannot be loaded ({}). Install it, give the "
                    "container a GPU, "
                    "or use device='cpu' and decoder='cpu'",
                    ::dlerror()));
  }
  Driver api;
  const char* missing = nullptr;
#define STOKER_FIND(name, ...)                                              \
  api.name = reinterpret_cast<decltype(api.name)>(::dlsym(library, #name)); \
  if (api.name == nullptr) missing = #name;
  STOKER_CUDA_FUNCTIONS(STOKER_FIND)
#undef STOKER_FIND
  int version = 0;
  if (api.cuDriverGetVersion != nullptr && api.cuDriverGetVersion(&version) == kSuccess &&
      version < kOldestVersion) {
    fail_as_too_old(fmt::format("it supports CUDA {}.{}", version / 1000, version % 1000 / 10));
  }
  if (missing != nullptr) fail_as_too_old(fmt::format("it lacks {}", missing));

  const Result result = api.cuInit(0);
  if (result == kNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    throw DeviceError(fmt::format("CUDA was asked for, but NVIDIA's driver sees no GPU{}",
                                  visible ? fmt::format(" with CUDA_VISIBLE_DEVICES='{}'", visible) : ""));
  }
  if (result != kSuccess) {
    throw DeviceError(
        fmt::format("NVIDIA's driver cannot start: {}. See whether nvidia-smi works, and that this process "
                    "was not forked "
                    "from one that uses CUDA",
                    words_for(api, result)));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = load();
  return api;
}

void check(Result result, const char* doing) {
  if (result != kSuccess)
    throw DeviceError(fmt::format("the GPU failed while {}: {}", doing, words_for(driver(), result)));
}

}  // namespace stoker::cuda
