#include "media/audio_scan.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "media/demuxer.h"
#include "media/limits.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

bool is_any(const Demuxer& demuxer, std::initializer_list<std::string_view> formats) {
  return std::any_of(formats.begin(), formats.end(),
                     [&](std::string_view format) { return demuxer.is(format); });
}

bool is_tag(ByteView bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.starts_with("ID3") || text.starts_with("TAG") || text.starts_with("APETAGEX") ||
         text.starts_with("OpusHead") || text.starts_with("OpusTags");
}

// The bits of a frame's header that decide its rate and length. Nothing if it starts with no such header.
std::optional<int> frame_format(AVCodecID codec, ByteView bytes) {
  if (bytes.size() < 7) return std::nullopt;
  const int sync = bytes[0] << 8 | bytes[1];
  const bool mpeg = codec == AV_CODEC_ID_MP1 || codec == AV_CODEC_ID_MP2 || codec == AV_CODEC_ID_MP3;
  if (mpeg && sync >= 0xffe0) return (bytes[1] & 0x1e) << 8 | (bytes[2] & 0x0c);
  if (codec == AV_CODEC_ID_AAC && sync >= 0xfff0) return (bytes[2] & 0x3c) | (bytes[6] & 3);
  if (codec == AV_CODEC_ID_AC3 && sync == 0x0b77) return bytes[4] & 0xc0;
  if (codec == AV_CODEC_ID_EAC3 && sync == 0x0b77) return bytes[4] & 0xf0;
  return std::nullopt;
}

// From the first two bytes, as in section 3 of RFC 6716.
int opus_samples(ByteView bytes) {
  constexpr int kMaxSamples = 5760;
  if (bytes.empty() || is_tag(bytes)) return 0;
  const int mode = bytes[0] >> 3, code = bytes[0] & 3;
  const int size = mode < 12   ? std::array{480, 960, 1920, 2880}[mode & 3]
                   : mode < 16 ? 480 << (mode & 1)
                               : 120 << (mode & 3);
  const int frames = code == 0 ? 1 : code < 3 ? 2 : bytes.size() > 1 ? bytes[1] & 63 : 1;
  return std::clamp(size * frames, size, kMaxSamples);
}

// Finds packets in the file, where they are in one piece after a short header at most.
class Locator {
 public:
  explicit Locator(const ByteSource& source) : source_(source) {}

  std::optional<std::int64_t> find(const AVPacket& packet) {
    constexpr int kMaxHeaderBytes = 96;
    // The frames of one Matroska block or one AVI chunk share its position, or have none.
    const bool follows = packet.pos < 0 || packet.pos == std::exchange(last_pos_, packet.pos);
    const std::int64_t from = follows ? end_ : packet.pos;
    const ByteView bytes = at(from, packet.size + kMaxHeaderBytes);
    const auto found = std::search(bytes.begin(), bytes.end(), packet.data, packet.data + packet.size);
    if (found == bytes.end()) return std::nullopt;
    end_ = from + (found - bytes.begin()) + packet.size;
    return end_ - packet.size;
  }

  /// Up to `size` bytes, which last until the next call.
  ByteView at(std::int64_t offset, std::size_t size) {
    constexpr std::size_t kWindowBytes = 32 << 10;
    if (offset < begin_ || offset - begin_ + size > window_.size()) {
      window_.resize(std::max(size, kWindowBytes));
      window_.resize(source_.read_at(begin_ = offset, std::as_writable_bytes(std::span(window_))));
    }
    const ByteView rest = ByteView(window_).subspan(offset - begin_);
    return rest.first(std::min(size, rest.size()));
  }

 private:
  const ByteSource& source_;
  Bytes window_;
  std::int64_t begin_ = 0;
  std::int64_t last_pos_ = -1;
  std::int64_t end_ = 0;
};

class Scanner {
 public:
  explicit Scanner(const std::shared_ptr<ByteSource>& source)
      : source_(*source), demuxer_(source, AVMEDIA_TYPE_AUDIO) {}

