#include "media/h264_sequence.h"

#include <algorithm>

namespace stoker {
namespace {

void skip_scaling_lists(BitReader& reader, int count) {
  for (int list = 0; list < count; ++list) {
    if (reader.bits(1) == 0) continue;
    unsigned scale = 8;
    for (int i = 0; i < (list < 6 ? 16 : 64) && scale != 0; ++i) {
      const unsigned code = reader.exp_golomb();
      scale = (code % 2 == 1 ? scale + (code + 1) / 2 : scale - code / 2) % 256;
    }
  }
}

void skip_picture_order(BitReader& reader) {
  const unsigned type = reader.exp_golomb();
  if (type == 0) reader.exp_golomb();
  if (type != 1) return;
  reader.bits(1);
  reader.exp_golomb();
  reader.exp_golomb();
  for (unsigned cycle = std::min(reader.exp_golomb(), 255U); cycle > 0; --cycle) reader.exp_golomb();
}

void read_usability(BitReader& reader, H264Sequence::Surfaces& surfaces) {
  constexpr unsigned kOwnAspect = 255;
  if (reader.bits(1) == 1) {
    surfaces.aspect[0] = reader.bits(8);
    if (surfaces.aspect[0] == kOwnAspect) surfaces.aspect = {kOwnAspect, reader.bits(16), reader.bits(16)};
  }
  if (reader.bits(1) == 1) reader.bits(1);  // Overscan.
  if (reader.bits(1) == 0) return;
  reader.bits(4);  // The kind of video, and its range.
  if (reader.bits(1) == 1) surfaces.colour_matrix = reader.bits(24) & 0xff;
}

}  // namespace

Bytes payload_of(ByteView unit) {
  Bytes payload;
  for (std::size_t i = 1; i < unit.size(); ++i) {
    if (i < 3 || unit[i] != 3 || unit[i - 1] != 0 || unit[i - 2] != 0) payload.push_back(unit[i]);
  }
  return payload;
}

std::optional<H264Sequence> read_h264_sequence(ByteView header) {
  constexpr std::size_t kUnitAt = 8;
  if (header.size() < kUnitAt || header[0] != 1 || (header[5] & 31) != 1) return std::nullopt;
  const std::size_t size = header[6] << 8 | header[7];
  if (size > header.size() - kUnitAt) return std::nullopt;
  const Bytes payload = payload_of(header.subspan(kUnitAt, size));
  BitReader reader(payload);

  H264Sequence sequence;
  H264Sequence::Surfaces& surfaces = sequence.surfaces;
  const unsigned profile = reader.bits(24) >> 16;
  reader.exp_golomb();  // Its number.
  if (profile != 66 && profile != 77 && profile != 88) {
    if (profile != 100 && profile != 110 && profile != 122 && profile != 244) return std::nullopt;
    surfaces.chroma_format = reader.exp_golomb();
    if (surfaces.chroma_format == 3) reader.bits(1);
    surfaces.extra_bits = reader.exp_golomb();
    reader.exp_golomb();                           // Chroma's, which FFmpeg requires to be the same.
    if (reader.bits(1) == 1) return std::nullopt;  // Lossless.
    if (reader.bits(1) == 1) skip_scaling_lists(reader, surfaces.chroma_format == 3 ? 12 : 8);
  }
  reader.exp_golomb();  // The length of frame numbers.
  skip_picture_order(reader);
  sequence.references = reader.exp_golomb();
  reader.bits(1);  // Gaps in frame numbers.
  surfaces.width_in_blocks = reader.exp_golomb() + 1;
  surfaces.height_in_blocks = reader.exp_golomb() + 1;
  if (reader.bits(1) == 0) return std::nullopt;  // Fields.
  reader.bits(1);                                // Direct prediction.
  if (reader.bits(1) == 1) {
    for (int edge = 0; edge < 4; ++edge) reader.exp_golomb();  // The crop.
  }
  if (reader.bits(1) == 1) read_usability(reader, surfaces);
  return sequence;
}

bool has_exotic_h264_sequence(ByteView header, ByteView packet) {
  bool found = false;
  const auto look_at = [&](ByteView unit) {
    if ((unit[0] & 0x1f) != 7) return;
    BitReader reader(unit.subspan(1));
    const unsigned profile = reader.bits(24) >> 16;
    reader.exp_golomb();  // Its number.
    const bool is_high = profile == 100 || profile == 110 || profile == 122;
    found = found || (is_high ? reader.exp_golomb() == 0 : profile != 66 && profile != 77);
  };
  const bool has_lengths = header.size() > 6 && header[0] == 1;
  for_each_unit(has_lengths ? header.subspan(6) : header, has_lengths ? 2 : 0, look_at);
  for_each_unit(packet, has_lengths ? (header[4] & 3) + 1 : 0, look_at);
  return found;
}

}  // namespace stoker
