// Runs of zeros, as a failed disk or download leaves them.
#pragma once

#include "media/packet_units.h"

namespace stoker {

/// The end of the first run of at least `length` zeros from `from` on, or 0. `length` is at least 16.
std::size_t end_of_zero_run(ByteView bytes, std::size_t from, std::size_t length);

/// Whether such a run has replaced part of a video's packet. Decoders often make a picture of one without
/// complaint. `length_bytes` come before each unit, or 0 for start codes. `zeros_follow` says that the file
/// goes on with zeros.
bool has_hole(ByteView packet, int codec_id, int length_bytes, bool zeros_follow);

}  // namespace stoker
