// A GPU's memory, and pinned host memory for copies to it.
//
// Note: reuse. Each block knows the streams that have been given work on it. When its last owner lets go, an
// event is recorded on each of them, and the block is retired until all those are done. Device memory then
// goes back to a pool of the driver's. Pinned memory goes back to its slab and never to the system, since
// unpinning would stop the whole device.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "device/gpu.h"

namespace stoker {

/// Any thread may use it.
class GpuMemory {
 public:
  /// `stream` becomes its own.
  GpuMemory(const Gpu& gpu, int device, cuda::Stream stream);

  /// Uninitialised. Only a stream that has been recorded for it may touch it.
  Array allocate(DType dtype, Shape shape);
  /// Uninitialised, and aligned for direct reads.
  std::shared_ptr<std::byte> pinned(std::size_t size);

  // An `address` may lie anywhere within a block.

  bool owns(const void* address);
  /// Lets `stream` use the block from now on, and keeps the block until it has. False if there is none.
  bool record_stream(const void* address, cuda::Stream stream, bool is_stokers = false);
  /// Streams that are recorded from now on first wait for `written`.
  void publish(const void* address, Event written);

  struct Usage {
    std::uint64_t device_bytes = 0;
    std::uint64_t peak_device_bytes = 0;
    /// Of `device_bytes`, what has no owner and waits for a stream that is not Stoker's.
    std::uint64_t model_backlog_bytes = 0;
    std::uint64_t pinned_bytes = 0;
  };
  /// It makes no call to the driver.
  Usage usage();
  /// Frees what the streams are done with.
  void collect();

 private:
  struct Block {
    std::byte* start = nullptr;
    std::size_t size = 0;
    bool is_pinned = false;
    Event ready;
    std::vector<cuda::Stream> users;
    bool handed_over = false;
    /// Once it is retired, each of the users turns into one of these.
    std::vector<Event> last_uses;
  };

  std::shared_ptr<std::byte> lend(Block block);
  void retire(std::byte* start) noexcept;
  void collect_now_and_then();
  // The rest needs the lock.
  Block* find(const void* address);
  void mark_last_uses(Block& block);
  bool is_unused(Block& block);
  void collect_locked();
  std::byte* carve(std::size_t size);
  void give_back_pinned(std::byte* start, std::size_t size);
  void set_device_bytes(std::uint64_t bytes);

  const Gpu& gpu_;
  const cuda::Stream stream_;  // For allocating and freeing, and never waits for another.
  cuda::Pool pool_ = nullptr;

  std::mutex mutex_;
  std::map<const std::byte*, Block> lent_;
  std::list<Block> retired_;
  std::map<std::byte*, std::size_t> free_pinned_;
  std::vector<const std::byte*> slab_starts_;
  Usage usage_;
  bool collector_runs_ = false;
};

}  // namespace stoker
