#include "mount/open_file.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

namespace stoker {
namespace {

using Clock = Errands::Clock;

constexpr std::uint64_t kKernelReadBytes = 128 << 10;
constexpr std::uint64_t kSmallFileBytes = 1 << 20;
constexpr std::uint64_t kMinBlockBytes = 256 << 10;
constexpr std::uint64_t kMaxBlockBytes = 4 << 20;
// The kernel makes a run of this length out of any one large read.
constexpr std::uint64_t kMinRunBytes = 512 << 10;
constexpr std::size_t kMaxRuns = 32;
constexpr std::size_t kSpareBuffers = 4;
// After this, a reader's blocks make way for those of others.
constexpr std::chrono::seconds kMaxPause{2};

}  // namespace

struct Prefetcher::Block {
  Block(Errands& owner, ByteRange place, std::shared_ptr<std::byte> memory)
      : errands(owner), range(place), bytes(std::move(memory)) {}
  ~Block() {
    if (errand) errands.cancel(*errand);
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  Errands& errands;
  ByteRange range;
  std::shared_ptr<std::byte> bytes;
  std::optional<Errands::Id> errand;  // While it is being fetched.
  std::exception_ptr failure;
  std::vector<std::function<void()>> waiters;
};

Prefetcher::Prefetcher(std::shared_ptr<const Tree> tree, Errands& errands, std::uint64_t memory_bytes)
    : tree_(std::move(tree)),
      errands_(errands),
      memory_bytes_(memory_bytes),
      pool_(BufferPool::create(kSpareBuffers)),
      bytes_in_use_(std::make_shared<std::atomic<std::uint64_t>>(0)) {}

Prefetcher::Buffer Prefetcher::buffer_for_start(std::uint64_t file_size) {
  // A small file comes whole, even if it has been replaced by a somewhat larger one.
  const std::size_t size = file_size <= kSmallFileBytes ? file_size + file_size / 4 + 4096 : kKernelReadBytes;
  return make_room(size) ? take(size) : Buffer{};
}

Prefetcher::Buffer Prefetcher::take(std::size_t size) {
  std::shared_ptr<std::byte> memory = pool_->take(size);
  std::byte* bytes = memory.get();
  *bytes_in_use_ += size;
  return {{bytes, [owner = std::move(memory), in_use = bytes_in_use_, size](std::byte*) { *in_use -= size; }},
          size};
}

bool Prefetcher::make_room(std::size_t size) {
  if (const auto now = Clock::now(); now - swept_ > kMaxPause / 8) {
    swept_ = now;
    const bool is_short = *bytes_in_use_ + size > memory_bytes_ / 2 || sharers_.size() > 2;
    std::erase_if(sharers_, [&](Run* run) {
      const bool waits_for_store = !run->blocks.empty() && run->blocks.front()->errand;
      if (!is_short || waits_for_store || now - run->used < kMaxPause) return false;
      run->blocks.clear();
      run->length = 0;
      return true;
    });
  }
  return *bytes_in_use_ + size <= memory_bytes_;
}

MountedFile::MountedFile(Prefetcher& shared, Tree::Opened opened, Prefetcher::Buffer start)
    : shared_(shared), file_(std::make_shared<Tree::Opened>(std::move(opened))) {
  const ByteRange range{0, std::min<std::uint64_t>(start.size, file_->source->size())};
  if (range.size == 0) return;
  shared_.fetched_bytes_ += range.size;
  Run& run = run_for(0);
  run.blocks.push_back(std::make_shared<Block>(shared_.errands_, range, std::move(start.memory)));
  shared_.sharers_.insert(&run);
}

MountedFile::~MountedFile() {
  for (Run& run : runs_) shared_.sharers_.erase(&run);
  shared_.errands_.drop(std::move(file_));
}

MountedFile::Run& MountedFile::run_for(std::uint64_t offset) {
  // A run steps over what the kernel has cached.
  const auto found = std::find_if(runs_.begin(), runs_.end(), [&](const Run& run) {
    if (offset >= run.next && offset <= run.next + kKernelReadBytes) return true;
    return !run.blocks.empty() && offset >= run.blocks.front()->range.offset &&
           offset <= run.blocks.back()->range.end();
  });
  if (found != runs_.end()) {
    runs_.splice(runs_.begin(), runs_, found);
  } else {
    if (runs_.size() == kMaxRuns) {
      shared_.sharers_.erase(&runs_.back());
      runs_.pop_back();
    }
    runs_.push_front({.next = offset, .from_start = offset == 0});
  }
  runs_.front().used = Clock::now();
  return runs_.front();
}

std::shared_ptr<MountedFile::Block> MountedFile::fetch(ByteRange range) {
  auto block = std::make_shared<Block>(shared_.errands_, range, shared_.take(range.size).memory);
  block->errand = shared_.errands_.start(
      file_->source->name(),
      [tree = shared_.tree_, file = file_, range, bytes = block->bytes] {
        tree->read(file->item, *file->source, range.offset, {bytes.get(), range.size});
      },
      // A block that is destroyed cancels this.
      [&shared = shared_, weak = std::weak_ptr(block)](const std::exception_ptr& failure) {
        const std::shared_ptr<Block> fetched = weak.lock();
        fetched->errand.reset();
        fetched->failure = failure;
        if (!failure) shared.fetched_bytes_ += fetched->range.size;
        for (const auto& waiter : std::exchange(fetched->waiters, {})) waiter();
      });
  return block;
}

void MountedFile::fetch_ahead(Run& run) {
  // Most who begin at the start go on to the end.
  if (run.length < (run.from_start ? kMinBlockBytes : kMinRunBytes)) return;
  shared_.sharers_.insert(&run);
  const std::uint64_t share = shared_.memory_bytes_ / std::max<std::size_t>(shared_.sharers_.size(), 2);
  const std::uint64_t window = std::min(run.from_start ? 8 * run.length : run.length, share);
  const std::uint64_t block_bytes = std::clamp(std::bit_floor(window / 4), kMinBlockBytes, kMaxBlockBytes);
  const std::uint64_t size = file_->source->size();
  for (;;) {
    const std::uint64_t from = std::max(run.next, run.blocks.empty() ? 0 : run.blocks.back()->range.end());
    // Round ends suit the stripes and parts that stores keep.
    const std::uint64_t to = std::min(from - from % block_bytes + block_bytes, size);
    if (from >= size || to > run.next + window || !shared_.make_room(to - from)) return;
    run.blocks.push_back(fetch({from, to - from}));
  }
}

void MountedFile::read(ByteRange range, Done done) {
  const std::uint64_t size = file_->source->size();
  if (range.offset >= size || range.size == 0) return done({}, nullptr);
  range.size = std::min(range.size, size - range.offset);

  Run& run = run_for(range.offset);
  while (!run.blocks.empty() && run.blocks.front()->range.end() <= range.offset) run.blocks.pop_front();
  // What failed before anyone asked for it may work by now.
  if (std::ranges::any_of(run.blocks, [](const auto& block) { return block->failure != nullptr; })) {
    run.blocks.clear();
    run.length = 0;
  }
  run.next = range.end();
  run.length += range.size;

  struct Gathering {
    ByteRange range;
    Done done;
    std::vector<std::shared_ptr<Block>> blocks;
    int missing = 1;

    void arrive() {
      if (--missing > 0) return;
      std::vector<iovec> bytes;
      std::uint64_t from = range.offset;
      for (const auto& block : blocks) {
        if (block->failure) return done({}, block->failure);
        const std::uint64_t to = std::min(block->range.end(), range.end());
        bytes.push_back({block->bytes.get() + (from - block->range.offset), to - from});
        from = to;
      }
      done(bytes, nullptr);
    }
  };
  const auto gathering = std::make_shared<Gathering>(Gathering{range, std::move(done)});
  std::uint64_t covered = range.offset;
  for (const auto& block : run.blocks) {
    if (covered >= range.end() || block->range.offset > covered) break;
    gathering->blocks.push_back(block);
    covered = block->range.end();
  }
  if (covered < range.end()) gathering->blocks.push_back(fetch({covered, range.end() - covered}));
  for (const auto& block : gathering->blocks) {
    if (!block->errand) continue;
    ++gathering->missing;
    block->waiters.emplace_back([gathering] { gathering->arrive(); });
  }
  gathering->arrive();
  fetch_ahead(run);
}

}  // namespace stoker
