// Remote objects, read through a BlockStore.
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/buffer.h"
#include "base/gate.h"
#include "base/meter.h"
#include "base/threads.h"
#include "storage/backends.h"
#include "storage/cache/block_store.h"
#include "storage/location.h"
#include "storage/wrapped_source.h"

namespace stoker {
namespace {

using Read = ByteSource::Read;

constexpr std::uint64_t kBlockBytes = 1 << 20;
constexpr std::size_t kBlocksPerFetch = 8;
// A sample waits while its file is fetched whole. Of larger ones, the blocks that are read are kept.
constexpr std::uint64_t kMaxWholeBytes = 256 << 20;

// Hundreds of threads may want whole files at once. Unchecked, they would share the link equally, so that the
// next batch came as late as the last, and their buffers would add up to gigabytes.
struct WholeFetches {
  Gate buffer_bytes{48 << 20};
};

// Makes the other threads that want these blocks wait, instead of fetching them too.
class Claim {
 public:
  explicit Claim(std::vector<Block> blocks) : blocks_(std::move(blocks)) {
    std::unique_lock lock(all_.mutex);
    wait_interruptibly(all_.released, lock, [&] {
      return std::none_of(blocks_.begin(), blocks_.end(),
                          [&](const Block& b) { return all_.blocks.contains(b); });
    });
    all_.blocks.insert(blocks_.begin(), blocks_.end());
  }
  ~Claim() {
    const std::lock_guard lock(all_.mutex);
    for (const Block& block : blocks_) all_.blocks.erase(block);
    all_.released.notify_all();
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

 private:
  struct Claims {
    std::mutex mutex;
    std::condition_variable released;
    std::set<Block> blocks;
  };

  std::vector<Block> blocks_;
  Claims& all_ = process_wide<Claims>();
};

// The object that this thread fetched whole for the sample in hand. Finding its blocks stored is no hit.
thread_local const ByteSource* just_fetched = nullptr;

class CachedSource final : public WrappedSource {
 public:
  CachedSource(std::shared_ptr<ByteSource> remote, std::shared_ptr<const BlockStore> store)
      : WrappedSource(std::move(remote)), store_(std::move(store)) {
    const auto [location, version] = inner().identity();
    key_ = location + '\0' + version + '\0' + std::to_string(size());
  }

  bool has_latency() const override { return true; }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    const Read read{offset, within(size(), offset, out)};
    read_many({&read, 1});
    return read.out.size();
  }

  void read_many(std::span<const Read> reads) const override {
    Misses misses;
    for (auto [offset, out] : within(size(), reads)) {
      while (!out.empty()) {
        const Read part{offset,
                        out.first(std::min<std::size_t>(out.size(), kBlockBytes - offset % kBlockBytes))};
        const bool stored = read_stored(part);
        if (!stored) misses[offset / kBlockBytes].push_back(part);
        const bool hit = stored && just_fetched != this;
        count_bytes(hit ? Count::kCacheHitBytes : Count::kCacheMissBytes, part.out.size());
        offset += part.out.size();
        out = out.subspan(part.out.size());
      }
    }
    fetch(std::move(misses));
  }

  void expect(ByteRange range, Need need) const override {
    just_fetched = nullptr;
    if (need != Need::kAgain || range.size == 0 || range.size > kMaxWholeBytes) return;
    Misses misses;
    for (auto number = range.offset / kBlockBytes; number * kBlockBytes < std::min(range.end(), size());
         ++number) {
      if (!store_->touch(block(number))) misses[number];
    }
    if (misses.empty() || store_->is_full()) return;
    just_fetched = this;
    const Gate::Pass pass(process_wide<WholeFetches>().buffer_bytes,
                          std::min(misses.size(), kBlocksPerFetch) * std::min(kBlockBytes, size()));
    fetch(std::move(misses));
  }

 private:
  // The reads that wait for each block, by its number.
  using Misses = std::map<std::uint64_t, std::vector<Read>>;

  Block block(std::uint64_t number) const {
    const XXH128_hash_t hash = XXH3_128bits_withSeed(key_.data(), key_.size(), number);
    return {hash.high64, hash.low64, std::min(kBlockBytes, size() - number * kBlockBytes)};
  }

  bool read_stored(const Read& part) const {
    return store_->read(block(part.offset / kBlockBytes), part.offset % kBlockBytes, part.out);
  }

  void fetch(Misses misses) const {
    while (!misses.empty() && !store_->is_full()) {
      Misses some;
      while (!misses.empty() && some.size() < kBlocksPerFetch) some.insert(misses.extract(misses.begin()));
      fetch_and_store(std::move(some));
    }
    // What cannot be kept is not rounded up to blocks.
    std::vector<Read> exact;
    for (const auto& [number, reads] : misses) exact.insert(exact.end(), reads.begin(), reads.end());
    inner().read_many(exact);
  }

  void fetch_and_store(Misses misses) const {
    std::vector<Block> blocks;
    for (const auto& [number, reads] : misses) blocks.push_back(block(number));
    const Claim claim(std::move(blocks));
    std::erase_if(misses, [&](const auto& miss) {
      const std::vector<Read>& reads = miss.second;
      return store_->touch(block(miss.first)) &&
             std::all_of(reads.begin(), reads.end(), [&](const Read& part) { return read_stored(part); });
    });
    if (misses.empty()) return;

    // In one buffer, so that neighbours arrive without a copy.
    std::size_t total = 0;
    for (const auto& [number, reads] : misses) total += block(number).size;
    const std::shared_ptr<std::byte> buffer = allocate_bytes(total);
    std::vector<Read> runs;
    std::byte* place = buffer.get();
    for (const auto& [number, reads] : misses) {
      if (runs.empty() || !misses.contains(number - 1)) runs.push_back({number * kBlockBytes, {place, 0}});
      place += block(number).size;
      runs.back().out = {runs.back().out.data(), place};
    }
    inner().read_many(runs);

    place = buffer.get();
    for (const auto& [number, reads] : misses) {
      const Block fetched = block(number);
      for (const auto& [offset, out] : reads)
        std::memcpy(out.data(), place + offset % kBlockBytes, out.size());
      store_->store(fetched, {place, fetched.size});
      place += fetched.size;
    }
  }

  std::shared_ptr<const BlockStore> store_;
  std::string key_;
};

// An object is always opened at its store, which tells whether the blocks that are kept still belong to it.
class CachedStorage final : public Storage {
 public:
  CachedStorage(std::shared_ptr<const Storage> storage, const CacheOptions& options)
      : storage_(std::move(storage)), store_(std::make_shared<BlockStore>(options)) {}

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    auto source = storage_->open(location);
    if (!is_remote(location) || source->identity().location.empty()) return source;
    return std::make_shared<CachedSource>(std::move(source), store_);
  }

  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    return storage_->list(location);
  }
  bool walk(const std::string& location, const Visit& visit) const override {
    return storage_->walk(location, visit);
  }
  std::unique_ptr<ByteSink> create(const std::string& location, const WriteOptions& options) const override {
    return storage_->create(location, options);
  }
  void remove(const std::string& location) const override { storage_->remove(location); }

 private:
  std::shared_ptr<const Storage> storage_;
  std::shared_ptr<const BlockStore> store_;
};

}  // namespace

std::shared_ptr<const Storage> cached_storage(std::shared_ptr<const Storage> storage,
                                              const CacheOptions& options) {
  if (options.folder.empty()) throw std::invalid_argument("a cache needs a folder");
  return std::make_shared<CachedStorage>(std::move(storage), options);
}

}  // namespace stoker
