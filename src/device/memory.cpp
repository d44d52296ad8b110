#include "device/memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "base/threads.h"
#include "stoker/errors.h"
#include "stoker/gpu.h"

namespace stoker {
namespace {

using cuda::check;
using cuda::driver;

constexpr std::size_t kPinnedAlignment = 4096;
constexpr std::size_t kMinSlabBytes = std::size_t{32} << 20;
constexpr std::size_t kMaxSlabRoom = std::size_t{256} << 20;
// The pool keeps as much again as is in use, within these limits, so that batches need no new mappings.
constexpr std::uint64_t kMinSpareBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kMaxSpareBytes = std::uint64_t{2} << 30;
constexpr std::chrono::milliseconds kCollectionInterval{100};

double megabytes(std::uint64_t bytes) { return static_cast<double>(bytes) / 1e6; }

// Keeps the collector out of the driver once that is being torn down. Its handler was registered earlier, and
// so runs later.
struct ExitGate {
  std::mutex mutex;
  bool closed = false;
  ForkWitness witness;

  static ExitGate& get() {
    static ExitGate& gate = *[] {
      std::atexit([] {
        if (get().witness.forked()) return;
        const std::lock_guard lock(get().mutex);
        get().closed = true;
      });
      return new ExitGate;
    }();
    return gate;
  }
};

}  // namespace

GpuMemory::GpuMemory(const Gpu& gpu, int device, cuda::Stream stream) : gpu_(gpu), stream_(stream) {
  const Gpu::Scope scope(gpu_);
  const cuda::PoolProperties properties{.device = device};
  check(driver().cuMemPoolCreate(&pool_, &properties), "making a memory pool");
  ExitGate::get();
}

Array GpuMemory::allocate(DType dtype, Shape shape) {
  Array array{dtype, std::move(shape), nullptr, gpu_.number()};
  const std::size_t size = std::max<std::size_t>(array.size_bytes(), 1);
  const Gpu::Scope scope(gpu_);
  collect();
  cuda::Address address = 0;
  const cuda::Result result = driver().cuMemAllocFromPoolAsync(&address, size, pool_, stream_);
  if (result == cuda::kOutOfMemory) {
    throw DeviceError(fmt::format(
        "cuda:{} is out of memory: Stoker holds {:.1f} MB there and needs {:.1f} MB more. What PyTorch keeps "
        "cached is not free to it; leave room with torch.cuda.set_per_process_memory_fraction",
        gpu_.number(), megabytes(usage().device_bytes), megabytes(size)));
  }
  check(result, "allocating memory");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): host and device share one address space.
  array.data = lend({reinterpret_cast<std::byte*>(address), size, false, Event(gpu_, stream_)});
  return array;
}

std::shared_ptr<std::byte> GpuMemory::pinned(std::size_t size) {
  size = (std::max<std::size_t>(size, 1) + kPinnedAlignment - 1) / kPinnedAlignment * kPinnedAlignment;
  const Gpu::Scope scope(gpu_);
  std::unique_lock lock(mutex_);
  collect_locked();
  std::byte* start = carve(size);
  if (start == nullptr) {
    // Room for sizes that creep up, which would otherwise leave a slab behind at each step.
    const std::size_t slab_size = std::max(kMinSlabBytes, size + std::min(size / 4, kMaxSlabRoom));
    lock.unlock();
    void* slab = nullptr;
    const cuda::Result result = driver().cuMemHostAlloc(&slab, slab_size, cuda::kPinnedForAllContexts);
    if (result == cuda::kOutOfMemory) {
      throw DeviceError(fmt::format(
          "{:.1f} MB of host memory cannot be pinned beside {:.1f} MB; lower memory=", megabytes(slab_size),
          megabytes(usage().pinned_bytes)));
    }
    check(result, "pinning host memory");
    lock.lock();
    start = static_cast<std::byte*>(slab);
    slab_starts_.push_back(start);
    usage_.pinned_bytes += slab_size;
    if (slab_size > size) give_back_pinned(start + size, slab_size - size);
  }
  lock.unlock();
  return lend({start, size, true});
}

// The tightest fit, which keeps the large gaps for batches.
std::byte* GpuMemory::carve(std::size_t size) {
  auto best = free_pinned_.end();
  for (auto gap = free_pinned_.begin(); gap != free_pinned_.end(); ++gap) {
    if (gap->second >= size && (best == free_pinned_.end() || gap->second < best->second)) best = gap;
  }
  if (best == free_pinned_.end()) return nullptr;
  const auto [start, room] = *best;
  free_pinned_.erase(best);
  if (room > size) free_pinned_[start + size] = room - size;
  return start;
}

void GpuMemory::give_back_pinned(std::byte* start, std::size_t size) {
  // Slabs may touch, but a copy must lie within one.
  const auto join_next = [&](auto gap) {
    const auto next = std::next(gap);
    if (next == free_pinned_.end() || gap->first + gap->second != next->first) return;
    if (std::ranges::find(slab_starts_, next->first) != slab_starts_.end()) return;
    gap->second += next->second;
    free_pinned_.erase(next);
  };
  const auto gap = free_pinned_.emplace(start, size).first;
  join_next(gap);
  if (gap != free_pinned_.begin()) join_next(std::prev(gap));
}

