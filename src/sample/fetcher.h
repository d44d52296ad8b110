// The files of one sample, between its plan and its decoding.
//
// Note: fetching. A plan knows which bytes its decoding will read. Where reads have latency, planning ends by
// fetching them all, and the plan holds them, so the thread that decodes waits for nothing. A read that the
// plan did not foresee still works: it goes to the store.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "stoker/storage.h"
#include "storage/read_ahead.h"

namespace stoker {

/// Says which file is being worked on, and how, in case that takes for ever.
using Report = std::function<void(const std::string& location, const char* stage)>;

/// A file that was looked at for a plan. It does not stay open, since thousands may be planned at once.
struct KnownFile {
  Media media;
  ByteSource::Identity identity;
  /// Its bytes, if they were fetched ahead, and for as long as the plan holds them.
  std::weak_ptr<ReadAhead> fetched;

  /// Throws DataError if it is no longer the file that was planned with.
  std::shared_ptr<ByteSource> reopen(const Storage& storage) const;
};

struct OpenFile {
  std::shared_ptr<ByteSource> source;
  KnownFile known;
};

/// For one thread. `storage` must outlive it, and any use of what it fetched.
class Fetcher {
 public:
  explicit Fetcher(const Storage& storage) : storage_(storage) {}

  const Storage& storage() const { return storage_; }

  /// How much of a file is likely to be read. All of a small one comes with the request that opens it.
  enum class Share { kPart, kAll };
  OpenFile open(const Media& media, Share share);

  /// Says what decoding will read.
  void will_read(const KnownFile& file, const std::vector<ByteRange>& ranges);
  /// Whether that would be of any use.
  bool cares_about(const KnownFile& file) const;

  /// Fetches what will be read, and returns what holds it.
  std::vector<std::shared_ptr<ReadAhead>> finish(const Report& report);

 private:
  struct SlowFile {
    Media media;
    std::shared_ptr<ReadAhead> bytes;
    std::vector<ByteRange> wanted;
  };

  OpenFile keep(const Media& media, std::shared_ptr<ByteSource> source, Share share);

  const Storage& storage_;
  std::vector<SlowFile> slow_;
  OpenFile last_quick_;
};

}  // namespace stoker
