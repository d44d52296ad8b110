// Compiles only if Stoker's own declarations of CUDA and cuFile agree with NVIDIA's headers.
#include "device/driver.h"
#include "storage/cufile.h"

// Those headers turn names into newer ones, so Stoker's types are taken first.
#define OWN_CUDA(name, ...) using Own_##name = decltype(stoker::cuda::Driver::name);
#define OWN_CUFILE(name, ...) using Own_##name = decltype(stoker::cufile::Library::name);
STOKER_CUDA_FUNCTIONS(OWN_CUDA)
STOKER_CUFILE_FUNCTIONS(OWN_CUFILE)

#include <cuda.h>
#include <cufile.h>

#include <cstddef>
#include <type_traits>

template <typename T>
concept Complete = !std::is_void_v<T> && requires {
  sizeof(T);
};

// Whether both are passed in the same way, and so is any memory behind a pointer.
template <typename A, typename B>
constexpr bool alike() {
  if constexpr (!Complete<A> || !Complete<B>) {
    return Complete<A> == Complete<B>;
  } else if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    return alike<std::remove_pointer_t<A>, std::remove_pointer_t<B>>();
  } else {
    return sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B> &&
           std::is_floating_point_v<A> == std::is_floating_point_v<B>;
  }
}

template <typename ResultA, typename... A, typename ResultB, typename... B>
constexpr bool alike_functions(ResultA (*)(A...), ResultB (*)(B...)) {
  return alike<ResultA, ResultB>() && (alike<A, B>() && ...);
}

static_assert(!alike<int, std::size_t>() && !alike<int*, std::size_t*>() && !alike<float*, int*>());

#define CHECK(name, ...) static_assert(alike_functions(Own_##name{}, decltype(&::name){}), #name);
STOKER_CUDA_FUNCTIONS(CHECK)
STOKER_CUFILE_FUNCTIONS(CHECK)

using namespace stoker::cuda;
static_assert(kSuccess == CUDA_SUCCESS && kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE && kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kHasMemoryPools == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
static_assert(kComputeCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING && kUntimedEvent == CU_EVENT_DISABLE_TIMING);
static_assert(kPinnedForAllContexts == CU_MEMHOSTALLOC_PORTABLE);
static_assert(kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED &&
              kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(kReleaseThreshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(PoolProperties{}.allocation_type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(PoolProperties{}.location_type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(offsetof(PoolProperties, location_type) == offsetof(CUmemPoolProps, location.type));
static_assert(offsetof(PoolProperties, device) == offsetof(CUmemPoolProps, location.id));

using namespace stoker::cufile;
static_assert(File{}.type == CU_FILE_HANDLE_TYPE_OPAQUE_FD &&
              offsetof(File, handle) == offsetof(CUfileDescr_t, handle));
static_assert(offsetof(Properties, kernel_module.served) == offsetof(CUfileDrvProps_t, nvfs.dstatusflags));
static_assert(+kLustre == CU_FILE_LUSTRE_SUPPORTED && +kWeka == CU_FILE_WEKAFS_SUPPORTED);
static_assert(+kNfs == CU_FILE_NFS_SUPPORTED && +kGpfs == CU_FILE_GPFS_SUPPORTED &&
              +kNvme == CU_FILE_NVME_SUPPORTED);
static_assert(+kNvmeOf == CU_FILE_NVMEOF_SUPPORTED && +kScsi == CU_FILE_SCSI_SUPPORTED);
static_assert(+kBeeGfs == CU_FILE_BEEGFS_SUPPORTED);

int main() {
  const auto number = [](CUstream stream) { return reinterpret_cast<std::uintptr_t>(stream); };
  return number(CU_STREAM_LEGACY) == kLegacyStream && number(CU_STREAM_PER_THREAD) == kPerThreadStream ? 0
                                                                                                       : 1;
}