std::shared_ptr<std::byte> GpuMemory::lend(Block block) {
  std::byte* start = block.start;
  {
    const std::lock_guard lock(mutex_);
    if (!block.is_pinned) set_device_bytes(usage_.device_bytes + block.size);
    lent_.emplace(start, std::move(block));
  }
  return {start, [this](std::byte* gone) { retire(gone); }};
}

void GpuMemory::set_device_bytes(std::uint64_t bytes) {
  usage_.device_bytes = bytes;
  usage_.peak_device_bytes = std::max(usage_.peak_device_bytes, bytes);
  std::uint64_t kept = bytes + std::clamp(bytes, kMinSpareBytes, kMaxSpareBytes);
  driver().cuMemPoolSetAttribute(pool_, cuda::kReleaseThreshold, &kept);
}

GpuMemory::Block* GpuMemory::find(const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto after = lent_.upper_bound(byte);
  if (after == lent_.begin()) return nullptr;
  Block& block = std::prev(after)->second;
  return cuda::address_of(byte) - cuda::address_of(block.start) < block.size ? &block : nullptr;
}

bool GpuMemory::owns(const void* address) {
  const std::lock_guard lock(mutex_);
  return find(address) != nullptr;
}

bool GpuMemory::record_stream(const void* address, cuda::Stream stream, bool is_stokers) {
  // Its handle would name another stream on the thread that lets go of the block.
  if (cuda::address_of(stream) == cuda::kPerThreadStream)
    throw std::invalid_argument("the per-thread default stream cannot be recorded; use a stream of your own");
  const Gpu::Scope scope(gpu_);
  const std::lock_guard lock(mutex_);
  Block* block = find(address);
  if (block == nullptr) return false;
  if (!is_stokers && !block->is_pinned) block->handed_over = true;
  if (std::ranges::find(block->users, stream) == block->users.end()) {
    // Most are long ready, and a stream that is being captured could not wait for an outside event.
    if (!block->ready.done()) block->ready.precede(stream);
    block->users.push_back(stream);
  }
  return true;
}

void GpuMemory::publish(const void* address, Event written) {
  const std::lock_guard lock(mutex_);
  if (Block* block = find(address)) block->ready = std::move(written);
}

void GpuMemory::retire(std::byte* start) noexcept {
  if (gpu_.inherited()) return;
  try {
    const std::lock_guard lock(mutex_);
    Block& block = retired_.emplace_back(std::move(lent_.extract(start).mapped()));
    if (block.handed_over) usage_.model_backlog_bytes += block.size;
    const Gpu::Scope scope(gpu_);
    mark_last_uses(block);
    if (collector_runs_) return;
    start_thread("stoker-gpu", [this] { collect_now_and_then(); }).detach();
    collector_runs_ = true;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it stays retired; the next call reports.
  }
}

void GpuMemory::mark_last_uses(Block& block) {
  for (std::size_t i = block.users.size(); i-- > 0;) {
    // An event on a stream that is being captured would become part of the graph, so that one has to wait.
    int status = cuda::kNotCapturing;
    if (driver().cuStreamIsCapturing(block.users[i], &status) != cuda::kSuccess ||
        status != cuda::kNotCapturing)
      continue;
    block.last_uses.emplace_back(gpu_, block.users[i]);
    block.users.erase(block.users.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

bool GpuMemory::is_unused(Block& block) {
  mark_last_uses(block);
  while (!block.last_uses.empty() && block.last_uses.back().done()) block.last_uses.pop_back();
  return block.users.empty() && block.last_uses.empty();
}

void GpuMemory::collect_locked() {
  for (auto block = retired_.begin(); block != retired_.end();) {
    if (!is_unused(*block)) {
      ++block;
      continue;
    }
    if (block->is_pinned) {
      give_back_pinned(block->start, block->size);
    } else {
      check(driver().cuMemFreeAsync(cuda::address_of(block->start), stream_), "freeing memory");
      if (block->handed_over) usage_.model_backlog_bytes -= block->size;
      set_device_bytes(usage_.device_bytes - block->size);
    }
    block = retired_.erase(block);
  }
}

void GpuMemory::collect() {
  const Gpu::Scope scope(gpu_);
  const std::lock_guard lock(mutex_);
  collect_locked();
}

// For the last blocks, after which nobody may ever ask for another.
void GpuMemory::collect_now_and_then() {
  for (bool more = true; more;) {
    std::this_thread::sleep_for(kCollectionInterval);
    ExitGate& gate = ExitGate::get();
    const std::scoped_lock locks(gate.mutex, mutex_);
    if (gate.closed) return;
    try {
      const Gpu::Scope scope(gpu_);
      collect_locked();
      more = !retired_.empty();
    } catch (const std::exception&) {
      more = false;
    }
    collector_runs_ = more;
  }
}

GpuMemory::Usage GpuMemory::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

void record_stream(const Array& array, void* stream) {
  if (array.gpu)
    Gpu::get(*array.gpu).memory().record_stream(array.data.get(), static_cast<cuda::Stream>(stream));
}

}  // namespace stoker
