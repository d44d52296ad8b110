#include "media/audio_headers.h"

#include <algorithm>
#include <array>
#include <string_view>

extern "C" {
#include <libavcodec/ac3_parser.h>
}

namespace stoker {
namespace {

// For layers II and III.
int mpeg_frame_size(ByteView header) {
  using Kilobits = std::array<int, 16>;
  constexpr Kilobits kLayer2{0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384};
  constexpr Kilobits kLayer3{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320};
  constexpr Kilobits kLowRates{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160};
  const int version = header[1] >> 3 & 3, layer = 4 - (header[1] >> 1 & 3);
  const int rate = std::array{44100, 48000, 32000, 0}[header[2] >> 2 & 3] / std::array{4, 4, 2, 1}[version];
  const bool low = version != 3;
  const int kilobits = (low ? kLowRates : layer == 2 ? kLayer2 : kLayer3)[header[2] >> 4];
  if (rate == 0 || kilobits == 0 || (layer != 2 && layer != 3)) return 0;
  const int samples = low && layer == 3 ? 576 : 1152;
  return samples / 8 * kilobits * 1000 / rate + (header[2] >> 1 & 1);
}

int ac3_frame_size(ByteView bytes) {
  std::uint8_t version = 0;
  std::uint16_t size = 0;
  return av_ac3_parse_header(bytes.data(), bytes.size(), &version, &size) < 0 ? 0 : size;
}

}  // namespace

std::optional<FrameHeader> parse_frame_header(AVCodecID codec, ByteView bytes) {
  if (bytes.size() < 7) return std::nullopt;
  const int sync = bytes[0] << 8 | bytes[1];
  if (is_mpeg_audio(codec) && sync >= 0xffe0)
    return FrameHeader{(bytes[1] & 0x1e) << 8 | (bytes[2] & 0x0c), mpeg_frame_size(bytes)};
  if (codec == AV_CODEC_ID_AAC && sync >= 0xfff0) {
    return FrameHeader{(bytes[2] & 0x3c) | (bytes[6] & 3),
                       (bytes[3] & 3) << 11 | bytes[4] << 3 | bytes[5] >> 5};
  }
  if ((codec == AV_CODEC_ID_AC3 || codec == AV_CODEC_ID_EAC3) && sync == 0x0b77) {
    return FrameHeader{bytes[4] & (codec == AV_CODEC_ID_AC3 ? 0xc0 : 0xf0), ac3_frame_size(bytes)};
  }
  return std::nullopt;
}

// As in section 3 of RFC 6716.
int opus_samples(ByteView packet) {
  constexpr int kLongestPacket = 5760;
  // Joined Ogg files have their headers among the packets.
  const std::string_view text(reinterpret_cast<const char*>(packet.data()), packet.size());
  if (text.empty() || text.starts_with("OpusHead") || text.starts_with("OpusTags")) return 0;
  const int mode = packet[0] >> 3, code = packet[0] & 3;
  const int size = mode < 12   ? std::array{480, 960, 1920, 2880}[mode & 3]
                   : mode < 16 ? 480 << (mode & 1)
                               : 120 << (mode & 3);
  const int frames = code == 0 ? 1 : code < 3 ? 2 : packet.size() > 1 ? packet[1] & 63 : 1;
  return std::clamp(size * frames, size, kLongestPacket);
}

bool starts_with_tag(ByteView bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.starts_with("ID3") || text.starts_with("TAG") || text.starts_with("APETAGEX");
}

}  // namespace stoker
