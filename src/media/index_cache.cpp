#include "media/index_cache.h"

#include <pthread.h>

#include <utility>

#include "base/meter.h"
#include "base/recent.h"
#include "media/annex.h"
#include "media/audio.h"
#include "media/index_builder.h"
#include "media/index_format.h"
#include "storage/cache/disk_cache.h"
#include "storage/read_ahead.h"

namespace stoker {
namespace {

constexpr std::size_t kMaxIndexesInMemory = 2048;
constexpr std::size_t kMaxMemoryBytes = std::size_t{128} << 20;
constexpr std::uint64_t kMaxDiskBytes = std::uint64_t{16} << 30;

template <typename Index>
using Builder = Index (*)(const std::shared_ptr<ByteSource>&);

template <typename Index>
Index load_or_build(const std::shared_ptr<ByteSource>& source, const ByteSource::Identity& identity,
                    Builder<Index> build) {
  if (source->has_annex()) {
    if (std::optional<Index> stored = stored_index_of<Index>(*source)) return std::move(*stored);
  }
  const std::string folder = cache_folder();
  const auto build_anew = [&] {
    Index index = build(ReadAhead::if_needed(source));
    count(Count::kIndexesBuilt);
    return index;
  };
  if (folder.empty() || identity.location.empty()) return build_anew();
  const DiskCache disk(folder + "/index", kMaxDiskBytes);
  // A file's new version takes the place of its old one.
  const std::string name =
      index_build() + (std::is_same_v<Index, AudioIndex> ? " audio\n" : "\n") + identity.location;
  const std::string key = name + "\n" + identity.version;
  if (const auto record = disk.load(name)) {
    if (auto index = decode_index<Index>(*record, key)) return std::move(*index);
  }
  Index index = build_anew();
  disk.store(name, encode_index(index, key));
  return index;
}

template <typename Index>
struct MemoryCache : Recent<Index> {
  MemoryCache() : Recent<Index>(kMaxMemoryBytes, kMaxIndexesInMemory) {}
};

struct MemoryCaches : MemoryCache<VideoIndex>, MemoryCache<AudioIndex> {};

// Never destroyed, since abandoned threads may outlive the program's end. A child of fork() starts new ones,
// since a thread that is gone may hold an old one's lock.
MemoryCaches* memory_caches = [] {
  pthread_atfork(nullptr, nullptr, [] { memory_caches = new MemoryCaches; });
  index_build();  // Or a child could inherit it half made.
  return new MemoryCaches;
}();

template <typename Index>
std::shared_ptr<const Index> cached(const std::shared_ptr<ByteSource>& source, Builder<Index> build) {
  const ByteSource::Identity identity = source->identity();
  const auto make = [&] { return std::make_shared<Index>(load_or_build(source, identity, build)); };
  if (identity.location.empty()) return make();
  MemoryCache<Index>& cache = *memory_caches;
  return cache.get(identity.location + "\n" + identity.version, 0, [&] {
    const std::shared_ptr<const Index> index = make();
    return typename Recent<Index>::Made{index, index->memory_bytes()};
  });
}

// A packed folder's images, end to end, could pass for a stream.
template <auto Build>
std::invoke_result_t<decltype(Build), std::shared_ptr<ByteSource>> build_unless_folder(
    const std::shared_ptr<ByteSource>& source) {
  if (annex_of(*source).is_folder()) throw DataError(source->name(), "is a folder, not a file");
  return Build(source);
}

}  // namespace

std::shared_ptr<const VideoIndex> index_of(const std::shared_ptr<ByteSource>& source) {
  return cached(source, build_unless_folder<build_index>);
}

std::shared_ptr<const VideoIndex> known_index_of(const std::shared_ptr<ByteSource>& source) {
  struct Unknown {};
  try {
    return cached<VideoIndex>(source,
                              [](const std::shared_ptr<ByteSource>&) -> VideoIndex { throw Unknown{}; });
  } catch (const Unknown&) {
    return nullptr;
  }
}

std::shared_ptr<const AudioIndex> audio_index_of(const std::shared_ptr<ByteSource>& source) {
  return cached(source, build_unless_folder<build_audio_index>);
}

}  // namespace stoker
