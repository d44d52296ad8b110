// Decoding an audio track: packet by packet, or any range of its positions.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "media/audio_index.h"
#include "media/ffmpeg.h"
#include "media/packet_reader.h"

namespace stoker {

/// Samples that are decoded but not played.
struct Trim {
  std::uint32_t front = 0;  ///< May reach into later packets.
  std::uint32_t back = 0;

  /// From FFmpeg's side data, which may be empty.
  static Trim parse(ByteView side_data);
  bool any() const { return front > 0 || back > 0; }
};

/// Gives every sample, and leaves the trimming to its caller.
class AudioDecoder {
 public:
  /// `name` is the file's, for the DataError that a missing or unwilling codec gives.
  AudioDecoder(const AudioCodecSetup& setup, const std::string& name);

  /// Replaces frames(). False if the decoder rejects the packet; `complaint` then has its words.
  bool decode(ByteView bytes, std::span<const SideData* const> side_data, Trim trim = {});
  /// Adds what the decoder still holds to frames(). Nothing may follow.
  void drain();

  std::span<const OwnedFrame> frames() const { return std::span(frames_).first(frame_count_); }
  std::int64_t sample_count() const;
  /// The packet's trim as the decoder understands it, which includes a delay that only the codec's header
  /// tells.
  Trim trim() const;
  const std::string& complaint() const { return complaint_; }

 private:
  int collect_frames();

  OwnedCodec context_;
  OwnedPacket packet_ = make_packet();
  std::vector<OwnedFrame> frames_;
  std::size_t frame_count_ = 0;
  std::string complaint_;
};

/// Sets the index's `restart` and `lead_in`, from its codec and rate.
void plan_restarts(AudioIndex& index);

class AudioTrack {
 public:
  /// `index` must outlive it.
  AudioTrack(const std::shared_ptr<ByteSource>& source, const AudioIndex& index);

  using Sink = std::function<void(const AVFrame& frame, int first, int count)>;
  /// Gives `sink` the run's samples `from` to `to`, in order. Throws DataError if they need a damaged packet.
  void read(const AudioRun& run, std::int64_t from, std::int64_t to, const Sink& sink);

 private:
  void restart_at(int packet);
  bool decode_next(int last_wanted, bool warming_up);
  [[noreturn]] void fail_at(const AudioRun& run, int packet) const;

  const std::string& name_;
  const AudioIndex& index_;
  std::unique_ptr<PacketReader> packets_;
  std::unique_ptr<AudioDecoder> decoder_;
  int started_at_ = 0;
  int next_packet_ = 0;
  std::int64_t position_ = 0;  // After the decoder's frames.
  int last_bad_packet_ = -1;
  std::string complaint_;
};

/// Adds what AudioTrack::read() is likely to read of the file.
void add_run_ranges(const AudioIndex& index, const AudioRun& run, std::int64_t from, std::int64_t to,
                    std::vector<ByteRange>& ranges);

}  // namespace stoker
