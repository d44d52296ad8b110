// Any window of an audio track, equal to that slice of a decode from the start.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "stoker/audio.h"
#include "stoker/storage.h"

namespace stoker {

struct AudioIndex;
struct VideoIndex;

/// Of the track that FFmpeg would choose, made once like a video's index. Throws DataError if there is none.
std::shared_ptr<const AudioIndex> audio_index_of(const std::shared_ptr<ByteSource>& source);

AudioInfo describe(const AudioIndex& index);

/// The samples that the whole track has at `rate`.
std::int64_t sample_count(const AudioIndex& index, int rate);

/// When the file's first shown video frame appears, in seconds after the track's first sample. It may be
/// negative. Nothing if the file has no video.
std::optional<double> video_start(const std::shared_ptr<ByteSource>& source, const AudioIndex& index);

/// The same, for a caller who has the index of that file's video.
double video_start(const VideoIndex& video, const AudioIndex& index);

struct AudioWindow {
  int rate = 0;
  int channels = 0;
  /// In samples at `rate`, from the track's first. What lies before or after the track is silence.
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// What reading the window is likely to read of the file.
std::vector<ByteRange> byte_ranges(const AudioIndex& index, const AudioWindow& window);

/// Fills `out`, which is [channels, count]. Throws DataError if the window needs a damaged packet, or
/// reaches past the end of a truncated file.
void read_audio(const std::shared_ptr<ByteSource>& source, const AudioIndex& index, const AudioWindow& window,
                float* out);

}  // namespace stoker