  AudioScan run() {
    const bool header_suffices = is_any(demuxer_, {"mp4", "wav"});
    // Probing replaces a missing length with a guess.
    if (const AVFormatContext& format = demuxer_.format();
        is_any(demuxer_, {"mp3", "flac"}) && format.nb_streams > 0) {
      const AVStream& first = *format.streams[0];
      if (first.duration > 0)
        scan_.declared_seconds = static_cast<double>(first.duration) * av_q2d(first.time_base);
    }
    // Probing reads ahead, and may be the one to meet the damage.
    scan_.every_gap_is_loss = (!header_suffices && demuxer_.probe_streams()) || demuxer_.is("flac");
    index_.has_video = demuxer_.has_video();
    stream_ = demuxer_.choose_best();
    if (stream_ == nullptr) demuxer_.fail("has no audio track");

    if (demuxer_.is("mp4") && stream_->codecpar->codec_id != AV_CODEC_ID_OPUS) {
      list_mp4_packets();
    } else if (!demuxer_.is("wav") || !list_wav_blocks()) {
      read_all_packets();
    }
    if (scan_.packets.empty()) demuxer_.fail("has an audio track, but no samples in it");
    describe_stream();
    return std::move(scan_);
  }

 private:
  AVCodecID codec_id() const { return stream_->codecpar->codec_id; }

  int pcm_frame_bytes() const {
    return is_pcm(codec_id())
               ? av_get_exact_bits_per_sample(codec_id()) / 8 * stream_->codecpar->ch_layout.nb_channels
               : 0;
  }

  void describe_stream() {
    const AVCodecParameters& codec = *stream_->codecpar;
    if (codec.ch_layout.nb_channels > kMaxChannels || codec.sample_rate > kMaxSampleRate) {
      throw DataError(
          source_.name(),
          fmt::format("its audio has {} channels at {} Hz, past the limits of {} and {}",
                      codec.ch_layout.nb_channels, codec.sample_rate, kMaxChannels, kMaxSampleRate));
    }
    index_.codec = {codec.codec_id,
                    codec.codec_tag,
                    codec.sample_rate,
                    codec.ch_layout.nb_channels,
                    codec.ch_layout.order == AV_CHANNEL_ORDER_NATIVE ? codec.ch_layout.u.mask : 0,
                    codec.block_align,
                    codec.bits_per_coded_sample,
                    codec.bit_rate,
                    Bytes(codec.extradata, codec.extradata + codec.extradata_size)};
    index_.stream = stream_->index;
    index_.truncated = index_.truncated || demuxer_.is_shorter_than_its_riff();
    scan_.tick_seconds =
        stream_->time_base.num > 0 && stream_->time_base.den > 0 ? av_q2d(stream_->time_base) : 0;
    scan_.counted = pcm_frame_bytes() > 0 || codec.codec_id == AV_CODEC_ID_OPUS;
    scan_.loose_durations = demuxer_.is("mp4") && codec.codec_id == AV_CODEC_ID_AAC;
    scan_.has_own_times = has_own_times() && scan_.tick_seconds > 0;
    scan_.max_gap_seconds = (demuxer_.format().iformat->flags & AVFMT_TS_DISCONT) != 0 ? 10 : 3600;
  }

  bool has_own_times() const {
    return is_any(demuxer_, {"mp4", "matroska", "mpegts", "mpeg", "flv", "nut", "ogg", "flac", "asf"});
  }

  void add(const Packet& place, const ScannedAudioPacket& facts) {
    if (index_.packet_count() == kMaxFrames || place.size > kMaxPacketBytes) {
      throw DataError(source_.name(),
                      fmt::format("its audio is past the limits of {} packets and {} bytes in one",
                                  kMaxFrames, kMaxPacketBytes));
    }
    index_.packets.push_back(place);
    scan_.packets.push_back(facts);
  }

