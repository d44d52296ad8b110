// Reads a video whose index has a checksum for each frame. It tries the short way first and, whenever a
// checksum does not turn up, a longer one, ending with the very decode that made the index.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "media/decoder.h"
#include "media/frame_reader.h"
#include "media/packet_reader.h"
#include "media/picture_adapter.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

// No decoder holds a picture back for longer, even with a packet for each field.
constexpr int kMaxPacketsSearched = 40;

class VerifyingReader final : public FrameReader {
 public:
  VerifyingReader(std::shared_ptr<ByteSource> source, std::shared_ptr<const VideoIndex> index)
      : source_(std::move(source)),
        index_(std::move(index)),
        packets_(make_packet_reader(source_, *index_)) {}

  ~VerifyingReader() override {
    const LogCapture quiet;
    decoder_.reset();
    packets_.reset();
  }

  void read(std::span<const std::int64_t> frames, const Deliver& deliver) override {
    const LogCapture quiet;
    for (const std::int64_t frame : frames) {
      const auto damage = index_->damage_before(index_->frames[frame].packet);
      if (damage) fail_as_damaged(*source_, *index_, frame, *damage);
    }
    try {
      for (const Run& run : plan_runs(*index_, frames)) decode(run, deliver);
    } catch (...) {
      decoder_.reset();
      throw;
    }
  }

 private:
  void decode(const Run& run, const Deliver& deliver) {
    missing_.assign(run.frames.begin(), run.frames.end());
    const bool follows_on = decoder_ && run.frames.front() > last_frame_ && run.first_packet <= next_;
    last_frame_ = run.frames.back();
    if (follows_on && search(run, /*skipping=*/true, deliver)) return;
    begin(run.first_packet);
    if (search(run, /*skipping=*/true, deliver)) return;

    int start = index_->start_for(index_->frames[missing_.front()].packet);
    for (int keys_back = 1; start > 0; keys_back *= 2) {
      begin(start);
      if (search(run, /*skipping=*/false, deliver)) return;
      for (int i = 0; i < keys_back && start > 0; ++i) start = index_->key_at_or_before(start - 1);
    }
    decoder_.reset();
    begin(0);
    if (search({0, index_->packet_count() - 1}, /*skipping=*/false, deliver)) return;
    throw DataError(source_->name(),
                    fmt::format("frame {} decodes differently each time, so the video is probably "
                                "damaged",
                                missing_.front()));
  }

  void begin(int start) {
    // A used decoder may remember headers from later in the file.
    if (!decoder_ || !index_->side_data.empty()) {
      decoder_ = std::make_unique<Decoder>(index_->codec, source_->name());
      // Headers and the encoder's name, which switches workarounds on, often come only with the first key.
      int first_key = 0;
      while (first_key < start && !index_->packets[first_key].is(Packet::kKey)) ++first_key;
      if (first_key < start) send(first_key, 0, first_key);
    }
    decoder_->restart(index_->reorder_depth);
    start_ = next_ = start;
    drained_ = false;
  }

  void send(int packet, int side_data_from, int last) {
    const auto [bytes, zeros_follow] = packets_->read(packet, last);
    const Packet& listed = index_->packets[packet];
    BitstreamInspector& inspector = decoder_->inspector();
    // The index's decode left these out too.
    if (listed.is(Packet::kDamaged) &&
        (inspector.inspect(bytes).broken || inspector.has_hole(bytes, zeros_follow))) {
      return;
    }
    decoder_->send(bytes, packet, listed.is(Packet::kKey), side_data_for(*index_, side_data_from, packet));
  }

  // Decodes on until no frame is missing. False if they do not all turn up where they should.
  bool search(const Run& run, bool skipping, const Deliver& deliver) {
    const int limit = std::min(index_->packet_count(), run.last_packet + 1 + kMaxPacketsSearched);
    while (!missing_.empty()) {
      poll_interrupt();
      if (const auto picture = decoder_->take()) {
        recognise(*picture, deliver);
      } else if (drained_) {
        return false;
      } else if (next_ >= limit) {
        decoder_->drain();
        drained_ = true;
      } else if (const int packet = next_++; !skipping || !can_skip(packet, run)) {
        send(packet, packet == start_ ? 0 : packet, run.last_packet + index_->reorder_depth);
      }
    }
    return true;
  }

  bool can_skip(int number, const Run& run) const {
    const Packet& packet = index_->packets[number];
    if (!packet.is(Packet::kDisposable) || packet.frame == kNoFrame || packet.frame >= run.frames.back())
      return false;
    // A packet without a frame after it may be its second field.
    const bool whole = number + 1 == index_->packet_count() || index_->packets[number + 1].frame != kNoFrame;
    return whole && !std::binary_search(run.frames.begin(), run.frames.end(), packet.frame);
  }

  void recognise(const DecodedPicture& picture, const Deliver& deliver) {
    std::optional<std::uint64_t> checksum;
    for (auto frame = missing_.begin(); frame != missing_.end(); ++frame) {
      if (index_->frames[*frame].packet != picture.packet) continue;
      if (!checksum) checksum = picture.checksum();
      if (*checksum != index_->checksums[*frame]) continue;
      deliver(*frame, adapter_.view(*picture.frame, index_->trim, source_->name()));
      missing_.erase(frame);
      return;
    }
  }

  std::shared_ptr<ByteSource> source_;
  std::shared_ptr<const VideoIndex> index_;
  std::unique_ptr<PacketReader> packets_;
  PictureAdapter adapter_;
  std::unique_ptr<Decoder> decoder_;
  std::vector<std::int64_t> missing_;
  std::int64_t last_frame_ = -1;
  int start_ = 0;
  int next_ = 0;
  bool drained_ = false;
};

}  // namespace

std::unique_ptr<FrameReader> make_verifying_reader(std::shared_ptr<ByteSource> source,
                                                   std::shared_ptr<const VideoIndex> index) {
  return std::make_unique<VerifyingReader>(std::move(source), std::move(index));
}

}  // namespace stoker
