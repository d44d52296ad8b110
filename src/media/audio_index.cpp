#include "media/audio_index.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "media/audio_scan.h"
#include "media/diagnosis.h"
#include "media/limits.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

// Learns each packet's samples and rate, decoding as few as it can.
class SampleCounter {
 public:
  SampleCounter(const std::shared_ptr<ByteSource>& source, AudioScan& scan)
      : source_(*source),
        scan_(scan),
        index_(scan.index),
        reader_(make_packet_reader(source, index_)),
        decoder_(index_.codec, source->name()) {}

  void run() {
    const int count = index_.packet_count();
    // A recording may begin in the middle of a frame.
    int packet = 0;
    for (int heard = 0; packet < count && heard < (scan_.counted ? 1 : kEdgePackets); ++packet) {
      heard += decode(packet, packet + kEdgePackets) ? 1 : 0;
    }
    if (index_.rate == 0) {
      const std::string detail = decoder_.complaint().empty() ? "" : " (" + decoder_.complaint() + ")";
      throw DataError(
          source_.name(),
          diagnose_unreadable(source_, "sound file").value_or("has no audio that can be decoded" + detail));
    }
    if (scan_.counted) {
      for (; packet < count; ++packet) scan_.packets[packet].rate = index_.rate;
      return;
    }
    if (const int end = count - kEdgePackets; packet < end && are_alike(packet - 1, end)) {
      for (const ScannedAudioPacket& model = scan_.packets[packet - 1]; packet < end; ++packet) {
        scan_.packets[packet].samples = model.samples;
        scan_.packets[packet].rate = model.rate;
      }
    }
    for (; packet < count; ++packet) decode(packet, count - 1);
    fill_in_for_rejected();
  }

 private:
  static constexpr int kEdgePackets = 3;

  // True if it gave samples.
  bool decode(int number, int last) {
    poll_interrupt();
    ScannedAudioPacket& packet = scan_.packets[number];
    const bool accepted = decoder_.decode(reader_->read(number, last).bytes,
                                          side_data_for(index_, number, number), packet.trim);
    if (number + 1 == index_.packet_count()) decoder_.drain();
    if (!accepted && !packet.tag) rejected_.push_back(number);
    const bool heard = accepted && decoder_.sample_count() > 0;
    if (!heard || !scan_.counted) packet.samples = heard ? decoder_.sample_count() : 0;
    packet.trim = decoder_.trim();
    if (!heard) return false;
    const AVFrame& frame = *decoder_.frames().front();
    packet.rate = frame.sample_rate;
    if (index_.rate == 0) {
      index_.rate = frame.sample_rate;
      index_.channels = frame.ch_layout.nb_channels;
    }
    return true;
  }

  bool are_alike(int first, int end) const {
    const auto with_steady_frames = {AV_CODEC_ID_AAC, AV_CODEC_ID_MP3,  AV_CODEC_ID_MP2,  AV_CODEC_ID_MP1,
                                     AV_CODEC_ID_AC3, AV_CODEC_ID_EAC3, AV_CODEC_ID_FLAC, AV_CODEC_ID_ALAC};
    if (!scan_.uniform || std::find(with_steady_frames.begin(), with_steady_frames.end(),
                                    index_.codec.codec_id) == with_steady_frames.end()) {
      return false;
    }
    const double seconds = static_cast<double>(scan_.packets[first].samples) / scan_.packets[first].rate;
    return std::all_of(&scan_.packets[first], &scan_.packets[end], [&](const ScannedAudioPacket& packet) {
      const double error = std::abs(static_cast<double>(packet.duration) * scan_.tick_seconds - seconds);
      return !packet.suspect && !packet.trim.any() && (scan_.loose_durations || error < scan_.tick_seconds);
    });
  }

