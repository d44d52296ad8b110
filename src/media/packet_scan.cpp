#include "media/packet_scan.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "media/diagnosis.h"
#include "media/limits.h"
#include "media/packet_reader.h"
#include "media/video_format.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

void check_packet_count(std::int64_t count, const std::string& name) {
  if (count > kMaxFrames)
    throw DataError(name, fmt::format("has more frames than the limit of {}", kMaxFrames));
}

PacketScan begin_scan(const Demuxer& demuxer, const AVStream& stream, const std::string& name) {
  check_packet_count(avformat_index_get_entries_count(&stream), name);
  PacketScan scan{.has_packet_table = demuxer.is("mp4")};
  VideoIndex& index = scan.index;
  describe_stream(stream, index, name);
  index.stream = stream.index;
  index.stream_id = stream.id;
  const std::span tracks(demuxer.format().streams, demuxer.format().nb_streams);
  index.has_raw_track = std::any_of(tracks.begin(), tracks.end(), [](const AVStream* track) {
    const AVCodecParameters& other = *track->codecpar;
    return other.codec_type != AVMEDIA_TYPE_VIDEO &&
           (other.codec_type != AVMEDIA_TYPE_AUDIO || av_get_exact_bits_per_sample(other.codec_id) > 0);
  });

  const auto positive = [](AVRational value) { return value.num > 0 && value.den > 0; };
  const AVRational tick = positive(stream.time_base) ? stream.time_base : AVRational{1, 25};
  const AVRational rate = positive(stream.avg_frame_rate) ? stream.avg_frame_rate
                          : positive(stream.r_frame_rate) ? stream.r_frame_rate
                                                          : AVRational{25, 1};
  index.tick_numerator = tick.num;
  index.tick_denominator = tick.den;

  scan.clock.nominal_step =
      std::clamp<std::int64_t>(av_rescale_q(1, av_inv_q(rate), tick), 1, scan.clock.max_step / 4);
  if ((demuxer.format().iformat->flags & AVFMT_TS_DISCONT) != 0) {
    scan.clock.max_step = std::max<std::int64_t>(av_rescale_q(10, {1, 1}, tick), 4 * scan.clock.nominal_step);
  }
  return scan;
}

void record(const AVPacket& packet, PacketScan& scan, const std::string& name) {
  VideoIndex& index = scan.index;
  check_packet_count(index.packet_count() + 1, name);
  if (packet.size > kMaxPacketBytes) {
    throw DataError(
        name, fmt::format("has a packet of {} bytes, past the limit of {}", packet.size, kMaxPacketBytes));
  }
  for (const auto type : {AV_PKT_DATA_PALETTE, AV_PKT_DATA_NEW_EXTRADATA, AV_PKT_DATA_PARAM_CHANGE}) {
    std::size_t size = 0;
    if (const std::uint8_t* data = av_packet_get_side_data(&packet, type, &size)) {
      index.side_data.push_back({index.packet_count(), type, Bytes(data, data + size)});
      scan.regular = false;
    }
  }
  index.packets.push_back({.offset = packet.pos, .size = packet.size});
  index.packets.back().set(Packet::kKey, (packet.flags & AV_PKT_FLAG_KEY) != 0);
  scan.packets.push_back({.pts = sane_time(packet.pts),
                          .dts = sane_time(packet.dts),
                          .duration = std::max<std::int64_t>(sane_time(packet.duration), 0),
                          .cut = (packet.flags & AV_PKT_FLAG_DISCARD) != 0,
                          .corrupt = (packet.flags & AV_PKT_FLAG_CORRUPT) != 0});
  // An MPEG-4 packet this small may say "nothing changed", for which FFmpeg shows no picture.
  if (index.codec.codec_id == AV_CODEC_ID_MPEG4 && packet.size <= 19) scan.regular = false;
}

// Where a packet's bytes are in the file, if they are there in one piece, after a short header at most.
std::optional<std::int64_t> locate(const ByteSource& source, const AVPacket& packet, Bytes& scratch) {
  constexpr int kMaxHeaderBytes = 64;
  if (packet.pos < 0) return std::nullopt;
  scratch.resize(packet.size + kMaxHeaderBytes);
  const std::size_t size = source.read_at(packet.pos, std::as_writable_bytes(std::span(scratch)));
  for (std::size_t skip = 0; skip + packet.size <= size; ++skip) {
    if (packet.size == 0 || std::memcmp(&scratch[skip], packet.data, packet.size) == 0)
      return packet.pos + skip;
  }
  return std::nullopt;
}