  void record(const AVPacket& packet) {
    const auto side_data = [&](AVPacketSideDataType type) {
      std::size_t size = 0;
      const std::uint8_t* data = av_packet_get_side_data(&packet, type, &size);
      return ByteView(data, data == nullptr ? 0 : size);
    };
    for (const auto type : {AV_PKT_DATA_NEW_EXTRADATA, AV_PKT_DATA_PARAM_CHANGE}) {
      const ByteView data = side_data(type);
      if (data.empty()) continue;
      index_.side_data.push_back({index_.packet_count(), type, Bytes(data.begin(), data.end())});
      scan_.uniform = false;
    }
    const int frame_bytes = pcm_frame_bytes();
    add({.offset = packet.pos,
         .size = frame_bytes > 0 ? packet.size - packet.size % frame_bytes : packet.size},
        {.pts = sane_time(packet.pts != AV_NOPTS_VALUE ? packet.pts : packet.dts),
         .duration = std::max<std::int64_t>(sane_time(packet.duration), 0),
         .samples = frame_bytes > 0 ? packet.size / frame_bytes : 0,
         .trim = Trim::parse(side_data(AV_PKT_DATA_SKIP_SAMPLES)),
         .cut = (packet.flags & AV_PKT_FLAG_DISCARD) != 0,
         .suspect = (packet.flags & AV_PKT_FLAG_CORRUPT) != 0});
  }

  void list_mp4_packets() {
    demuxer_.skip_payloads(*stream_);
    while (demuxer_.read(*packet_).found) {
      if (packet_->stream_index != stream_->index) continue;
      if (packet_->pos < 0 || std::cmp_greater(packet_->pos + packet_->size, source_.size()) ||
          (packet_->flags & AV_PKT_FLAG_CORRUPT) != 0) {
        break;
      }
      record(*packet_);
    }
    index_.truncated = index_.packet_count() < avformat_index_get_entries_count(stream_);
  }

  // Uncompressed samples lie in one piece, so where they start and how many there are is all there is to
  // learn.
  bool list_wav_blocks() {
    constexpr std::int64_t kBlockBytes = 32 << 10;
    if (!demuxer_.read(*packet_).found) return false;
    first_packet_waits_ = true;
    const std::int64_t frame_bytes = pcm_frame_bytes(), samples = stream_->duration, start = packet_->pos;
    if (frame_bytes == 0 || frame_bytes != stream_->codecpar->block_align || frame_bytes > kBlockBytes ||
        start < 0 || samples <= 0 ||
        samples > (static_cast<std::int64_t>(source_.size()) - start) / frame_bytes || index_.has_video) {
      return false;
    }
    for (std::int64_t first = 0, step = kBlockBytes / frame_bytes; first < samples; first += step) {
      const std::int64_t count = std::min(step, samples - first);
      add({.offset = start + first * frame_bytes, .size = static_cast<std::int32_t>(count * frame_bytes)},
          {.samples = count});
    }
    return true;
  }

  void read_all_packets() {
    const std::vector<AVIndexEntry> avi_chunks = list_avi_chunks();
    Locator locator(source_);
    std::optional<std::vector<std::int64_t>> offsets{std::in_place};
    for (;;) {
      const Demuxer::Read read =
          std::exchange(first_packet_waits_, false) ? Demuxer::Read{.found = true} : demuxer_.read(*packet_);
      if (read.troubled && !scan_.packets.empty()) scan_.packets.back().suspect = true;
      if (!read.found) {
        index_.truncated = index_.truncated || (read.troubled && !is_any(demuxer_, {"mp3", "aac"}));
        break;
      }
      if (packet_->stream_index != stream_->index) continue;
      record(*packet_);
      inspect({packet_->data, static_cast<std::size_t>(packet_->size)});
      index_.marks.push_back({packet_->dts, XXH3_64bits(packet_->data, packet_->size)});
      if (packet_->pos >= 0) index_.truncated = demuxer_.ends_inside_transport_packet(*packet_);
      if (const auto offset = offsets ? locator.find(*packet_) : std::nullopt) {
        offsets->push_back(*offset);
      } else {
        offsets.reset();
      }
    }
    note_holes();
    note_missing_chunks(avi_chunks);
    if (offsets) {
      for (int i = 0; i < index_.packet_count(); ++i) index_.packets[i].offset = (*offsets)[i];
      index_.marks = {};
      if (demuxer_.is("aac")) note_skipped_bytes(locator);
    }
    // Without times of their own, nothing tells where the packets after a loss belong.
    if (!has_own_times()) {
      for (int i = first_loss_; i < index_.packet_count(); ++i) index_.packets[i].set(Packet::kDamaged);
    }
  }

