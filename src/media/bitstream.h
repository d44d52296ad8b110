// What the first bytes of a packet's headers tell, without decoding it.
#pragma once

#include "media/packet_units.h"
#include "media/video_index.h"

namespace stoker {

struct PacketFacts {
  /// Its picture, and every picture shown after it, needs no earlier packet.
  bool clean_start = false;
  /// Pictures become whole some time after decoding starts here.
  bool recovery_point = false;
  /// Nothing refers to it, so it can be left out if its own picture is not wanted.
  bool disposable = false;
  /// It shows no picture.
  bool hidden = false;
  bool has_b_picture = false;
  /// A B-picture is packed in with the one before it. The decoder then runs a packet late.
  bool packed = false;
  bool has_sequence_header = false;
  /// It has parameter sets that the stream's header lacks, and so changes the decoder for good.
  bool new_parameters = false;
  /// It is valid, but what the decoder shows around it does not follow from the timestamps.
  bool irregular = false;
  /// Its framing is impossible.
  bool broken = false;
};

class BitstreamInspector {
 public:
  /// `setup` must outlive the inspector.
  explicit BitstreamInspector(const CodecSetup& setup);

  /// Whether the facts are known for this codec. For any other, they are all false.
  bool knows_codec() const;
  PacketFacts inspect(ByteView packet);

  /// See holes.h.
  bool has_hole(ByteView packet, bool zeros_follow) const;

  /// An HEVC packet without its SEI messages.
  Bytes without_sei(ByteView packet) const;
  /// The parameter sets of an H.264 or HEVC packet, framed as they are there. Empty for other codecs.
  Bytes parameter_sets(ByteView packet) const;

 private:
  PacketFacts inspect_h264(ByteView packet) const;
  PacketFacts inspect_hevc(ByteView packet);
  void read_hevc_header();
  bool in_header(ByteView unit) const;

  const CodecSetup& setup_;
  int length_bytes_ = 0;  // Before each NAL unit; 0 for start codes.
  int top_layer_ = -1;    // HEVC's highest temporal layer, once known.
  bool intra_only_ = false;
};

}  // namespace stoker
