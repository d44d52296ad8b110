// How fast files are read, with many requests in flight.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <system_error>

#include "base/buffer.h"
#include "base/parallel.h"
#include "base/threads.h"
#include "stoker/doctor.h"
#include "storage/descriptor.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

// Threads take whole files in turn, or a stretch of one where there are fewer files than threads.
class ReadTrial {
 public:
  ReadTrial(std::shared_ptr<const Storage> storage, std::vector<std::string> locations,
            std::chrono::duration<double> time)
      : storage_(std::move(storage)),
        locations_(std::move(locations)),
        local_(locations_[0].starts_with('/')),
        threads_(local_ ? std::clamp(2 * usable_cores(), 32, 256) : kRemoteThreads),
        stretches_((threads_ + locations_.size() - 1) / locations_.size()),
        end_(start_ + std::chrono::duration_cast<Clock::duration>(time)) {}

  int threads() const { return threads_; }

  void work() {
    const std::size_t size = local_ ? kLocalBlock : kRemoteBlock;
    const std::shared_ptr<std::byte> memory = allocate_bytes(size + kAlignment);
    const std::span block(memory.get() + (-reinterpret_cast<std::uintptr_t>(memory.get()) % kAlignment),
                          size);
    const std::size_t tasks = stretches_ * locations_.size();
    for (std::size_t task = next_++; Clock::now() < end_; task = next_++) {
      const bool again = task >= tasks;
      if (again && (!local_ || (bytes_ == 0 && task >= 2 * tasks))) return;
      const std::string& location = locations_[task % locations_.size()];
      const std::size_t stretch = task % tasks / locations_.size();
      try {
        const std::uint64_t count =
            local_ ? read_file(location, stretch, block) : read_url(location, stretch, block);
        if (!again) distinct_bytes_ += count;
        if (!again && stretch == 0 && count > 0) ++files_;
      } catch (const DataError& error) {
        const std::lock_guard lock(mutex_);
        if (failure_.empty()) failure_ = error.what();
      }
    }
  }

  ReadSpeed result() const {
    return {bytes_, distinct_bytes_, files_, std::chrono::duration<double>(Clock::now() - start_).count(),
            failure_};
  }

 private:
  static constexpr std::size_t kAlignment = 1 << 16;
  static constexpr std::size_t kLocalBlock = 1 << 20;
  static constexpr std::size_t kRemoteBlock = 4 << 20;

  template <typename Read>
  std::uint64_t read_stretch(std::uint64_t size, std::size_t stretch, std::size_t block_size,
                             const Read& read) {
    const std::uint64_t blocks = (size + block_size - 1) / block_size;
    const std::uint64_t each = (blocks + stretches_ - 1) / stretches_;
    std::uint64_t done = 0;
    for (std::uint64_t i = stretch * each; i < std::min(blocks, (stretch + 1) * each) && Clock::now() < end_;
         ++i) {
      poll_interrupt();
      const std::size_t count = read(i * block_size);
      bytes_ += count;
      done += count;
    }
    return done;
  }

  std::uint64_t read_url(const std::string& url, std::size_t stretch, std::span<std::byte> block) {
    const std::shared_ptr<ByteSource> source = storage_->open(url);
    return read_stretch(source->size(), stretch, block.size(),
                        [&](std::uint64_t at) { return source->read_at(at, block); });
  }

  // Not through Storage, which falls back on the page cache and so would time memory.
  std::uint64_t read_file(const std::string& path, std::size_t stretch, std::span<std::byte> block) {
    const auto failure = [&] {
      return DataError(path, errno == EINVAL ? "its file system refuses O_DIRECT"
                                             : std::generic_category().message(errno));
    };
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) throw failure();
    if (!S_ISREG(status.st_mode)) throw DataError(path, "is not a regular file");
    constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_DIRECT;
    Descriptor file(::open(path.c_str(), kFlags | O_NOATIME));  // Only its owner may ask for that.
    if (!file) file = Descriptor(::open(path.c_str(), kFlags));
    if (!file) throw failure();
    return read_stretch(status.st_size, stretch, block.size(), [&](std::uint64_t at) {
      const ssize_t count = ::pread(file.get(), block.data(), block.size(), static_cast<off_t>(at));
      if (count < 0) throw failure();
      return count;
    });
  }

  const std::shared_ptr<const Storage> storage_;
  const std::vector<std::string> locations_;
  const bool local_;
  const int threads_;
  const std::size_t stretches_;
  const Clock::time_point start_ = Clock::now();
  const Clock::time_point end_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<std::uint64_t> distinct_bytes_ = 0;
  std::atomic<std::uint64_t> files_ = 0;
  std::mutex mutex_;
  std::string failure_;
};

}  // namespace

ReadSpeed measure_read_speed(std::shared_ptr<const Storage> storage, std::vector<std::string> locations,
                             std::chrono::duration<double> time) {
  if (locations.empty()) return {.failure = "there is no file to read"};
  const auto trial = std::make_shared<ReadTrial>(std::move(storage), std::move(locations), time);
  for_each_in_parallel(trial->threads(), trial->threads(), [trial](std::size_t) { trial->work(); });
  return trial->result();
}

}  // namespace stoker
