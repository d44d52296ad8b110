#include "media/bitstream.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "media/ffmpeg.h"
#include "media/h264_sequence.h"
#include "media/holes.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

// The units whose first byte passes, with their framing.
template <typename Passes>
Bytes select_units(ByteView packet, int length_bytes, Passes passes) {
  Bytes kept;
  for_each_unit(packet, length_bytes, [&](ByteView unit) {
    const std::uint8_t* begin = unit.data() - (length_bytes > 0 ? length_bytes : 3);
    if (passes(unit[0])) kept.insert(kept.end(), begin, unit.data() + unit.size());
  });
  return kept;
}

enum class Recovery { kNone, kGradual, kInstant };

// Whether an H.264 SEI unit promises exact pictures from this one on, or only later.
Recovery recovery_of(ByteView unit) {
  constexpr std::size_t kRecoveryPoint = 6;
  const Bytes sei = payload_of(unit);
  std::size_t at = 0;
  const auto number = [&] {
    std::size_t value = 0;
    while (at < sei.size() && sei[at] == 255) value += sei[at++];
    return at < sei.size() ? value + sei[at++] : value;
  };
  while (at + 2 < sei.size()) {
    const std::size_t type = number();
    const std::size_t size = number();
    if (type == kRecoveryPoint) {
      BitReader reader(ByteView(sei).subspan(at));
      return reader.exp_golomb() == 0 && reader.bits(1) == 1 ? Recovery::kInstant : Recovery::kGradual;
    }
    at += size;
  }
  return Recovery::kNone;
}

// FFmpeg works around bugs of old x264 builds, but only after it has met their name in the first packet.
bool needs_x264_workaround(ByteView sei, int profile) {
  constexpr int kHigh444 = 244;
  constexpr std::string_view kName = "x264 - core ";
  const std::size_t at = as_text(sei).find(kName);
  if (at == std::string_view::npos) return false;
  const long build = std::strtol(std::string(as_text(sei).substr(at + kName.size(), 4)).c_str(), nullptr, 10);
  return build > 0 && (build <= 33 || (build < 151 && profile == kHigh444));
}

PacketFacts inspect_vp8(ByteView packet) {
  if (packet.size() < 3) return {.irregular = true};
  const bool key = (packet[0] & 1) == 0;
  if (key && as_text(packet).substr(3, 3) != "\x9d\x01\x2a") return {.broken = true};
  return {.clean_start = key, .hidden = (packet[0] & 0x10) == 0};
}

PacketFacts inspect_vp9(ByteView packet) {
  BitReader reader(packet);
  if (reader.bits(2) != 2) return {.broken = true};
  if (reader.bits(2) == 3) reader.bits(1);  // The profile.
  if (reader.bits(1) == 1) return {};       // It shows an earlier picture.
  const bool key = reader.bits(1) == 0;
  const bool shown = reader.bits(1) == 1;
  const bool superframe = (packet.back() & 0xe0) == 0xc0;
  // A superframe that starts with a shown picture holds spatial layers, each of which FFmpeg shows.
  const std::size_t frames = (packet.back() & 7) + 1;
  const std::size_t index_bytes = 2 + ((packet.back() >> 3 & 3) + 1) * frames;
  const bool indexed =
      superframe && index_bytes <= packet.size() && packet.last(index_bytes)[0] == packet.back();
  return {.clean_start = key, .hidden = !shown && !indexed, .irregular = shown && indexed && frames > 1};
}

PacketFacts inspect_av1(ByteView packet) {
  enum { kSequenceHeader = 1, kFrameHeader = 3, kFrame = 6 };
  PacketFacts facts;
  bool still_picture = false;
  int shown = 0;
  for (bool first_frame = true; !packet.empty();) {
    const std::uint8_t header = packet[0];
    const int type = header >> 3 & 15;
    std::size_t at = (header & 4) != 0 ? 2 : 1;
    if (header == 0 && as_text(packet).find_first_not_of('\0') == std::string_view::npos) break;  // Padding.
    if ((header & 0x80) != 0 || at > packet.size()) return {.broken = true};
    std::uint64_t size = (header & 2) != 0 ? 0 : packet.size() - at;
    for (int shift = 0, more = header & 2; more != 0; shift += 7) {
      if (at == packet.size() || shift > 49) return {.broken = true};
      size |= std::uint64_t{packet[at] & 0x7fU} << shift;
      more = packet[at++] & 0x80;
    }
    if (size > packet.size() - at) return {.broken = true};
    const std::uint8_t lead = size > 0 ? packet[at] : 0;
    if (type == kSequenceHeader) {
      facts.has_sequence_header = true;
      still_picture = (lead & 8) != 0;
    } else if (type == kFrame || type == kFrameHeader) {
      if (still_picture || (lead & 0x90) != 0) ++shown;
      const bool shown_key = still_picture || (lead & 0xf0) == 0x10;
      if (std::exchange(first_frame, false)) facts.clean_start = shown_key && facts.has_sequence_header;
    }
    packet = packet.subspan(at + size);
  }
  facts.irregular = shown != 1;
  return facts;
}

