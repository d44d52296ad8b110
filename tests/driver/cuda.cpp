// Stands in for libcuda, libcufile and NVML, as far as Stoker and FFmpeg use them.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "controls.h"
#include "machine.h"
#include "storage/cufile.h"

namespace {
std::uint64_t first_item = 0;
std::uint64_t item_stride = 1;
}  // namespace
#define STOKER_KERNEL inline
#define STOKER_FIRST_ITEM first_item
#define STOKER_ITEM_STRIDE item_stride
#include "transform/kernels.cu"

namespace pretend {

Machine& machine() {
  static Machine& one = *new Machine;
  return one;
}

namespace {

thread_local std::vector<int*> contexts;
thread_local int capture_mode = 0;
int context_of_device[8] = {0, 1, 2, 3, 4, 5, 6, 7};

struct Event {
  bool timed = false;
  std::shared_ptr<Mark> mark;
};

struct Copy2D {
  struct Side {
    std::size_t x, y;
    int type;
    void* host;
    Address device;
    void* array;
    std::size_t pitch;
  } from, to;
  std::size_t width, height;
};

using Lock = std::lock_guard<std::recursive_mutex>;

// A call that the manual forbids while any thread captures a graph, unless this one is relaxed.
void note_unsafe(const char* call) {
  if (machine().settings["capturing"] != 0 && capture_mode != 2)
    machine().complain(std::string(call) + " spoils another thread's capture");
}

template <typename T>
bool translate(T*& pointer, std::size_t size) {
  pointer = reinterpret_cast<T*>(machine().touch(reinterpret_cast<Address>(pointer), size, "a kernel"));
  return pointer != nullptr;
}

std::size_t element_bytes(const stoker::LevelEncoding& encoding) {
  return encoding.type == stoker::PixelType::kUint8     ? 1
         : encoding.type == stoker::PixelType::kFloat32 ? 4
                                                        : 2;
}

// Returns one past the last input that it reads, or 0.
std::size_t translate(stoker::AxisTaps& taps, std::size_t outputs) {
  if (!translate(taps.first, 4 * outputs) || !translate(taps.weights, 4 * outputs * taps.width)) return 0;
  return *std::max_element(taps.first, taps.first + outputs) + taps.width;
}

bool translate(stoker::ResampleJob& job) {
  for (stoker::SurfacePlane& plane : job.planes.of) {
    const std::size_t rows = translate(plane.vertical, job.transpose != 0 ? job.width : job.height);
    const std::size_t columns = translate(plane.horizontal, job.transpose != 0 ? job.height : job.width);
    if (rows == 0 || columns == 0) return false;
    const std::size_t sample = job.bit_depth > 8 ? 2 : 1;
    if (!translate(plane.data, (rows - 1) * plane.stride_bytes + (columns - 1) * plane.step_bytes + sample))
      return false;
  }
  const std::int64_t last =
      2 * job.channel_step + (std::int64_t{job.height} * job.width - 1) * job.pixel_step;
  return translate(job.to, (last + 1) * element_bytes(job.encoding));
}

bool translate(stoker::WidenJob& job) {
  return translate(job.from, job.count) && translate(job.to, job.count * element_bytes(job.encoding));
}

bool translate(stoker::SpreadJob& job) {
  return translate(job.from, job.count) &&
         translate(job.to, (job.count / job.row_bytes - 1) * job.to_stride_bytes + job.row_bytes);
}

using Launcher = std::function<void()> (*)(const void* job, std::uint64_t threads);

template <typename Job, void (*kKernel)(Job)>
std::function<void()> launcher(const void* argument, std::uint64_t threads) {
  return [job = *static_cast<const Job*>(argument), threads]() mutable {
    if (!translate(job)) return;
    item_stride = threads;
    for (first_item = threads; first_item-- > 0;) kKernel(job);
  };
}

const std::map<std::string, Launcher> kKernels{
    {"stoker_resample", launcher<stoker::ResampleJob, stoker::stoker_resample>},
    {"stoker_widen", launcher<stoker::WidenJob, stoker::stoker_widen>},
    {"stoker_spread", launcher<stoker::SpreadJob, stoker::stoker_spread>}};

}  // namespace

int need_context(const char* call) {
  return contexts.empty() ? machine().complain(std::string(call) + " without a context", kInvalidContext) : 0;
}

}  // namespace pretend

using namespace pretend;

#define ENTER                 \
  Machine& gpu = machine();   \
  const Lock lock(gpu.mutex); \
  if (const int refusal = need_context(__func__)) return refusal

