// What a container says about a video's packets, before any is decoded.
#pragma once

#include <optional>
#include <vector>

#include "media/decoder.h"
#include "media/demuxer.h"
#include "media/timeline.h"
#include "media/video_index.h"

namespace stoker {

struct ScannedPacket {
  std::int64_t pts = kNoTime;
  std::int64_t dts = kNoTime;
  std::int64_t duration = 0;
  bool cut = false;             ///< An edit list hides its picture.
  bool hidden = false;          ///< It has no picture to show.
  bool corrupt = false;         ///< The container missed some of its bytes, or those of the next packet.
  bool before_trouble = false;  ///< The demuxer may have skipped packets after it.
};

struct PacketScan {
  /// All but the frames and what only a decoded picture tells.
  VideoIndex index;
  std::vector<ScannedPacket> packets;
  Clock clock;
  /// Nothing was seen that the timestamps could not account for.
  bool regular = true;
  bool saw_every_packet = false;
  /// The container lists every packet, so none can go missing unnoticed.
  bool has_packet_table = false;
  /// Each packet's time is in the file, not made up by the demuxer, so lost packets leave a gap.
  bool has_own_times = false;
  /// Only decoding times are, and the pictures are reordered.
  bool guesses_pts = false;
  bool truncated = false;
};

/// From an MP4's header and its first few packets. Nothing if those are not enough to go by.
std::optional<PacketScan> scan_mp4_header(const std::shared_ptr<ByteSource>& source, Demuxer& demuxer);

/// Reads the whole file. Throws DataError if it has no video.
PacketScan scan_all_packets(const std::shared_ptr<ByteSource>& source, Demuxer& demuxer);

}  // namespace stoker
