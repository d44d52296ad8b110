#include "media/audio_scan.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include "media/audio_headers.h"
#include "media/demuxer.h"
#include "media/limits.h"
#include "media/raw_bytes.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

bool is_any(const Demuxer& demuxer, std::initializer_list<std::string_view> formats) {
  return std::any_of(formats.begin(), formats.end(),
                     [&](std::string_view format) { return demuxer.is(format); });
}

ByteView as_bytes(const std::string& text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

// Pages have a header of 27 bytes, and then the sizes of their segments.
bool ends_inside_ogg_page(const ByteSource& source) {
  constexpr std::uint64_t kLongestPage = 65307, kHeaderBytes = 27;
  const std::string tail =
      read_text(source, source.size() - std::min(source.size(), kLongestPage), kLongestPage);
  const std::size_t start = tail.rfind("OggS");
  if (start == std::string::npos) return false;
  const ByteView page = as_bytes(tail).subspan(start);
  if (page.size() < kHeaderBytes || page.size() < kHeaderBytes + page[kHeaderBytes - 1]) return true;
  const ByteView sizes = page.subspan(kHeaderBytes, page[kHeaderBytes - 1]);
  return page.size() < std::accumulate(sizes.begin(), sizes.end(), kHeaderBytes + sizes.size());
}

// Stands between the demuxer and the file, and finds packets in the bytes that were just read. For one
// thread.
class Locator final : public ByteSource {
 public:
  explicit Locator(std::shared_ptr<ByteSource> source) : source_(std::move(source)) {}

  const std::string& name() const override { return source_->name(); }
  std::uint64_t size() const override { return source_->size(); }
  bool has_latency() const override { return source_->has_latency(); }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    constexpr std::size_t kKeptBytes = 1 << 20;
    const std::size_t count = source_->read_at(offset, out);
    const std::size_t kept = offset != recent_end_             ? 0
                             : recent_.size() > 2 * kKeptBytes ? kKeptBytes
                                                               : recent_.size();
    recent_.erase(0, recent_.size() - kept);
    recent_.append(reinterpret_cast<const char*>(out.data()), count);
    recent_end_ = offset + count;
    return count;
  }

  /// Where the packet is, if it is there in one piece, after a short header at most.
  /// The positions in a `bare` stream leave out what the demuxer skipped, which may be much.
  std::optional<std::int64_t> find(const AVPacket& packet, bool bare) {
    constexpr std::size_t kMaxHeaderBytes = 96, kMaxSkippedBytes = 16 << 20;
    // The frames of one Matroska block or one AVI chunk share its position, or have none.
    const bool follows =
        (bare && found_end_ > 0) || packet.pos < 0 || packet.pos == std::exchange(last_pos_, packet.pos);
    const std::uint64_t from = follows ? found_end_ : packet.pos;
    const std::string_view wanted(reinterpret_cast<const char*>(packet.data), packet.size);
    const std::size_t reach = wanted.size() + kMaxHeaderBytes;
    std::size_t skip = std::string::npos;
    if (from < recent_end_ && recent_end_ - from <= recent_.size()) {
      skip = std::string_view(recent_).substr(recent_.size() - (recent_end_ - from), reach).find(wanted);
    }
    if (skip == std::string::npos) skip = read_text(*source_, from, reach).find(wanted);
    for (std::size_t far = 4 << 10; bare && skip == std::string::npos && far <= kMaxSkippedBytes; far *= 8) {
      skip = read_text(*source_, from, reach + far).find(wanted);
    }
    if (skip == std::string::npos) return std::nullopt;
    found_end_ = from + skip + wanted.size();
    return from + skip;
  }

 private:
  std::shared_ptr<ByteSource> source_;
  mutable std::string recent_;
  mutable std::uint64_t recent_end_ = 0;
  std::int64_t last_pos_ = -1;
  std::uint64_t found_end_ = 0;
};