// NOLINTBEGIN(readability-identifier-naming,performance-no-int-to-ptr)
extern "C" {

const char* double_complaints() {
  static std::string last;
  const Lock lock(machine().mutex);
  return (last = std::exchange(machine().complaints, "")).c_str();
}
std::int64_t double_count(const char* name) {
  const Lock lock(machine().mutex);
  return machine().counts[name];
}
void double_set(const char* name, std::int64_t value) {
  const Lock lock(machine().mutex);
  machine().settings[name] = value;
}
void* double_model_stream() {
  const Lock lock(machine().mutex);
  return machine().queues.emplace_back(new Queue{.is_models = true});
}
void double_read_later(void* stream, void* to, const void* from, std::size_t size) {
  const Lock lock(machine().mutex);
  const auto read = [=] {
    if (const std::byte* bytes = machine().touch(reinterpret_cast<Address>(from), size, "the model's read"))
      std::memcpy(to, bytes, size);
  };
  machine().push(stream, {read, nullptr, size});
}
void double_run(void* stream) {
  const Lock lock(machine().mutex);
  machine().run_all(machine().queue(stream));
}
void* double_host_address(const void* device_address) {
  const Lock lock(machine().mutex);
  return machine().touch(reinterpret_cast<Address>(device_address), 1, "a look");
}
void* double_device_address(const void* host_address) {
  const Lock lock(machine().mutex);
  for (const auto& [start, region] : machine().regions) {
    const Address offset = reinterpret_cast<Address>(host_address) - reinterpret_cast<Address>(region.bytes);
    if (region.life == Region::Life::kLive && offset < region.size)
      return reinterpret_cast<void*>(start + offset);
  }
  return nullptr;
}

int cuDriverGetVersion(int* version) {
  const Lock lock(machine().mutex);
  return *version = static_cast<int>(machine().settings["version"]), 0;
}
int cuGetErrorString(int result, const char** words) {
  return *words = result == kOutOfMemory ? "out of memory" : "refused by the test's driver", 0;
}
int cuGetErrorName(int result, const char** words) { return cuGetErrorString(result, words); }
int cuDeviceGetCount(int* count) {
  const Lock lock(machine().mutex);
  return *count = static_cast<int>(machine().settings["gpus"]), 0;
}
int cuInit(unsigned) {
  int count = 0;
  cuDeviceGetCount(&count);
  return count == 0 ? 100 : 0;
}
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "Pretended GPU"), 0; }
int cuDeviceGetPCIBusId(char* name, int size, int device) {
  return std::snprintf(name, size, "0000:%02x:00.0", 0x17 + device), 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  const Lock lock(machine().mutex);
  *value = attribute == 14 ? 512 : attribute == 75 ? 9 : static_cast<int>(machine().settings["has_pools"]);
  return attribute == 14 || attribute == 75 || attribute == 115 ? 0
                                                                : machine().complain("an unknown attribute");
}
int cuDevicePrimaryCtxRetain(int** context, int device) { return *context = &context_of_device[device], 0; }
int cuCtxPushCurrent_v2(int* context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent_v2(int** context) {
  ENTER;
  return *context = contexts.back(), contexts.pop_back(), 0;
}
int cuCtxGetDevice(int* device) {
  return contexts.empty() ? kInvalidContext : (*device = *contexts.back(), 0);
}
int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  ENTER;
  return *least = 0, *greatest = -5, 0;
}
int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), 0; }

int cuStreamCreateWithPriority(void** stream, unsigned flags, int) {
  ENTER;
  if (flags != 1) gpu.complain("a stream that takes turns with the default one");
  return *stream = gpu.queues.emplace_back(new Queue), 0;
}
int cuStreamWaitEvent(void* stream, const Event* event, unsigned) {
  ENTER;
  if (event->mark) gpu.push(stream, {nullptr, event->mark});
  return 0;
}
int cuStreamIsCapturing(void* stream, int* status) {
  ENTER;
  return *status = stream != nullptr && reinterpret_cast<std::intptr_t>(stream) == gpu.settings["capturing"],
         0;
}
int cuStreamSynchronize(void* stream) {
  ENTER;
  return gpu.run_all(gpu.queue(stream)), 0;
}

int cuEventCreate(Event** event, unsigned flags) {
  ENTER;
  return *event = new Event{(flags & 2) == 0}, 0;
}
int cuEventDestroy_v2(const Event* event) {
  const Lock lock(machine().mutex);
  return delete event, 0;
}
int cuEventRecord(Event* event, void* stream) {
  ENTER;
  const auto mark = event->mark = std::make_shared<Mark>(Mark{&gpu.queue(stream)});
  const auto pass = [mark] { *mark = {mark->queue, true, mark->queue->busy_until}; };
  return gpu.push(stream, {pass}, /*allocates=*/true), 0;
}
int cuEventQuery(const Event* event) {
  ENTER;
  note_unsafe(__func__);
  if (!event->mark || event->mark->done) return 0;
  gpu.make_some_progress();
  return kNotReady;
}
int cuEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
  ENTER;
  if (!start->timed || !end->timed) return gpu.complain("an untimed event was timed");
  if (!start->mark->done || !end->mark->done) return kNotReady;
  return *milliseconds = std::chrono::duration<float, std::milli>(end->mark->at - start->mark->at).count(), 0;
}

