// What an H.264 header's sequence parameter set says of the surfaces that its decoder needs.
#pragma once

#include <array>
#include <optional>

#include "media/packet_table.h"
#include "media/packet_units.h"

namespace stoker {

/// What follows a unit's first byte, without the bytes that only keep it from looking like a start code.
Bytes payload_of(ByteView unit);

struct H264Sequence {
  /// FFmpeg keeps its hardware decoder for as long as all of this stays the same.
  struct Surfaces {
    unsigned chroma_format = 1;
    unsigned extra_bits = 0;
    unsigned width_in_blocks = 0;
    unsigned height_in_blocks = 0;
    std::array<unsigned, 3> aspect{};
    std::optional<unsigned> colour_matrix;
    bool operator==(const Surfaces&) const = default;
  } surfaces;
  unsigned references = 0;
};

/// Nothing unless `header` is MP4's kind, with one sequence parameter set.
std::optional<H264Sequence> read_h264_sequence(ByteView header);

/// Whether the header, or a packet of its file, has a sequence parameter set that is grey, or of a profile
/// beyond Baseline, Main, High, High 10 and High 4:2:2.
bool has_exotic_h264_sequence(ByteView header, ByteView packet = {});
constexpr const char* kExoticH264 = "it is H.264 that is grey, lossless or of a rare profile";

}  // namespace stoker
