#include "device/gpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "base/meter.h"
#include "device/memory.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

using cuda::check;
using cuda::driver;

constexpr int kOldestArchitecture = 6;  // Pascal, for which the kernels are compiled.
constexpr unsigned kThreadsPerBlock = 256;
constexpr std::uint64_t kMaxBlocks = 1 << 14;

[[noreturn]] void fail_as_forked() {
  throw DeviceError(
      "this process was forked from one that uses CUDA, and so cannot use it; start it with the method "
      "'spawn'");
}

// The driver, for anyone who has no Gpu yet.
const cuda::Driver& own_driver() {
  const cuda::Driver& api = driver();
  static const ForkWitness first_user;
  if (first_user.forked()) fail_as_forked();
  return api;
}

}  // namespace

Gpu& Gpu::get(int number) {
  int count = 0;
  check(own_driver().cuDeviceGetCount(&count), "counting its kind");
  if (number < 0 || number >= count)
    throw DeviceError(fmt::format("there is no GPU cuda:{}; the driver sees {}", number, count));
  // Never destroyed, since abandoned threads may outlive the program's end.
  static auto& mutex = *new std::mutex;
  static auto& gpus = *new std::map<int, Gpu*>;
  const std::lock_guard lock(mutex);
  Gpu*& gpu = gpus[number];
  if (gpu == nullptr) gpu = new Gpu(number);
  return *gpu;
}

int Gpu::current_number() {
  int device = 0;
  return own_driver().cuCtxGetDevice(&device) == cuda::kSuccess ? device : 0;
}

Gpu::Gpu(int number) : number_(number) {
  const cuda::Driver& api = driver();
  int device = 0;
  check(api.cuDeviceGet(&device, number), "being opened");
  std::array<char, 256> text{};
  check(api.cuDeviceGetName(text.data(), text.size() - 1, device), "giving its name");
  name_ = text.data();
  if (api.cuDeviceGetPCIBusId(text.data(), text.size() - 1, device) == cuda::kSuccess)
    pci_address_ = text.data();

  const auto attribute = [&](int which) {
    int value = 0;
    check(api.cuDeviceGetAttribute(&value, which, device), "describing itself");
    return value;
  };
  if (attribute(cuda::kComputeCapabilityMajor) < kOldestArchitecture)
    throw DeviceError(
        fmt::format("cuda:{} ({}) is too old: Stoker needs compute capability 6.0", number, name_));
  if (attribute(cuda::kHasMemoryPools) == 0) {
    throw DeviceError(fmt::format(
        "cuda:{} ({}) has no memory pools, as on a virtual GPU without unified memory; use device='cpu'",
        number, name_));
  }
  check(api.cuDevicePrimaryCtxRetain(&context_, device), "starting its context");
  memory_ = new GpuMemory(*this, device, take_stream());
}

cuda::Stream Gpu::take_stream() {
  const Scope scope(*this);
  const std::lock_guard lock(mutex_);
  cuda::Stream stream = nullptr;
  if (!idle_streams_.empty()) {
    stream = idle_streams_.back();
    idle_streams_.pop_back();
    return stream;
  }
  // Our kernels are short, and at the model's priority they would wait behind its long ones.
  int least = 0;
  int greatest = 0;
  check(driver().cuCtxGetStreamPriorityRange(&least, &greatest), "making a stream");
  check(driver().cuStreamCreateWithPriority(&stream, cuda::kNonBlockingStream, greatest), "making a stream");
  return stream;
}

cuda::Function Gpu::kernel(const char* ptx, const char* name) {
  const Scope scope(*this);
  const std::lock_guard lock(mutex_);
  cuda::Function& function = kernels_[{ptx, name}];
  if (function != nullptr) return function;
  cuda::Module& module = modules_[ptx];
  if (module == nullptr) check(driver().cuModuleLoadData(&module, ptx), "compiling Stoker's kernels");
  check(driver().cuModuleGetFunction(&function, module, name), "finding a kernel");
  return function;
}

