// TensorSaver: the snapshot, and the thread that writes it.
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <list>
#include <mutex>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "base/buffer.h"
#include "base/parallel.h"
#include "base/threads.h"
#include "checkpoint/index.h"
#include "checkpoint/layout.h"
#include "checkpoint/writer.h"
#include "device/memory.h"
#include "stoker/checkpoint.h"
#include "storage/location.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

// Snapshots may always take this much, however small the largest is.
constexpr std::size_t kFreeBytes = 256 << 20;
constexpr std::size_t kCopyJobBytes = 32 << 20;
// A model, its optimizer and its average, saved one after the other.
constexpr std::size_t kSpareSnapshots = 4;
// Blocks of this size are mappings of their own.
constexpr std::size_t kMappedBytes = 4 << 20;
constexpr int kWipeOnFork = 18;  // MADV_WIPEONFORK, which older headers lack.

// Fresh pages cost more than the copy into them, so they are kept: not with MADV_FREE, since a full page
// cache would take them between saves. A child of fork() does not share them, or the next copy would fault on
// each.
std::shared_ptr<std::byte> take_snapshot_memory(BufferPool& pool, std::size_t size) {
  std::shared_ptr<std::byte> block = pool.take(size);
  if (size >= kMappedBytes) ::madvise(block.get(), size, kWipeOnFork);
  return block;
}

// Where each tensor goes in a snapshot.
class SnapshotPlan {
 public:
  explicit SnapshotPlan(std::span<const NamedTensor> tensors) : tensors_(tensors), places_(tensors.size()) {
    std::map<std::tuple<const std::byte*, std::size_t, Shape, std::vector<std::int64_t>>, std::size_t> seen;
    for (const std::size_t i : stored_order(tensors)) {
      const NamedTensor& tensor = tensors[i];
      const std::size_t size = tensor.size_bytes();
      if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size())
        throw std::invalid_argument(fmt::format("the strides of \"{}\" do not match its shape", tensor.name));
      if (!tensor.data && size > 0)
        throw std::invalid_argument(fmt::format("\"{}\" has no data", tensor.name));
      const auto [first, fresh] =
          seen.try_emplace({tensor.data.get(), size, tensor.shape, tensor.strides}, size_);
      places_[i] = first->second;
      if (!fresh) continue;
      if (size > 0) add(tensor, size);
      size_ += size;
    }
  }

  std::size_t size() const { return size_; }

  std::vector<NamedTensor> copy(BufferPool& pool) && {
    std::optional<Stream> stream;
    if (gpu_) stream.emplace(Gpu::get(*gpu_));
    const std::shared_ptr<std::byte> block =
        stream ? stream->gpu().memory().pinned(size_) : take_snapshot_memory(pool, size_);
    for (const Copy& copy : downloads_) stream->copy(block.get() + copy.place, copy.first.get(), copy.size);
    const std::size_t count = jobs_.size();
    for_each_in_parallel(count, copying_threads(), [block, jobs = std::move(jobs_)](std::size_t i) {
      for (const Copy& copy : jobs[i])
        copy.runs.gather(copy.first.get(), copy.begin, {block.get() + copy.place, copy.size});
    });
    if (stream) stream->wait();
    std::vector<NamedTensor> copies;
    copies.reserve(tensors_.size());
    for (std::size_t i = 0; i < tensors_.size(); ++i)
      copies.push_back(
          {tensors_[i].name, tensors_[i].dtype, tensors_[i].shape, {block, block.get() + places_[i]}});
    return copies;
  }

 private:
  struct Copy {
    std::shared_ptr<const std::byte> first;
    Runs runs;
    std::size_t begin;
    std::size_t size;
    std::size_t place;
  };

  void add(const NamedTensor& tensor, std::size_t size) {
    const Runs runs(tensor);
    if (tensor.gpu) {
      if (!runs.is_dense())
        throw std::invalid_argument(fmt::format("\"{}\" is on a GPU, and so must be dense", tensor.name));
      gpu_ = gpu_.value_or(*tensor.gpu);
      return downloads_.push_back({tensor.data, runs, 0, size, size_});
    }
    for (std::size_t begin = 0; begin < size;) {
      if (jobs_.empty() || job_bytes_ == kCopyJobBytes) {
        jobs_.emplace_back();
        job_bytes_ = 0;
      }
      const std::size_t taken = std::min(size - begin, kCopyJobBytes - job_bytes_);
      jobs_.back().push_back({tensor.data, runs, begin, taken, size_ + begin});
      job_bytes_ += taken;
      begin += taken;
    }
  }

  std::span<const NamedTensor> tensors_;
  std::vector<std::size_t> places_;
  std::vector<std::vector<Copy>> jobs_;
  std::size_t job_bytes_ = 0;  // Of the last.
  std::vector<Copy> downloads_;
  std::optional<int> gpu_;  // Whose stream makes them all, since devices share one address space.
  std::size_t size_ = 0;
};

