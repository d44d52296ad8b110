#include "media/index_builder.h"

#include <utility>

#include "media/packet_scan.h"

namespace stoker {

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
  return index_by_decoding(source, scan);
}

}  // namespace stoker