int cuMemPoolCreate(void** pool, const int* properties) {
  ENTER;
  if (properties[0] != 1 || properties[2] != 1 || properties[3] != *contexts.back())
    return gpu.complain("a pool that is not on the context's device");
  return *pool = contexts.back(), 0;
}
int cuMemPoolSetAttribute(void*, int, void*) { return 0; }
int cuMemAllocFromPoolAsync(Address* address, std::size_t size, const void* pool, void* stream) {
  ENTER;
  if (size == 0 || pool != contexts.back())
    return gpu.complain("an empty allocation, or another device's pool");
  *address = gpu.allocate(size, Region::Life::kComing);
  if (*address == 0) return kOutOfMemory;
  const auto arrive = [at = *address] { machine().regions.at(at).life = Region::Life::kLive; };
  return gpu.push(stream, {arrive}, /*allocates=*/true), 0;
}
// At once if it can be, since that is the worst for whoever still needs the memory.
int cuMemFreeAsync(Address address, void* stream) {
  ENTER;
  if (gpu.regions.at(address).life == Region::Life::kLive) return gpu.free(address), 0;
  return gpu.push(stream, {[address] { machine().free(address); }}, /*allocates=*/true), 0;
}
int cuMemAlloc_v2(Address* address, std::size_t size) {
  ENTER;
  note_unsafe(__func__);
  return (*address = gpu.allocate(size, Region::Life::kLive)) == 0 ? kOutOfMemory : 0;
}
int cuMemFree_v2(Address address) {
  ENTER;
  return gpu.synchronise_device(), gpu.free(address), 0;
}
int cuMemHostAlloc(void** memory, std::size_t size, unsigned) {
  ENTER;
  note_unsafe(__func__);
  *memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  gpu.regions[reinterpret_cast<Address>(*memory)] = {Region::Kind::kPinned, Region::Life::kLive, size,
                                                     static_cast<std::byte*>(*memory)};
  return 0;
}

int cuMemcpyAsync(Address to, Address from, std::size_t size, void* stream) {
  ENTER;
  const Region* target = gpu.region_at(to, size);
  const Region* source = gpu.region_at(from, size);
  if (target == nullptr || source == nullptr)
    return gpu.complain("a copy of pageable memory, or out of bounds");
  const bool crosses = source->kind != target->kind;
  if (crosses)
    gpu.counts[target->kind == Region::Kind::kDevice ? "bytes_to_device" : "bytes_to_host"] +=
        static_cast<std::int64_t>(size);
  const auto copy = [=] {
    std::byte* written = machine().touch(to, size, "a copy");
    const std::byte* read = machine().touch(from, size, "a copy");
    if (written != nullptr && read != nullptr) std::memcpy(written, read, size);
  };
  return gpu.push(stream, {copy, nullptr, crosses ? size : 0}), 0;
}
int cuMemcpy2DAsync_v2(const Copy2D* argument, void* stream) {
  ENTER;
  const auto run = [copy = *argument] {
    for (std::size_t y = 0; y < copy.height; ++y) {
      std::byte* written = machine().touch(copy.to.device + y * copy.to.pitch, copy.width, "FFmpeg's copy");
      const std::byte* read =
          machine().touch(copy.from.device + y * copy.from.pitch, copy.width, "FFmpeg's copy");
      if (written == nullptr || read == nullptr) return;
      std::memcpy(written, read, copy.width);
    }
  };
  return gpu.push(stream, {run}), 0;
}
int cuMemsetD8Async(Address to, unsigned char value, std::size_t size, void* stream) {
  ENTER;
  const auto fill = [=] {
    if (std::byte* written = machine().touch(to, size, "a fill")) std::memset(written, value, size);
  };
  return gpu.push(stream, {fill}), 0;
}

int cuModuleLoadData(const void** module, const char* ptx) {
  ENTER;
  return *module = ptx, 0;
}
int cuModuleGetFunction(const void** function, const char* ptx, const char* name) {
  ENTER;
  if (std::string_view(ptx).find(std::string(".entry ") + name + "(") == std::string_view::npos) return 500;
  return *function = &kKernels.at(name), 0;
}
int cuLaunchKernel(const Launcher* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned, void* stream,
                   void** arguments, void**) {
  ENTER;
  if (blocks == 0 || threads == 0 || threads > 1024 || blocks_y * blocks_z * threads_y * threads_z != 1)
    return gpu.complain("a launch of an impossible shape");
  return gpu.push(stream, {(*function)(arguments[0], std::uint64_t{blocks} * threads)}), 0;
}