  void inspect(ByteView bytes) {
    ScannedAudioPacket& packet = scan_.packets.back();
    if (codec_id() == AV_CODEC_ID_OPUS) packet.samples = opus_samples(bytes);
    if (codec_id() == AV_CODEC_ID_VORBIS && ((!bytes.empty() && (bytes[0] & 1) != 0) || !scan_.uniform)) {
      scan_.has_header_packets = packet.tag = true;
    }
    const std::optional<int> format = frame_format(codec_id(), bytes);
    if (format) {
      scan_.uniform = scan_.uniform && format == frame_format_.value_or(*format);
      frame_format_ = format;
      // Bytes that are no frame are a loss only if frames follow them.
      if (junk_) note_loss(*std::exchange(junk_, std::nullopt));
    } else if (frame_format_ && is_tag(bytes)) {
      packet.tag = true;
      scan_.uniform = false;
    } else if (frame_format_ && !junk_) {
      junk_ = index_.packet_count() - 1;
    }
  }

  // Something is missing just before `packet`, perhaps from the end of the one before.
  void note_loss(int packet) {
    for (const int near : {std::max(packet - 1, 0), packet}) {
      scan_.packets[near].suspect = true;
      index_.packets[near].set(Packet::kDamaged);
      first_loss_ = std::min(first_loss_, near);
    }
  }

  // Calls `visit` with each two successive packets that have a place in the file.
  void each_placed_pair(auto visit) const {
    for (int i = 1, previous = 0; i < index_.packet_count(); ++i) {
      if (index_.packets[i].offset <= index_.packets[previous].offset) continue;
      visit(std::exchange(previous, i), i);
    }
  }

  void note_holes() {
    const std::set<std::int64_t>& holes = demuxer_.holes();
    each_placed_pair([&](int first, int second) {
      const auto hole = holes.lower_bound(index_.packets[first].offset);
      if (hole != holes.end() && *hole < index_.packets[second].offset) scan_.packets[first].suspect = true;
    });
  }

  std::vector<AVIndexEntry> list_avi_chunks() const {
    std::vector<AVIndexEntry> chunks(demuxer_.is("avi") ? avformat_index_get_entries_count(stream_) : 0);
    for (int i = 0; i < std::ssize(chunks); ++i) chunks[i] = *avformat_index_get_entry(stream_, i);
    return chunks;
  }

  // FFmpeg passes over damage in an AVI without a word. The file's own index tells how many bytes were there.
  void note_missing_chunks(const std::vector<AVIndexEntry>& chunks) {
    auto chunk = chunks.begin();
    each_placed_pair([&](int first, int second) {
      std::int64_t missing = 0;
      for (; chunk != chunks.end() && chunk->pos + chunk->size < index_.packets[second].offset; ++chunk) {
        if (chunk->pos + 8 >= index_.packets[first].offset) missing += chunk->size;
      }
      for (int i = first; i < second; ++i) missing -= index_.packets[i].size;
      if (missing > index_.packets[first].size / 2) note_loss(second);
    });
  }

  // So it does in ADTS, where only tags belong between frames.
  void note_skipped_bytes(Locator& locator) {
    each_placed_pair([&](int first, int second) {
      const std::int64_t end = index_.packets[first].offset + index_.packets[first].size;
      if (end < index_.packets[second].offset && !is_tag(locator.at(end, 8))) note_loss(second);
    });
  }

  const ByteSource& source_;
  Demuxer demuxer_;
  AVStream* stream_ = nullptr;
  const OwnedPacket packet_ = make_packet();
  bool first_packet_waits_ = false;
  AudioScan scan_;
  AudioIndex& index_ = scan_.index;
  std::optional<int> frame_format_;
  std::optional<int> junk_;
  int first_loss_ = INT32_MAX;
};

}  // namespace

AudioScan scan_audio(const std::shared_ptr<ByteSource>& source) { return Scanner(source).run(); }

}  // namespace stoker
