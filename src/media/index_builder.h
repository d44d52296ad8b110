// Making a video's index; see "Note: frame numbers" in video_index.h.
#pragma once

#include <memory>
#include <optional>

#include "media/video_index.h"
#include "stoker/storage.h"

namespace stoker {

struct PacketScan;

/// Takes the cheapest way that is sure: an MP4's header, a scan of the packets, or a full decode.
/// Throws DataError if the file has no frame that can be read.
VideoIndex build_index(const std::shared_ptr<ByteSource>& source);

/// Nothing if the timestamps, or the first few pictures, give any reason for doubt.
std::optional<VideoIndex> index_from_timestamps(const std::shared_ptr<ByteSource>& source,
                                                const PacketScan& scan);

VideoIndex index_by_decoding(const std::shared_ptr<ByteSource>& source, const PacketScan& packets);

}  // namespace stoker