[[noreturn]] void fail_without_video(const Demuxer& demuxer) {
  bool audio = false;
  bool cover = false;
  for (const AVStream* stream : std::span(demuxer.format().streams, demuxer.format().nb_streams)) {
    audio = audio || stream->codecpar->codec_type == AVMEDIA_TYPE_AUDIO;
    cover = cover || (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) != 0;
  }
  if (!audio) demuxer.fail("has no video stream");
  demuxer.fail(
      fmt::format("{}: {}", kAudioOnly, cover ? "its one picture is cover art" : "it has no video stream"));
}

// FFmpeg numbers an AVI's packets as it meets them, so after skipping damage it is behind without a word.
// The file's own index knows better.
class AviTimes {
 public:
  AviTimes(const Demuxer& demuxer, AVStream& stream) {
    if (!demuxer.is("avi")) return;
    for (int i = 0; i < avformat_index_get_entries_count(&stream); ++i) {
      const AVIndexEntry& entry = *avformat_index_get_entry(&stream, i);
      entries_.push_back({entry.pos + kChunkHeaderBytes, entry.timestamp});
    }
    // Without an index, the entries are only those of the packets that were probed.
    if (!std::is_sorted(entries_.begin(), entries_.end()) || entries_.empty() ||
        entries_.back().second + 16 < stream.nb_frames)
      entries_.clear();
  }

  bool has_index() const { return !entries_.empty(); }

  // True if packets were lost just before this one.
  bool correct(AVPacket& packet) {
    const auto entry = std::lower_bound(entries_.begin(), entries_.end(), std::pair{packet.pos, kNoTime});
    bool lost = false;
    if (entry != entries_.end() && entry->first == packet.pos && packet.dts != AV_NOPTS_VALUE) {
      lost = entry - entries_.begin() > next_;
      if (lost) behind_ = entry->second - packet.dts;
      next_ = entry - entries_.begin() + 1;
    }
    if (packet.dts != AV_NOPTS_VALUE) packet.dts += behind_;
    if (packet.pts != AV_NOPTS_VALUE) packet.pts += behind_;
    return lost;
  }

 private:
  static constexpr int kChunkHeaderBytes = 8;
  std::vector<std::pair<std::int64_t, std::int64_t>> entries_;  // Offset and time.
  std::ptrdiff_t next_ = 0;
  std::int64_t behind_ = 0;
};

// Judges from the packets' own headers whether their timestamps can stand for their pictures.
class RegularityCheck {
 public:
  explicit RegularityCheck(const CodecSetup& codec) : inspector_(codec), regular_(inspector_.knows_codec()) {}

  PacketFacts add(ByteView bytes, bool key) {
    const PacketFacts facts = inspector_.inspect(bytes);
    if (facts.irregular || facts.broken || (key && !facts.clean_start) || inspector_.has_hole(bytes, false)) {
      regular_ = false;
    }
    new_parameters_ = new_parameters_ || facts.new_parameters;
    in_band_ = in_band_ || facts.has_sequence_header;
    bare_key_ = bare_key_ || (key && !facts.has_sequence_header);
    b_pictures_ = b_pictures_ || facts.has_b_picture;
    return facts;
  }

  /// Parameters that come with the packets must come with every key.
  bool regular() const { return regular_ && !(new_parameters_ && bare_key_); }
  bool has_new_parameters() const { return new_parameters_; }
  bool has_parameters_in_packets() const { return in_band_; }
  bool has_key_without_parameters() const { return bare_key_; }
  Bytes parameter_sets(ByteView bytes) const { return inspector_.parameter_sets(bytes); }
  bool has_b_pictures() const { return b_pictures_; }

 private:
  BitstreamInspector inspector_;
  bool regular_;
  bool new_parameters_ = false;
  bool in_band_ = false;
  bool bare_key_ = false;
  bool b_pictures_ = false;
};

