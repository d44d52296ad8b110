#include "media/holes.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "media/ffmpeg.h"

namespace stoker {
namespace {

// A run of zeros in a JPEG's data repeats each Huffman table's first symbol. That is a flat area if the
// symbol ends the block, and otherwise nothing that a picture holds.
bool jpeg_has_hole(ByteView jpeg) {
  enum { kHuffmanTables = 0xc4, kScan = 0xda };
  bool zeros_are_flat = false;
  for (std::size_t at = 2; at + 4 < jpeg.size() && jpeg[at] == 0xff;) {
    const std::size_t end = std::min(at + 2 + (jpeg[at + 2] << 8 | jpeg[at + 3]), jpeg.size());
    if (jpeg[at + 1] == kScan) {
      const std::size_t run_end = end_of_zero_run(jpeg, end, 512);
      const bool ended = as_text(jpeg).substr(0, run_end).find("\xff\xd9", end) != std::string_view::npos;
      return run_end != 0 && !ended && !zeros_are_flat;
    }
    if (jpeg[at + 1] == kHuffmanTables) {
      for (std::size_t table = at + 4; table + 17 < end;) {
        if (jpeg[table] == 0x10) zeros_are_flat = jpeg[table + 17] == 0;
        table += 17 + std::accumulate(&jpeg[table + 1], &jpeg[table + 17], std::size_t{0});
      }
    } else if (jpeg[at + 1] > 0xc1 && jpeg[at + 1] <= 0xcf) {
      return false;  // Lossless and progressive pictures have other rules.
    }
    at = end;
  }
  return false;
}

}  // namespace

std::size_t end_of_zero_run(ByteView bytes, std::size_t from, std::size_t length) {
  // Any such run covers one of the words that are looked at.
  for (std::size_t at = from; at + 8 <= bytes.size(); at += length - 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], 8);
    if (word != 0) continue;
    std::size_t begin = at;
    std::size_t end = at;
    while (begin > from && bytes[begin - 1] == 0) --begin;
    while (end < bytes.size() && bytes[end] == 0) ++end;
    if (end - begin >= length) return end;
  }
  return 0;
}

bool has_hole(ByteView packet, int codec_id, int length_bytes, bool zeros_follow) {
  if (codec_id == AV_CODEC_ID_MJPEG) return jpeg_has_hole(packet);
  // Start codes keep zeros out of these codecs' data, except as padding before a start code or the end.
  const auto escaped_codecs = {AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_MPEG1VIDEO,
                               AV_CODEC_ID_MPEG2VIDEO, AV_CODEC_ID_MPEG4};
  const bool escaped =
      std::find(escaped_codecs.begin(), escaped_codecs.end(), codec_id) != escaped_codecs.end();
  const bool arithmetic =
      codec_id == AV_CODEC_ID_VP8 || codec_id == AV_CODEC_ID_VP9 || codec_id == AV_CODEC_ID_AV1;
  if (!escaped && !arithmetic) return false;
  const std::size_t zero_tail = packet.size() - (as_text(packet).find_last_not_of('\0') + 1);
  // Between start codes, zeros are lawful padding.
  if (zeros_follow && zero_tail > 0 && (!escaped || length_bytes > 0)) return true;
  if (!escaped) return end_of_zero_run(packet.first(packet.size() - zero_tail), 0, 512) != 0;

  bool found = false;
  const auto look = [&](ByteView unit) {
    for (std::size_t end = 0; !found && (end = end_of_zero_run(unit, end, 64)) != 0;) {
      found = end < unit.size() && (length_bytes > 0 || unit[end] != 1);
    }
  };
  if (length_bytes == 0) {
    look(packet);
  } else {
    // Other units, such as a camera's private data, are often not escaped.
    const bool h264 = codec_id == AV_CODEC_ID_H264;
    for_each_unit(packet, length_bytes, [&](ByteView unit) {
      if (h264 ? (unit[0] & 0x1f) <= 5 : unit[0] >> 1 < 32) look(unit);
    });
  }
  return found;
}

}  // namespace stoker