PacketFacts inspect_mpeg4(ByteView packet, ByteView header) {
  enum { kUserData = 0xb2, kPicture = 0xb6 };
  PacketFacts facts;
  int pictures = 0;
  for_each_unit(packet, 0, [&](ByteView unit) {
    // The encoder's name switches workarounds on, and a read that starts later would miss it.
    if (unit[0] == kUserData && as_text(header).find(as_text(unit)) == std::string_view::npos) {
      facts.new_parameters = true;
    }
    if (unit[0] != kPicture || unit.size() < 2 || pictures++ > 0) return;
    facts.clean_start = unit[1] >> 6 == 0;
    facts.has_b_picture = unit[1] >> 6 == 2;
  });
  facts.packed = pictures > 1;
  facts.irregular = pictures != 1 || header.empty();
  facts.disposable = facts.has_b_picture && pictures == 1;
  return facts;
}

PacketFacts inspect_mpeg2(ByteView packet) {
  PacketFacts facts{.irregular = true};
  int pictures = 0;
  int b_pictures = 0;
  for_each_unit(packet, 0, [&](ByteView unit) {
    if (unit[0] == 0xb3) facts.has_sequence_header = true;
    if (unit[0] != 0 || unit.size() < 3) return;
    ++pictures;
    if ((unit[2] >> 3 & 7) == 3) ++b_pictures;
  });
  facts.has_b_picture = b_pictures > 0;
  facts.disposable = pictures > 0 && b_pictures == pictures && !facts.has_sequence_header;
  return facts;
}

}  // namespace

BitstreamInspector::BitstreamInspector(const CodecSetup& setup) : setup_(setup) {
  const AVCodecDescriptor* codec = avcodec_descriptor_get(static_cast<AVCodecID>(setup.codec_id));
  // FFV1's later pictures inherit the entropy coder's state.
  intra_only_ =
      codec != nullptr && (codec->props & AV_CODEC_PROP_INTRA_ONLY) != 0 && codec->id != AV_CODEC_ID_FFV1;
  const Bytes& header = setup.extradata;
  if (setup.codec_id == AV_CODEC_ID_H264 && header.size() >= 7 && header[0] == 1)
    length_bytes_ = (header[4] & 3) + 1;
  if (setup.codec_id == AV_CODEC_ID_HEVC) read_hevc_header();
}

void BitstreamInspector::read_hevc_header() {
  constexpr std::size_t kArraysAt = 23;
  ByteView header = setup_.extradata;
  if (header.size() < kArraysAt || (header[0] == 0 && header[1] == 0 && header[2] <= 1)) {
    inspect_hevc(header);
    return;
  }
  length_bytes_ = (header[21] & 3) + 1;
  for (header = header.subspan(kArraysAt); header.size() >= 3;) {
    const int type = header[0] & 0x3f;
    int count = header[1] << 8 | header[2];
    for (header = header.subspan(3); count > 0 && header.size() >= 5; --count) {
      if (type == 33 && header[3] >> 3 == 0) top_layer_ = std::max(top_layer_, header[4] >> 1 & 7);
      header = header.subspan(std::min<std::size_t>(2 + (header[0] << 8 | header[1]), header.size()));
    }
  }
}

bool BitstreamInspector::knows_codec() const {
  const auto known = {AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_AV1,
                      AV_CODEC_ID_VP9,  AV_CODEC_ID_VP8,  AV_CODEC_ID_MPEG4};
  return intra_only_ || std::find(known.begin(), known.end(), setup_.codec_id) != known.end();
}

bool BitstreamInspector::in_header(ByteView unit) const {
  return as_text(setup_.extradata).find(as_text(unit)) != std::string_view::npos;
}

PacketFacts BitstreamInspector::inspect(ByteView packet) {
  if (packet.empty()) return {.irregular = true};
  switch (setup_.codec_id) {
    case AV_CODEC_ID_H264:
      return inspect_h264(packet);
    case AV_CODEC_ID_HEVC:
      return inspect_hevc(packet);
    case AV_CODEC_ID_AV1:
      return inspect_av1(packet);
    case AV_CODEC_ID_VP9:
      return inspect_vp9(packet);
    case AV_CODEC_ID_VP8:
      return inspect_vp8(packet);
    case AV_CODEC_ID_MPEG4:
      return inspect_mpeg4(packet, setup_.extradata);
    case AV_CODEC_ID_MPEG1VIDEO:
    case AV_CODEC_ID_MPEG2VIDEO:
      return inspect_mpeg2(packet);
    default:
      return {.clean_start = intra_only_, .disposable = intra_only_};
  }
}