void keep_honoured_cuts(const std::shared_ptr<ByteSource>& source, PacketScan& scan) {
  const auto is_cut = [](const ScannedPacket& packet) { return packet.cut; };
  if (scan.index.packets.empty() || std::none_of(scan.packets.begin(), scan.packets.end(), is_cut)) return;
  const auto reader = make_packet_reader(source, scan.index);
  if (honours_cuts(scan.index.codec, reader->read(0, 0).bytes, source->name())) return;
  for (ScannedPacket& packet : scan.packets) packet.cut = false;
}

void keep_parameter_sets(Bytes sets, VideoIndex& index) {
  if (sets.empty() || (!index.side_data.empty() && index.side_data.back().bytes == sets)) return;
  index.side_data.push_back({index.packet_count() - 1, SideData::kParameterSets, std::move(sets)});
}

bool time_jumps_after(const PacketScan& scan, std::size_t packet) {
  for (std::size_t i = packet + 1; i < std::min(packet + 32, scan.packets.size()); ++i) {
    const std::int64_t before = scan.packets[i - 1].dts;
    const std::int64_t after = scan.packets[i].dts;
    if (before != kNoTime && after != kNoTime && after - before > scan.clock.nominal_step * 7 / 4)
      return true;
  }
  return false;
}

// Zeros after the last packet are only room that a recorder did not use. A program stream may be padded with
// them anywhere.
void mark_holes(const Demuxer& demuxer, PacketScan& scan) {
  const std::set<std::int64_t>& holes = demuxer.holes();
  const bool may_be_padding = demuxer.is("mpeg");
  std::vector<Packet>& packets = scan.index.packets;
  auto hole = holes.begin();
  for (std::size_t i = 1, previous = 0; i < packets.size(); ++i) {
    for (; hole != holes.end() && *hole < packets[i].offset; ++hole) {
      if (*hole < packets[0].offset || (may_be_padding && !time_jumps_after(scan, previous))) continue;
      packets[previous].set(Packet::kDamaged);
      scan.packets[previous].before_trouble = true;
    }
    if (packets[i].offset > packets[previous].offset) previous = i;
  }
}

bool times_are_in_order(const PacketScan& scan) {
  return std::is_sorted(scan.packets.begin(), scan.packets.end(),
                        [](const ScannedPacket& a, const ScannedPacket& b) { return a.pts < b.pts; });
}

}  // namespace

std::optional<PacketScan> scan_mp4_header(const std::shared_ptr<ByteSource>& source, Demuxer& demuxer) {
  constexpr int kInspectedPackets = 8;
  AVStream* stream = demuxer.choose_best();
  // VP8 keeps hidden pictures in packets of their own, which only their bytes tell.
  if (stream == nullptr || stream->codecpar->codec_id == AV_CODEC_ID_VP8) return std::nullopt;
  PacketScan scan = begin_scan(demuxer, *stream, source->name());
  VideoIndex& index = scan.index;
  RegularityCheck check(index.codec);
  if (!check.regular()) return std::nullopt;

  demuxer.skip_payloads(*stream);
  const OwnedPacket packet = make_packet();
  while (demuxer.read(*packet).found) {
    if (packet->stream_index == stream->index) record(*packet, scan, source->name());
  }
  if (index.packet_count() != avformat_index_get_entries_count(stream)) return std::nullopt;
  const auto is_there = [&](const Packet& listed) {
    return listed.offset >= 0 && static_cast<std::uint64_t>(listed.offset) + listed.size <= source->size();
  };
  // Those of a truncated file stay in `scan.packets`, whose times say which frames are missing.
  index.packets.erase(std::find_if_not(index.packets.begin(), index.packets.end(), is_there),
                      index.packets.end());
  scan.truncated = index.packets.size() < scan.packets.size();

  const auto reader = make_packet_reader(source, index);
  const int last_key = index.key_at_or_before(index.packet_count() - 1);
  for (int i = 0, keys = 0; i < index.packet_count(); ++i) {
    const bool key = index.packets[i].is(Packet::kKey);
    keys += key ? 1 : 0;
    if (i >= kInspectedPackets && !(key && keys == 2) && i != last_key) continue;
    if (check.add(reader->read(i, kInspectedPackets - 1).bytes, key).hidden) return std::nullopt;
  }
  if (!scan.regular || !check.regular() || check.has_new_parameters()) return std::nullopt;
  // Joining files leaves parameter sets in the packets, and others may come anywhere.
  index.keys_need_parameters = check.has_parameters_in_packets();
  if (index.keys_need_parameters && check.has_key_without_parameters()) return std::nullopt;
  if (check.has_b_pictures() && times_are_in_order(scan)) return std::nullopt;
  keep_honoured_cuts(source, scan);
  return scan;
}