class Scanner {
 public:
  explicit Scanner(const std::shared_ptr<ByteSource>& source)
      : source_(*source),
        locator_(std::make_shared<Locator>(source)),
        demuxer_(locator_, AVMEDIA_TYPE_AUDIO) {}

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

  // At the first packet: some demuxers learn it only then, and a joined file changes it later.
  void describe_codec() {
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
  }

  void describe_stream() {
    index_.stream = stream_->index;
    index_.stream_id = stream_->id;
    index_.truncated = index_.truncated || demuxer_.is_shorter_than_its_riff();
    scan_.tick_seconds =
        stream_->time_base.num > 0 && stream_->time_base.den > 0 ? av_q2d(stream_->time_base) : 0;
    scan_.counted = pcm_frame_bytes() > 0 || codec_id() == AV_CODEC_ID_OPUS;
    scan_.loose_durations = demuxer_.is("mp4") && codec_id() == AV_CODEC_ID_AAC;
    scan_.has_own_times = has_own_times() && scan_.tick_seconds > 0 && !scan_.has_header_packets;
    scan_.loses_frames_silently = is_any(demuxer_, {"mpegts", "mpeg"});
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
    if (index_.packets.empty()) describe_codec();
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
    const bool is_adts = demuxer_.is("aac");
    const std::vector<AVIndexEntry> avi_chunks = list_avi_chunks();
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
      if (const auto offset = offsets ? locator_->find(*packet_, is_adts) : std::nullopt) {
        offsets->push_back(*offset);
      } else {
        offsets.reset();
      }
    }
    if (last_is_partial_) scan_.packets.back().cut = true;
    if (demuxer_.is("ogg") && ends_inside_ogg_page(source_)) index_.truncated = true;
    note_holes();
    note_missing_chunks(avi_chunks);
    if (offsets) {
      for (int i = 0; i < index_.packet_count(); ++i) index_.packets[i].offset = (*offsets)[i];
      index_.marks = {};
      if (is_adts) note_skipped_bytes();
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
    if (const auto header = parse_frame_header(codec_id(), bytes)) {
      inspect_frame(*header, bytes);
    } else if (frame_format_) {
      inspect_junk(bytes);
    }
  }

  void inspect_frame(const FrameHeader& header, ByteView bytes) {
    scan_.uniform = scan_.uniform && header.format == frame_format_.value_or(header.format);
    frame_format_ = header.format;
    // Bytes that are no frame are a loss only if frames follow them.
    if (junk_) note_loss(*junk_);
    junk_.reset();
    last_is_partial_ = std::cmp_less(bytes.size(), header.size);
    if (last_is_partial_) junk_ = index_.packet_count() - 1;
    if (header.size == 0 || std::cmp_less_equal(bytes.size(), header.size)) return;
    scan_.uniform = false;
    if (!parse_frame_header(codec_id(), bytes.subspan(header.size))) inspect_junk(bytes.subspan(header.size));
  }

  void inspect_junk(ByteView bytes) {
    last_is_partial_ = false;
    if (starts_with_tag(bytes)) {
      scan_.packets.back().tag = true;
      scan_.uniform = false;
    } else if (!junk_) {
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
  void note_skipped_bytes() {
    each_placed_pair([&](int first, int second) {
      const std::int64_t end = index_.packets[first].offset + index_.packets[first].size;
      if (end < index_.packets[second].offset && !starts_with_tag(as_bytes(read_text(source_, end, 8))))
        note_loss(second);
    });
  }

  const ByteSource& source_;
  std::shared_ptr<Locator> locator_;
  Demuxer demuxer_;
  AVStream* stream_ = nullptr;
  const OwnedPacket packet_ = make_packet();
  bool first_packet_waits_ = false;
  AudioScan scan_;
  AudioIndex& index_ = scan_.index;
  std::optional<int> frame_format_;
  std::optional<int> junk_;
  bool last_is_partial_ = false;
  int first_loss_ = INT32_MAX;
};

}  // namespace

AudioScan scan_audio(const std::shared_ptr<ByteSource>& source) { return Scanner(source).run(); }

}  // namespace stoker
