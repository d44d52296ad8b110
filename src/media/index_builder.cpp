#include "media/index_builder.h"

#include <utility>

#include "base/gate.h"
#include "base/threads.h"
#include "media/packet_scan.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

// Remote files are indexed by far more threads than there are cores. That suits waiting, but not whole
// decodes, each with a decoder's memory.
struct WholeDecodes {
  Gate at_once{2 * static_cast<std::uint64_t>(usable_cores())};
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
  std::optional<Gate::Pass> pass;
  if (source->has_latency()) pass.emplace(process_wide<WholeDecodes>().at_once, 1);
  return index_by_decoding(source, scan);
}

}  // namespace stoker