// The working directory may change before the file is written.
std::string destination_of(std::string location, bool sharded) {
  if (location.empty()) throw std::invalid_argument("the place to save to is empty");
  if (!is_url(location)) location = std::filesystem::absolute(location).string();
  if (location.ends_with(kIndexSuffix) && sharded) return location;
  if (location.ends_with(".json") || location.ends_with(sharded ? ".safetensors" : "/")) {
    throw std::invalid_argument(
        fmt::format("{}: a save with a shard size goes to a folder or to NAME{}, and one without to a file "
                    "such as NAME.safetensors",
                    without_secrets(location), kIndexSuffix));
  }
  return sharded ? join_location(location, kModelIndex) : location;
}

void write(const std::string& location, std::span<const NamedTensor> tensors, const SaveOptions& options,
           bool print_failure) {
  try {
    if (options.shard_bytes) {
      write_sharded(options.storage, location, tensors, options.metadata, *options.shard_bytes);
    } else {
      check_no_folder(*options.storage, location);
      write_tensor_file(*options.storage, location, tensors, options.metadata);
    }
  } catch (const std::exception& error) {
    const std::string line =
        fmt::format("stoker: the save to {} failed: {}\n", without_secrets(location), error.what());
    if (print_failure) std::fputs(line.c_str(), stderr);
    throw;
  }
}

}  // namespace

struct Saving::State {
  ForkWitness witness;
  std::mutex mutex;
  std::condition_variable changed;
  bool ended = false;
  std::exception_ptr failure;
};

void Saving::wait() const {
  has_ended(std::chrono::duration<double>::max());
  if (state_->failure) std::rethrow_exception(state_->failure);
}

bool Saving::has_ended(std::chrono::duration<double> timeout) const {
  if (state_->witness.forked())
    throw Error("this save belongs to the process that began it, not to its child");
  std::unique_lock lock(state_->mutex);
  const Clock::time_point start = Clock::now();
  wait_interruptibly(state_->changed, lock, [&] { return state_->ended || Clock::now() - start >= timeout; });
  return state_->ended;
}

// Saves in the order of their calls. There is a thread only while there is something to write.
class TensorSaver::Queue : public std::enable_shared_from_this<Queue> {
 public:
  struct Save {
    std::size_t bytes = 0;
    std::function<void()> write;  // Empty while its snapshot is being taken.
    std::shared_ptr<Saving::State> state;
  };

  std::list<Save>::iterator reserve(std::size_t bytes) {
    std::unique_lock lock(mutex_);
    const auto fits = [&] {
      std::size_t total = bytes, largest = bytes;
      for (const Save& save : saves_) {
        total += save.bytes;
        largest = std::max(largest, save.bytes);
      }
      return total <= std::max(2 * largest, kFreeBytes);
    };
    wait_interruptibly(changed_, lock, fits);
    if (saves_.empty() && !running_) {
      start_thread("stoker-save", [self = shared_from_this()] { self->run(); }).detach();
      running_ = true;
    }
    return saves_.insert(saves_.end(), {.bytes = bytes});
  }

  void fill(std::list<Save>::iterator place, Save save) {
    const std::lock_guard lock(mutex_);
    *place = std::move(save);
    changed_.notify_all();
  }

  void cancel(std::list<Save>::iterator place) {
    const std::lock_guard lock(mutex_);
    saves_.erase(place);
    changed_.notify_all();
  }

  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !running_; });
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return saves_.empty() || saves_.front().write; });
      if (saves_.empty()) break;
      Save save = std::move(saves_.front());
      lock.unlock();
      std::exception_ptr failure;
      try {
        std::exchange(save.write, nullptr)();  // Its snapshot is free before anybody hears of the end.
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      saves_.pop_front();
      changed_.notify_all();
      const std::lock_guard state_lock(save.state->mutex);
      save.state->ended = true;
      save.state->failure = std::move(failure);
      save.state->changed.notify_all();
    }
    running_ = false;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Save> saves_;
  bool running_ = false;
};

struct TensorSaver::Parts {
  struct Own {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    std::shared_ptr<BufferPool> pool = BufferPool::create(kSpareSnapshots);
  };
  PerProcess<Own> own;
};

TensorSaver::TensorSaver(bool print_failures)
    : parts_(std::make_unique<Parts>()), print_failures_(print_failures) {}

TensorSaver::~TensorSaver() { parts_->own.get().queue->drain(); }

std::vector<NamedTensor> TensorSaver::snapshot(std::span<const NamedTensor> tensors) {
  return SnapshotPlan(tensors).copy(*parts_->own.get().pool);
}

Saving TensorSaver::save(const std::string& location, std::span<const NamedTensor> tensors,
                         SaveOptions options) {
  if (options.shard_bytes == 0U) throw std::invalid_argument("a shard's size must be more than 0");
  const std::string destination = destination_of(location, options.shard_bytes.has_value());
  options.storage = or_bulk_storage(std::move(options.storage));
  check_storable(tensors, options.metadata);
  SnapshotPlan plan(tensors);
  const std::size_t bytes = plan.size();
  const auto& [queue, pool] = parts_->own.get();
  Saving saving(std::make_shared<Saving::State>());
  const auto place = queue->reserve(bytes);
  try {
    auto job = [copies = std::move(plan).copy(*pool), destination, options = std::move(options),
                print = print_failures_] { write(destination, copies, options, print); };
    queue->fill(place, {bytes, std::move(job), saving.state_});
  } catch (...) {
    queue->cancel(place);
    throw;
  }
  return saving;
}

}  // namespace stoker