PacketFacts BitstreamInspector::inspect_h264(ByteView packet) const {
  enum { kSlice = 1, kIdrSlice = 5, kSei = 6, kSps = 7, kPps = 8, kEndOfSequence = 10, kEndOfStream = 11 };
  PacketFacts facts;
  int pictures = 0;
  bool idr = false;
  bool all_intra = true;
  Recovery recovery = Recovery::kNone;
  bool needed = false;
  const bool framed = for_each_unit(packet, length_bytes_, [&](ByteView unit) {
    const int type = unit[0] & 0x1f;
    if (type == kSlice || type == kIdrSlice) {
      BitReader reader(unit.subspan(1));
      if (reader.exp_golomb() == 0) ++pictures;
      const unsigned slice_type = reader.exp_golomb() % 5;
      idr = idr || type == kIdrSlice;
      all_intra = all_intra && slice_type == 2;
      facts.has_b_picture = facts.has_b_picture || slice_type == 1;
      needed = needed || (unit[0] & 0x60) != 0;
    } else if (type == kSei) {
      recovery = std::max(recovery, recovery_of(unit));
      facts.irregular = facts.irregular || needs_x264_workaround(unit, setup_.profile);
    } else if (type == kSps || type == kPps) {
      facts.has_sequence_header = facts.has_sequence_header || type == kSps;
      facts.new_parameters = facts.new_parameters || !in_header(unit);
    } else if (type == kEndOfSequence || type == kEndOfStream) {
      needed = true;
    }
  });
  // FFmpeg also takes start codes where the header announces lengths.
  if (!framed && as_text(packet).starts_with("\0\0\0\1"sv)) return {.irregular = true};
  if (!framed) return {.broken = true};
  facts.clean_start = pictures > 0 && (idr || (recovery == Recovery::kInstant && all_intra));
  facts.recovery_point = pictures > 0 && recovery != Recovery::kNone;
  facts.disposable = pictures > 0 && !needed && !facts.new_parameters;
  facts.irregular = facts.irregular || pictures != 1;
  return facts;
}

PacketFacts BitstreamInspector::inspect_hevc(ByteView packet) {
  enum {
    kLastSubLayer = 14,
    kFirstBla = 16,
    kFirstIdr = 19,
    kCra = 21,
    kVps = 32,
    kSps = 33,
    kPps = 34,
    kEos = 36
  };
  PacketFacts facts;
  int pictures = 0;
  bool needed = false;
  const bool framed = for_each_unit(packet, length_bytes_, [&](ByteView unit) {
    if (unit.size() < 2 || (unit[0] & 1) != 0 || unit[1] >> 3 != 0)
      return;  // Only the base layer is decoded.
    const int type = unit[0] >> 1 & 0x3f;
    const std::uint8_t lead = unit.size() > 2 ? unit[2] : 0;
    if (type < kVps) {
      pictures += lead >> 7;
      facts.clean_start = type >= kFirstBla && type <= kCra;
      // A splice point drops its leading pictures, as does the first key after the end of a sequence.
      facts.irregular = facts.irregular || (type >= kFirstBla && type < kFirstIdr);
      // A higher temporal layer may refer to a lower layer's "non-reference" picture.
      needed = needed || type > kLastSubLayer || type % 2 == 1 || (unit[1] & 7) - 1 != top_layer_;
    } else if (type <= kPps) {
      if (type == kSps) top_layer_ = std::max(top_layer_, lead >> 1 & 7);
      facts.has_sequence_header = facts.has_sequence_header || type == kSps;
      facts.new_parameters = facts.new_parameters || !in_header(unit);
    } else if (type == kEos) {
      facts.irregular = needed = true;
    }
  });
  if (!framed) return {.broken = true};
  facts.disposable = pictures > 0 && !needed && !facts.new_parameters;
  facts.irregular = facts.irregular || pictures != 1;
  return facts;
}

bool BitstreamInspector::has_hole(ByteView packet, bool zeros_follow) const {
  return stoker::has_hole(packet, setup_.codec_id, length_bytes_, zeros_follow);
}

Bytes BitstreamInspector::without_sei(ByteView packet) const {
  return select_units(packet, length_bytes_,
                      [](std::uint8_t header) { return header >> 1 != 39 && header >> 1 != 40; });
}

Bytes BitstreamInspector::parameter_sets(ByteView packet) const {
  return select_units(packet, length_bytes_, [codec = setup_.codec_id](std::uint8_t header) {
    if (codec == AV_CODEC_ID_H264) return (header & 0x1f) == 7 || (header & 0x1f) == 8;
    return codec == AV_CODEC_ID_HEVC && header >> 1 >= 32 && header >> 1 <= 34;
  });
}

}  // namespace stoker
