// What the first bytes of an audio packet say, which spares decoding it.
#pragma once

#include <optional>

#include "media/ffmpeg.h"
#include "media/packet_units.h"

namespace stoker {

constexpr bool is_mpeg_audio(AVCodecID codec) {
  return codec == AV_CODEC_ID_MP1 || codec == AV_CODEC_ID_MP2 || codec == AV_CODEC_ID_MP3;
}

/// Of MPEG audio, ADTS or AC-3.
struct FrameHeader {
  int format = 0;  ///< The bits that decide its rate and its number of samples.
  int size = 0;    ///< In bytes, with the header. 0 if it does not say.
};

/// Nothing if the bytes start with no such header.
std::optional<FrameHeader> parse_frame_header(AVCodecID codec, ByteView bytes);

/// At 48 kHz.
int opus_samples(ByteView packet);

/// Metadata, as joining files leaves between frames.
bool starts_with_tag(ByteView bytes);

}  // namespace stoker
