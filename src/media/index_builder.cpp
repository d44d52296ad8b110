#include "media/index_builder.h"

#include <utility>

#include "base/threads.h"
#include "media/packet_scan.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

// Remote files are indexed by far more threads than there are cores. That suits waiting, but not whole
// decodes, each with a decoder's memory.
class DecodingPermit {
 public:
  DecodingPermit() {
    std::unique_lock lock(all_.mutex);
    wait_interruptibly(all_.returned, lock, [&] { return all_.left > 0; });
    --all_.left;
  }
  ~DecodingPermit() {
    const std::lock_guard lock(all_.mutex);
    ++all_.left;
    all_.returned.notify_one();
  }
  DecodingPermit(const DecodingPermit&) = delete;
  DecodingPermit& operator=(const DecodingPermit&) = delete;

 private:
  struct Permits {
    std::mutex mutex;
    std::condition_variable returned;
    int left = 2 * usable_cores();
  };

  Permits& all_ = process_wide<Permits>();
};

}  // namespace

VideoIndex build_index(const std::shared_ptr<ByteSource>& source) {
  const LogCapture quiet;  // Also for what FFmpeg says as things are closed.
  std::optional<Demuxer> demuxer(std::in_place, source);
  if (demuxer->is("mp4")) {
    if (const auto scan = scan_mp4_header(source, *demuxer)) {
      if (auto index = index_from_timestamps(source, *scan)) return std::move(*index);
    }
    demuxer.emplace(source);
  }
  const PacketScan scan = scan_all_packets(source, *demuxer);
  demuxer.reset();
  if (scan.regular) {
    if (auto index = index_from_timestamps(source, scan)) return std::move(*index);
  }
  std::optional<DecodingPermit> permit;
  if (source->has_latency()) permit.emplace();
  return index_by_decoding(source, scan);
}

}  // namespace stoker