  // Between two that were heard, a rejected packet is damage, and is taken to be as long as the one before.
  void fill_in_for_rejected() {
    int last_heard = index_.packet_count() - 1;
    while (scan_.packets[last_heard].samples == 0) --last_heard;
    for (const int number : rejected_) {
      if (number == 0 || number > last_heard || scan_.packets[number - 1].samples == 0) continue;
      ScannedAudioPacket& packet = scan_.packets[number];
      packet.samples = scan_.packets[number - 1].samples;
      packet.rate = scan_.packets[number - 1].rate;
      packet.suspect = true;
      index_.packets[number].set(Packet::kDamaged);
    }
    // One may be a tag or a frame cut in half, but more have taken the track's end with them.
    if (rejected_.end() - std::upper_bound(rejected_.begin(), rejected_.end(), last_heard) > 1 &&
        scan_.has_own_times) {
      index_.truncated = true;
    }
  }

  const ByteSource& source_;
  AudioScan& scan_;
  AudioIndex& index_;
  std::unique_ptr<PacketReader> reader_;
  AudioDecoder decoder_;
  std::vector<int> rejected_;
};

// Puts the samples that are played in their places. They follow one another for as long as the timestamps
// roughly agree, since those are rounded and often jitter.
class RunBuilder {
 public:
  explicit RunBuilder(AudioScan& scan) : scan_(scan), index_(scan.index), runs_(index_.runs) {}

  void run() {
    std::int64_t to_skip = 0;
    index_.positions.reserve(scan_.packets.size() + 1);
    index_.positions.push_back(0);
    for (int number = 0; number < index_.packet_count(); ++number) {
      const ScannedAudioPacket& packet = scan_.packets[number];
      if (packet.trim.front > 0) to_skip = packet.trim.front;
      const std::int64_t skipped = std::min(to_skip, packet.samples);
      to_skip -= skipped;
      std::int64_t count = packet.cut ? 0 : packet.samples - skipped;
      if (packet.trim.back <= count) count -= packet.trim.back;
      if (count > 0) place(number, skipped, count);
      index_.positions.push_back(index_.positions.back() + packet.samples);
    }
  }

  double end_seconds() const {
    if (runs_.empty()) return 0;
    return static_cast<double>(runs_.back().start) / index_.rate +
           static_cast<double>(runs_.back().count) / runs_.back().rate;
  }

 private:
  static constexpr double kJitterSeconds = 0.03;
  static constexpr double kRoundingSeconds = 0.0011;
  static constexpr double kMaxOverlapSeconds = 1;
  // A program or transport stream gives a time only to every so many frames.
  static constexpr int kSuspectReach = 64;

  void place(int number, std::int64_t skipped, std::int64_t count) {
    const ScannedAudioPacket& packet = scan_.packets[number];
    const std::int64_t position = index_.positions.back() + skipped;
    const Jump jump = jump_at(number, drift_at(number, skipped));
    if (jump.seconds == 0 && !runs_.empty() && runs_.back().rate == packet.rate &&
        runs_.back().position + runs_.back().count == position) {
      runs_.back().count += count;
    } else {
      begin_run({std::llround(std::max(end_seconds() + jump.seconds, 0.0) * index_.rate), position, count,
                 packet.rate, jump.loss});
    }
  }

  // How much later the packet's timestamp is than the end of the samples before it.
  double drift_at(int number, std::int64_t skipped) {
    const ScannedAudioPacket& packet = scan_.packets[number];
    if (packet.pts == kNoTime) return last_drift_;
    const double origin = seconds_of(packet) + static_cast<double>(skipped) / packet.rate - end_seconds();
    if (!std::exchange(has_clock_, true)) {
      clock_ = origin;
      index_.origin_microseconds = std::llround(std::clamp(origin, -1e12, 1e12) * 1e6);
    }
    const double drift = scan_.has_own_times ? origin - clock_ : 0;
    if (drift <= scan_.max_gap_seconds && drift >= -kMaxOverlapSeconds) return drift;
    if (lasts(number, drift)) clock_ = origin;
    return 0;
  }

  struct Jump {
    double seconds = 0;
    bool loss = false;
  };