// FFmpeg insists that these exist.
#define UNUSED(name)                                               \
  int name() {                                                     \
    const Lock lock(machine().mutex);                              \
    return machine().complain(#name " was called", kNotSupported); \
  }
// clang-format off
UNUSED(cuDeviceComputeCapability) UNUSED(cuCtxCreate_v2) UNUSED(cuCtxSetLimit) UNUSED(cuCtxDestroy_v2)
UNUSED(cuCtxGetCurrent) UNUSED(cuCtxSynchronize) UNUSED(cuMemAllocPitch_v2) UNUSED(cuMemAllocManaged)
UNUSED(cuMemFreeHost) UNUSED(cuMemcpy) UNUSED(cuMemcpy2D_v2) UNUSED(cuMemcpyHtoD_v2) UNUSED(cuMemcpyHtoDAsync_v2)
UNUSED(cuMemcpyDtoH_v2) UNUSED(cuMemcpyDtoHAsync_v2) UNUSED(cuMemcpyDtoD_v2) UNUSED(cuMemcpyDtoDAsync_v2)
UNUSED(cuDevicePrimaryCtxRelease) UNUSED(cuDevicePrimaryCtxSetFlags) UNUSED(cuDevicePrimaryCtxGetState)
UNUSED(cuDevicePrimaryCtxReset) UNUSED(cuStreamCreate) UNUSED(cuStreamQuery) UNUSED(cuStreamDestroy_v2)
UNUSED(cuStreamAddCallback) UNUSED(cuEventSynchronize) UNUSED(cuLinkCreate) UNUSED(cuLinkAddData)
UNUSED(cuLinkComplete) UNUSED(cuLinkDestroy) UNUSED(cuModuleUnload) UNUSED(cuModuleGetGlobal)
UNUSED(cuTexObjectCreate) UNUSED(cuTexObjectDestroy) UNUSED(cuGLGetDevices_v2) UNUSED(cuGraphicsGLRegisterImage)
UNUSED(cuGraphicsUnregisterResource) UNUSED(cuGraphicsMapResources) UNUSED(cuGraphicsUnmapResources)
UNUSED(cuGraphicsSubResourceGetMappedArray) UNUSED(cuGraphicsResourceGetMappedPointer_v2) UNUSED(cuArrayCreate_v2)
UNUSED(cuArray3DCreate_v2) UNUSED(cuArrayDestroy) UNUSED(cuvidGetDecodeStatus) UNUSED(cuvidReconfigureDecoder)
UNUSED(cuvidCtxLockCreate) UNUSED(cuvidCtxLockDestroy) UNUSED(cuvidCtxLock) UNUSED(cuvidCtxUnlock)
UNUSED(cuvidCreateVideoSource) UNUSED(cuvidCreateVideoSourceW) UNUSED(cuvidDestroyVideoSource)
UNUSED(cuvidSetVideoSourceState) UNUSED(cuvidGetVideoSourceState) UNUSED(cuvidGetSourceVideoFormat)
UNUSED(cuvidGetSourceAudioFormat) UNUSED(cuvidCreateVideoParser) UNUSED(cuvidParseVideoData)
UNUSED(cuvidDestroyVideoParser)
    // clang-format on

    stoker::cufile::Status cuFileDriverOpen() {
  return {};
}
stoker::cufile::Status cuFileDriverGetProperties(stoker::cufile::Properties*) { return {}; }
stoker::cufile::Status cuFileHandleRegister(void** handle, const stoker::cufile::File* file) {
  if (file->type != 1 || (::fcntl(file->handle.descriptor, F_GETFL) & O_DIRECT) == 0) return {5019};
  const std::string path = "/proc/self/fd/" + std::to_string(file->handle.descriptor);
  return *handle = new int(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), stoker::cufile::Status{};
}
void cuFileHandleDeregister(const int* handle) { ::close(*handle), delete handle; }
ssize_t cuFileRead(const int* handle, Address to, std::size_t size, off_t offset, off_t to_offset) {
  const Lock lock(machine().mutex);
  if (need_context(__func__) != 0 || machine().settings["cufile_fails"] != 0) return -1;
  size = std::min<std::size_t>(size, 1 << 20);  // It may be short.
  std::byte* written = machine().touch(to + to_offset, size, "cuFile's read");
  return written == nullptr ? -1 : ::pread(*handle, written, size, offset);
}

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* address, int** gpu) {
  return *gpu = &context_of_device[std::strtol(address + 5, nullptr, 16) - 0x17], 0;
}
int nvmlDeviceGetUtilizationRates(const int* gpu, unsigned* percentages) {
  return percentages[0] = 87 - *gpu, 0;
}
}
// NOLINTEND(readability-identifier-naming,performance-no-int-to-ptr)