PacketScan scan_all_packets(const std::shared_ptr<ByteSource>& source, Demuxer& demuxer) {
  // Probing reads ahead, and may be the one to meet the damage.
  const bool troubled_early = demuxer.probe_streams();
  AVStream* stream = demuxer.choose_best();
  if (stream == nullptr) fail_without_video(demuxer);
  PacketScan scan = begin_scan(demuxer, *stream, source->name());
  VideoIndex& index = scan.index;
  RegularityCheck check(index.codec);
  scan.saw_every_packet = true;
  scan.guesses_pts = demuxer.is("avi") && index.reorder_depth > 0;
  AviTimes avi_times(demuxer, *stream);
  scan.has_own_times = scan.has_packet_table || avi_times.has_index() || demuxer.is("matroska") ||
                       demuxer.is("mpegts") || demuxer.is("flv") || demuxer.is("nut");

  // Replaying the probed packets would hide at which of them the trouble was.
  std::optional<Demuxer> second;
  if (troubled_early) second.emplace(source);
  Demuxer& input = second ? *second : demuxer;
  std::optional<std::vector<std::int64_t>> offsets{std::in_place};
  Bytes scratch;
  for (const OwnedPacket packet = make_packet();;) {
    const Demuxer::Read read = input.read(*packet);
    const bool ours = read.found && packet->stream_index == stream->index;
    const bool lost = ours && avi_times.correct(*packet);
    if ((read.troubled || lost) && !scan.packets.empty()) scan.packets.back().before_trouble = true;
    if (!read.found) break;
    if (!ours) continue;

    record(*packet, scan, source->name());
    const ByteView bytes(packet->data, packet->size);
    index.marks.push_back({packet->dts, XXH3_64bits(bytes.data(), bytes.size())});
    const PacketFacts facts = check.add(bytes, index.packets.back().is(Packet::kKey));
    scan.packets.back().hidden = facts.hidden;
    if (facts.has_sequence_header && check.has_new_parameters())
      keep_parameter_sets(check.parameter_sets(bytes), index);
    scan.truncated = demuxer.ends_inside_transport_packet(*packet);
    if (const auto offset = offsets ? locate(*source, *packet, scratch) : std::nullopt) {
      offsets->push_back(*offset);
    } else {
      offsets.reset();
    }
    const AVCodecParserContext* parser = av_stream_get_parser(input.format().streams[packet->stream_index]);
    if (parser != nullptr && (parser->picture_structure == AV_PICTURE_STRUCTURE_TOP_FIELD ||
                              parser->picture_structure == AV_PICTURE_STRUCTURE_BOTTOM_FIELD)) {
      scan.regular = false;
    }
  }
  if (scan.packets.empty()) demuxer.fail("has a video stream, but no frames in it");

  mark_holes(input, scan);
  if (offsets) {
    for (int i = 0; i < index.packet_count(); ++i) index.packets[i].offset = (*offsets)[i];
    index.marks = {};
  }
  keep_honoured_cuts(source, scan);
  // Without B-pictures, the order of decoding is the order shown. AVI stores only that.
  if (index.reorder_depth == 0 && !check.has_b_pictures()) {
    for (ScannedPacket& packet : scan.packets) packet.pts = packet.pts == kNoTime ? packet.dts : packet.pts;
  }
  if (scan.truncated) scan.packets.back().corrupt = true;
  scan.truncated = scan.truncated || demuxer.is_shorter_than_its_riff() || scan.packets.back().corrupt ||
                   scan.packets.back().before_trouble;
  scan.regular = scan.regular && check.regular() && !scan.truncated &&
                 !(check.has_b_pictures() && times_are_in_order(scan)) &&
                 std::none_of(scan.packets.begin(), scan.packets.end(), [](const ScannedPacket& packet) {
                   return packet.corrupt || packet.before_trouble;
                 });
  return scan;
}

}  // namespace stoker