Gpu::Scope::Scope(const Gpu& gpu) {
  if (gpu.inherited()) fail_as_forked();
  check(driver().cuCtxPushCurrent_v2(gpu.context()), "entering its context");
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Gpu::Scope::~Scope() {
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
  cuda::Context left = nullptr;
  driver().cuCtxPopCurrent_v2(&left);
}

Event::Event(const Gpu& gpu, cuda::Stream stream, bool timed) : gpu_(&gpu) {
  const Gpu::Scope scope(gpu);
  cuda::Event event = nullptr;
  check(driver().cuEventCreate(&event, timed ? 0 : cuda::kUntimedEvent), "making an event");
  handle_.reset(event, [&gpu](cuda::Event gone) {
    if (!gpu.inherited()) driver().cuEventDestroy_v2(gone);
  });
  check(driver().cuEventRecord(event, stream), "recording an event");
}

bool Event::done() const {
  if (!handle_) return true;
  const Gpu::Scope scope(*gpu_);
  const cuda::Result result = driver().cuEventQuery(handle_.get());
  if (result == cuda::kNotReady) return false;
  check(result, "doing earlier work, Stoker's or the model's");
  return true;
}

void Event::wait() const {
  poll_until([this] { return done(); });
}

void Event::precede(cuda::Stream stream) const {
  if (!handle_) return;
  const Gpu::Scope scope(*gpu_);
  check(driver().cuStreamWaitEvent(stream, handle_.get(), 0), "ordering two streams");
}

double Event::seconds_since(const Event& start) const {
  const Gpu::Scope scope(*gpu_);
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, start.handle_.get(), handle_.get()), "timing a copy");
  return milliseconds / 1000.0;
}

void poll_until(const std::function<bool()>& holds) {
  const double start = steady_seconds();
  while (!holds()) {
    poll_interrupt();
    // So that the end is noticed within a small share of the time that it took.
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp((steady_seconds() - start) / 16, 10e-6, 2e-3)));
  }
}

Stream::Stream(Gpu& gpu) : gpu_(gpu), handle_(gpu.take_stream()) {}

Stream::~Stream() {
  if (gpu_.inherited()) return;
  const std::lock_guard lock(gpu_.mutex_);
  gpu_.idle_streams_.push_back(handle_);
}

void Stream::use(const void* memory) { gpu_.memory().record_stream(memory, handle_, /*is_stokers=*/true); }

void Stream::copy(void* to, const void* from, std::size_t size) {
  if (size == 0) return;
  const Gpu::Scope scope(gpu_);
  use(to);
  use(from);
  check(driver().cuMemcpyAsync(cuda::address_of(to), cuda::address_of(from), size, handle_), "copying");
}

void Stream::fill_with_zeros(void* to, std::size_t size) {
  if (size == 0) return;
  const Gpu::Scope scope(gpu_);
  use(to);
  check(driver().cuMemsetD8Async(cuda::address_of(to), 0, size, handle_), "clearing memory");
}

void Stream::upload(void* to, const void* from, std::size_t size) {
  if (size == 0) return;
  count_bytes(Count::kTransferBytes, size);
  if (gpu_.memory().owns(from)) return copy(to, from, size);
  // The driver would stage it too, but would first wait for the stream.
  const std::shared_ptr<std::byte> pinned = gpu_.memory().pinned(size);
  std::memcpy(pinned.get(), from, size);
  copy(to, pinned.get(), size);
}

Array Stream::upload(const Array& array) {
  Array uploaded = gpu_.memory().allocate(array.dtype, array.shape);
  upload(uploaded.data.get(), array.data.get(), array.size_bytes());
  return uploaded;
}

void Stream::download(void* to, const void* from, std::size_t size) {
  if (size == 0) return;
  const std::shared_ptr<std::byte> pinned = gpu_.memory().owns(to) ? nullptr : gpu_.memory().pinned(size);
  copy(pinned ? pinned.get() : to, from, size);
  wait();
  if (pinned) std::memcpy(to, pinned.get(), size);
}

Array Stream::download(const Array& array) {
  Array downloaded = Array::allocate(array.dtype, array.shape);
  download(downloaded.data.get(), array.data.get(), array.size_bytes());
  return downloaded;
}

void Stream::launch(cuda::Function kernel, std::uint64_t items, const void* job) {
  if (items == 0) return;
  const Gpu::Scope scope(gpu_);
  const auto blocks = static_cast<unsigned>(std::min((items - 1) / kThreadsPerBlock + 1, kMaxBlocks));
  std::array arguments{const_cast<void*>(job)};
  check(driver().cuLaunchKernel(kernel, blocks, 1, 1, kThreadsPerBlock, 1, 1, 0, handle_, arguments.data(),
                                nullptr),
        "launching a kernel");
}

}  // namespace stoker
