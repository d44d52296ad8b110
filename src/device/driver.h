// The part of CUDA's driver API that Stoker uses. It is declared here so that building needs no toolkit, and
// a test holds it against NVIDIA's own header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace stoker::cuda {

using Result = int;
using Address = unsigned long long;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Pool = struct OpaquePool*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;

constexpr Result kSuccess = 0;
constexpr Result kOutOfMemory = 2;
constexpr Result kNoDevice = 100;
constexpr Result kNotReady = 600;

/// The first with memory pools, which free memory without stopping the device.
constexpr int kOldestVersion = 11020;
constexpr int kHasMemoryPools = 115;
constexpr int kComputeCapabilityMajor = 75;
constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kUntimedEvent = 2;
constexpr unsigned kPinnedForAllContexts = 1;
constexpr int kRelaxedCapture = 2;
constexpr int kNotCapturing = 0;
constexpr int kReleaseThreshold = 4;
constexpr std::uintptr_t kLegacyStream = 1;
constexpr std::uintptr_t kPerThreadStream = 2;

struct PoolProperties {
  int allocation_type = 1;  // Not pageable.
  int handle_types = 0;
  int location_type = 1;  // A device.
  int device = 0;
  void* security_attributes = nullptr;
  std::array<unsigned char, 64> reserved{};
};

// Each function's exported name, and then its parameters.
#define STOKER_CUDA_FUNCTIONS(X)                                                                            \
  X(cuDriverGetVersion, int*)                                                                               \
  X(cuGetErrorString, Result, const char**)                                                                 \
  X(cuInit, unsigned)                                                                                       \
  X(cuDeviceGetCount, int*)                                                                                 \
  X(cuDeviceGet, int*, int)                                                                                 \
  X(cuDeviceGetName, char*, int, int)                                                                       \
  X(cuDeviceGetPCIBusId, char*, int, int)                                                                   \
  X(cuDeviceGetAttribute, int*, int, int)                                                                   \
  X(cuDevicePrimaryCtxRetain, Context*, int)                                                                \
  X(cuCtxPushCurrent_v2, Context)                                                                           \
  X(cuCtxPopCurrent_v2, Context*)                                                                           \
  X(cuCtxGetDevice, int*)                                                                                   \
  X(cuCtxGetStreamPriorityRange, int*, int*)                                                                \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                                \
  X(cuStreamCreateWithPriority, Stream*, unsigned, int)                                                     \
  X(cuStreamWaitEvent, Stream, Event, unsigned)                                                             \
  X(cuStreamIsCapturing, Stream, int*)                                                                      \
  X(cuEventCreate, Event*, unsigned)                                                                        \
  X(cuEventRecord, Event, Stream)                                                                           \
  X(cuEventQuery, Event)                                                                                    \
  X(cuEventElapsedTime, float*, Event, Event)                                                               \
  X(cuEventDestroy_v2, Event)                                                                               \
  X(cuMemPoolCreate, Pool*, const PoolProperties*)                                                          \
  X(cuMemPoolSetAttribute, Pool, int, void*)                                                                \
  X(cuMemAllocFromPoolAsync, Address*, std::size_t, Pool, Stream)                                           \
  X(cuMemFreeAsync, Address, Stream)                                                                        \
  X(cuMemHostAlloc, void**, std::size_t, unsigned)                                                          \
  X(cuMemcpyAsync, Address, Address, std::size_t, Stream)                                                   \
  X(cuMemsetD8Async, Address, unsigned char, std::size_t, Stream)                                           \
  X(cuModuleLoadData, Module*, const void*)                                                                 \
  X(cuModuleGetFunction, Function*, Module, const char*)                                                    \
  X(cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, \
    void**, void**)

struct Driver {
#define STOKER_MEMBER(name, ...) Result (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  STOKER_CUDA_FUNCTIONS(STOKER_MEMBER)
#undef STOKER_MEMBER
};

/// Loaded and initialised. Throws DeviceError if it is missing or too old, or sees no GPU.
const Driver& driver();

/// Throws DeviceError unless `result` is a success. `doing` follows "failed while".
void check(Result result, const char* doing);

inline Address address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace stoker::cuda
