// All that is needed to decode any window of an audio track.
//
// Note: positions and runs. A *position* counts the samples that the decoder gives, from the first packet on.
// Some of them are never played (an encoder's delay, what an edit list cuts), and a recording may pause or
// change its rate. So the track is a list of *runs*: stretches of positions at one rate, each with its place
// in time. Between runs there is silence. Most files are one run.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "media/packet_table.h"
#include "stoker/storage.h"

namespace stoker {

/// What a decoder is opened with. The numbers are FFmpeg's.
struct AudioCodecSetup {
  int codec_id = 0;
  std::uint32_t codec_tag = 0;
  int rate = 0;
  int channels = 0;
  std::uint64_t channel_mask = 0;
  int block_align = 0;
  int bits_per_coded_sample = 0;
  std::int64_t bit_rate = 0;
  Bytes extradata;
  bool operator==(const AudioCodecSetup&) const = default;
};

struct AudioRun {
  std::int64_t start = 0;  ///< In samples at the track's rate, from its first.
  std::int64_t position = 0;
  std::int64_t count = 0;  ///< At the run's own rate.
  int rate = 0;
  bool follows_loss = false;  ///< What lies between it and the run before is not silence, but lost.
  bool operator==(const AudioRun&) const = default;
};

/// Where a fresh decoder may take over, after its lead-in.
enum class Restart {
  kAnywhere,  ///< It then gives the very samples of a decode from the start.
  kOnGrid,    ///< It never quite does. See the note on the grid in audio_track.cpp.
  kNever,     ///< Nothing is known about the codec.
};

struct AudioIndex : PacketTable {
  AudioCodecSetup codec;
  Restart restart = Restart::kNever;
  int lead_in = 0;  ///< How many samples before a packet have a part in its own.

  /// Where each packet starts, and then where the last ends.
  std::vector<std::int64_t> positions;
  /// In order, and not overlapping. There is at least one.
  std::vector<AudioRun> runs;
  /// Of the first sample.
  int rate = 0;
  int channels = 0;
  std::int64_t origin_microseconds = 0;  ///< On the file's clock, which its other tracks share.

  bool has_video = false;
  bool truncated = false;

  std::size_t memory_bytes() const {
    return sizeof *this + packets.size() * (sizeof(Packet) + sizeof(std::int64_t)) +
           marks.size() * sizeof(PacketMark) + runs.size() * sizeof(AudioRun) + codec.extradata.size();
  }
  bool operator==(const AudioIndex&) const = default;
};

/// Throws DataError if the file has no audio that can be decoded.
AudioIndex build_audio_index(const std::shared_ptr<ByteSource>& source);

}  // namespace stoker
