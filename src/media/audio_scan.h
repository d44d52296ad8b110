// What a container says about an audio track's packets, before any is decoded.
#pragma once

#include <vector>

#include "media/audio_index.h"
#include "media/audio_track.h"
#include "media/timeline.h"

namespace stoker {

struct ScannedAudioPacket {
  std::int64_t pts = kNoTime;
  std::int64_t duration = 0;
  std::int64_t samples = 0;
  int rate = 0;
  Trim trim;
  bool cut = false;      ///< An edit list hides it, or the file ends inside it.
  bool tag = false;      ///< Metadata, as joining files leaves between frames.
  bool suspect = false;  ///< Bytes may have been lost near it.
};

struct AudioScan {
  /// Its packets and codec, and what it says of the file.
  AudioIndex index;
  std::vector<ScannedAudioPacket> packets;
  double tick_seconds = 0;
  /// The length that the header promises, or 0.
  double declared_seconds = 0;
  /// A longer gap is a new clock, not a pause.
  double max_gap_seconds = 0;

  /// The packets' own bytes tell their `samples`.
  bool counted = false;
  /// Nothing was seen that would give one packet more samples than another, their durations aside.
  bool uniform = true;
  /// Durations are only what the recorder's clock said.
  bool loose_durations = false;
  /// Times are in the file, not made up by the demuxer, so lost packets leave a gap.
  bool has_own_times = false;
  bool every_gap_is_loss = false;
  /// A gap of just so many whole frames is then a loss. A pause or a join would be of any length.
  bool loses_frames_silently = false;
  /// New codec headers come as packets, which a decoder must not miss.
  bool has_header_packets = false;
};

/// Reads only the header of an MP4 or of uncompressed WAV, and otherwise the whole file. Throws DataError if
/// it has no audio.
AudioScan scan_audio(const std::shared_ptr<ByteSource>& source);

}  // namespace stoker
