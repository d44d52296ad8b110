// A single-threaded FFmpeg decoder whose pictures say which packet they came from.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "media/bitstream.h"
#include "media/ffmpeg.h"
#include "media/video_index.h"

namespace stoker {

struct DecodedPicture {
  OwnedFrame frame;
  int packet = 0;

  /// The decoder had to make up some of it.
  bool concealed() const {
    return frame->decode_error_flags != 0 || (frame->flags & AV_FRAME_FLAG_CORRUPT) != 0;
  }
  /// Of its size, depth and visible pixels.
  std::uint64_t checksum() const;
};

/// Surfaces that a hardware decoder has beyond what its first file needs.
constexpr int kSpareSurfaces = 6;

class Decoder {
 public:
  /// `name` is the file's, for the DataError that a missing or unwilling codec gives. With `nvdec`, FFmpeg's
  /// context for a GPU, the pictures are surfaces there, and a packet that the card cannot decode is
  /// rejected.
  Decoder(CodecSetup setup, const std::string& name, AVBufferRef* nvdec = nullptr);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  /// Turns to another H.264 file, whose header goes with the next packet. If that `names_matrix`, it is the
  /// one that the last did.
  void adopt(CodecSetup setup, bool names_matrix);
  const Bytes& first_header() const { return first_header_; }

  /// H.264 withholds pictures until it is sure that they are whole, and is slow to be sure after a seek.
  enum class Show { kAll, kWhenSure };
  /// Forgets every picture, ready for a key.
  void restart(int reorder_depth, Show show = Show::kAll);
  /// False if the decoder rejects the packet; `complaint` then has its words.
  bool send(ByteView bytes, int packet, bool key, std::span<const SideData* const> side_data = {});
  /// Releases the pictures that were held back for reordering. Only restart() may follow.
  void drain();
  /// The next picture in the order shown, if one is ready.
  std::optional<DecodedPicture> take();

  const CodecSetup& setup() const { return setup_; }
  const AVCodecContext& context() const { return *context_; }
  BitstreamInspector& inspector() { return *inspector_; }
  const std::string& complaint() const { return complaint_; }

 private:
  friend bool honours_cuts(const CodecSetup& setup, ByteView key, const std::string& name);

  static AVPixelFormat surfaces_or_nothing(AVCodecContext* context, const AVPixelFormat* offered);
  bool card_lost_track(bool may_start_afresh) const;
  int decode(ByteView bytes, int flags, std::span<const SideData* const> side_data);
  void forget_stale_colour_tags(ByteView key);
  int collect_pictures();

  CodecSetup setup_;
  const Bytes first_header_;
  bool header_is_due_ = false;
  std::optional<BitstreamInspector> inspector_;
  OwnedCodec context_;
  OwnedPacket packet_ = make_packet();
  OwnedFrame spare_frame_ = make_frame();
  std::deque<DecodedPicture> ready_;
  // Counts restarts, and goes into each timestamp: FFmpeg's HEVC decoder can keep a picture across a flush.
  std::int64_t generation_ = 0;
  int last_packet_ = 0;
  bool used_ = false;
  int fresh_starts_ = 0;  // Hardware decoders made during the last packet.
  Bytes last_parameters_;
  std::string complaint_;
};

/// Whether this codec's decoder leaves out the pictures that an edit list cuts, which depends on FFmpeg's
/// version. `key` is a packet that decoding can start from.
bool honours_cuts(const CodecSetup& setup, ByteView key, const std::string& name);

/// A decoder for this setup: one that this thread has used before, if it can, since that has its buffers.
std::unique_ptr<Decoder> borrow_decoder(const CodecSetup& setup, const std::string& name);
/// Only for a decoder that remembers nothing beyond its setup once it is restarted.
void return_decoder(std::unique_ptr<Decoder> decoder);
/// The same for a list of one's own, in which the one used last is first.
void keep_idle(std::unique_ptr<Decoder> decoder, std::vector<std::unique_ptr<Decoder>>& idle);

}  // namespace stoker