  Jump jump_at(int number, double drift) {
    const ScannedAudioPacket& packet = scan_.packets[number];
    // The times of codecs with frames of many lengths are often off by part of a frame.
    const bool rough =
        index_.codec.codec_id == AV_CODEC_ID_VORBIS || index_.codec.codec_id == AV_CODEC_ID_WMAV2;
    const double frame = static_cast<double>(rough ? 2048 : packet.samples) / packet.rate;
    const bool beyond_jitter = std::abs(drift) > kJitterSeconds + (rough ? frame : 0);
    const double step = drift - last_drift_;
    const bool sudden = std::abs(step) > std::max(frame / 2, 2 * scan_.tick_seconds);
    if (!beyond_jitter && !sudden) last_drift_ = drift;
    if ((!beyond_jitter && !sudden) || !lasts(number, step)) return {};

    const double whole_frames = std::round(step / frame) * frame;
    const bool whole = !rough && std::abs(step - whole_frames) <= kRoundingSeconds + std::abs(step) / 1000;
    const std::optional<int> suspect = first_suspect_near(number);
    if (sudden &&
        (suspect || scan_.every_gap_is_loss || (scan_.loses_frames_silently && whole && step > 0))) {
      for (int i = std::max(std::min(suspect.value_or(number), number - 1), 0); i < number; ++i)
        index_.packets[i].set(Packet::kDamaged);
      // Counting frames is exact where timestamps are rounded.
      return {whole ? whole_frames : step, /*loss=*/true};
    }
    last_drift_ = beyond_jitter ? 0 : drift;
    return {beyond_jitter ? drift : 0};
  }

  // It takes the place of whatever it overlaps.
  void begin_run(AudioRun run) {
    while (!runs_.empty()) {
      AudioRun& last = runs_.back();
      last.count =
          std::min(last.count, av_rescale_rnd(run.start - last.start, last.rate, index_.rate, AV_ROUND_UP));
      if (last.count > 0) break;
      run.follows_loss = run.follows_loss || last.follows_loss;
      runs_.pop_back();
    }
    runs_.push_back(run);
  }

  double seconds_of(const ScannedAudioPacket& packet) const {
    return static_cast<double>(packet.pts) * scan_.tick_seconds;
  }

  // One stray timestamp moves nothing.
  bool lasts(int number, double step) const {
    if (number + 1 == index_.packet_count() || scan_.packets[number + 1].pts == kNoTime) return true;
    const ScannedAudioPacket& packet = scan_.packets[number];
    const double next_step = seconds_of(scan_.packets[number + 1]) - seconds_of(packet) -
                             static_cast<double>(packet.samples) / packet.rate;
    return std::abs(next_step) <= std::abs(step + next_step);
  }

  std::optional<int> first_suspect_near(int number) const {
    for (int i = std::max(number - kSuspectReach, 0); i < std::min(number + 2, index_.packet_count()); ++i) {
      if (scan_.packets[i].suspect) return i;
    }
    return std::nullopt;
  }

  AudioScan& scan_;
  AudioIndex& index_;
  std::vector<AudioRun>& runs_;
  bool has_clock_ = false;
  double clock_ = 0;  // What the file's clock, as it now runs, would have said at the first sample.
  double last_drift_ = 0;
};

}  // namespace

AudioIndex build_audio_index(const std::shared_ptr<ByteSource>& source) {
  constexpr double kMaxPaddingSeconds = 0.5;
  const LogCapture quiet;  // Also for what FFmpeg says as things are closed.
  AudioScan scan = scan_audio(source);
  SampleCounter(source, scan).run();
  RunBuilder builder(scan);
  builder.run();
  AudioIndex& index = scan.index;
  if (index.runs.empty()) throw DataError(source->name(), "has an audio track, but no samples in it");
  if (std::max(index.positions.back(), index.runs.back().start) > kMaxSamples) {
    throw DataError(source->name(), fmt::format("has more samples than the limit of {}", kMaxSamples));
  }
  index.truncated = index.truncated || scan.declared_seconds > builder.end_seconds() + kMaxPaddingSeconds;
  plan_restarts(index);
  if (scan.has_header_packets) index.restart = Restart::kNever;
  index.packets.shrink_to_fit();
  index.marks.shrink_to_fit();
  return std::move(index);
}

}  // namespace stoker
