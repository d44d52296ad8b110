// Reads a video whose timestamps number its frames. Nothing but the decoder can tell that such a file is
// damaged, so every picture that a wanted one may depend on has to come out whole before a read succeeds.
#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "media/decoder.h"
#include "media/frame_reader.h"
#include "media/nvdec.h"
#include "media/packet_reader.h"
#include "media/picture_adapter.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

// No decoder holds a picture back for longer.
constexpr int kMaxPacketsAhead = 48;

class TrustingReader final : public FrameReader {
 public:
  TrustingReader(std::shared_ptr<ByteSource> source, std::shared_ptr<const VideoIndex> index, NvdecLane* lane)
      : source_(std::move(source)),
        index_(std::move(index)),
        lane_(lane),
        packets_(make_packet_reader(source_, *index_)) {}

  ~TrustingReader() override {
    const LogCapture quiet;
    pass_.reset();
  }

  void read(std::span<const std::int64_t> frames, const Deliver& deliver) override {
    const LogCapture quiet;
    std::vector<Run> runs = plan_runs(*index_, frames);
    const std::optional<bool> sequel = std::exchange(sequel_, std::nullopt);
    try {
      for (Run& run : runs) {
        // Someone who reads on from where they stopped will do so again, and is spared a return to the key.
        const bool sequential = run.frames.front() > last_frame_ && run.first_packet <= last_packet_;
        decode(run, sequel.value_or(sequential) && &run == &runs.back() && lane_ == nullptr, deliver);
        last_frame_ = run.frames.back();
        last_packet_ = run.last_packet;
      }
    } catch (...) {
      pass_.reset();
      throw;
    }
  }

  void expect_sequel(bool follows) override { sequel_ = follows; }

 private:
  struct Flaw {
    bool disposable = false;
    std::string detail;
  };

  // One stretch of decoding, from a clean start.
  struct Pass {
    std::unique_ptr<Decoder> decoder;
    int start = 0;
    int next = 0;
    bool drained = false;
    bool reusable = true;
    std::int64_t last_shown = -1;
    std::map<int, Flaw> awaited;  // Sent, and their pictures not yet seen.
    std::map<int, Flaw> damaged;
    std::deque<DecodedPicture> ahead;  // Came out early for a read that has not been asked for yet.
  };

  void decode(Run& run, bool keep_going, const Deliver& deliver) {
    if (!can_continue(run)) begin(run);
    Pass& pass = *pass_;
    std::size_t delivered = 0;
    const auto hand_out = [&] {
      collect();
      for (; !pass.ahead.empty() && frame_of(pass.ahead.front()) <= run.frames.back();
           pass.ahead.pop_front()) {
        const DecodedPicture& picture = pass.ahead.front();
        if (!wants(run, frame_of(picture)) || picture.concealed()) continue;
        deliver(frame_of(picture), view_of(*picture.frame));
        ++delivered;
      }
      check_damage(run);
    };

    hand_out();
    while (pass.next <= run.last_packet) {
      send_next(run);
      hand_out();
    }
    const auto waiting = [&] {
      return !pass.awaited.empty() && pass.awaited.begin()->first <= run.last_packet;
    };
    const int limit = std::min(index_->packet_count(), run.last_packet + kMaxPacketsAhead);
    while (keep_going && waiting() && pass.damaged.empty() && pass.next < limit &&
           is_in_stream_of(run, pass.next)) {
      send_next(run);
      hand_out();
    }
    if (!pass.drained && (!keep_going || waiting())) {
      pass.decoder->drain();
      pass.drained = true;
      collect();
      pass.damaged.merge(pass.awaited);
      hand_out();
    }
    if (delivered != run.frames.size())
      fail_as_damaged(*source_, *index_, run.frames.front(), run.last_packet);
    if (!keep_going) end();
  }

  Picture view_of(const AVFrame& frame) {
    return lane_ != nullptr ? view_of_surface(frame, *index_, source_->name())
                            : adapter_.view(frame, index_->trim, source_->name());
  }

  bool can_continue(const Run& run) const {
    if (!pass_ || !pass_->damaged.empty() || run.frames.front() <= last_frame_) return false;
    if (pass_->drained && run.last_packet >= pass_->next) return false;
    return run.first_packet >= pass_->start && run.first_packet <= pass_->next;
  }

  // A key flag promises nothing, so go back until a packet's own bytes say that decoding can start there.
  void begin(Run& run) {
    end();
    auto decoder = lane_ != nullptr ? lane_->borrow(index_->codec, source_->name())
                                    : borrow_decoder(index_->codec, source_->name());
    while (run.first_packet > 0) {
      poll_interrupt();
      const PacketFacts facts =
          decoder->inspector().inspect(packets_->read(run.first_packet, run.last_packet).bytes);
      if (facts.broken || (facts.clean_start && (facts.has_sequence_header || !index_->keys_need_parameters)))
        break;
      run.first_packet = index_->key_at_or_before(run.first_packet - 1);
    }
    decoder->restart(index_->reorder_depth);
    pass_ = std::make_unique<Pass>(Pass{std::move(decoder), run.first_packet, run.first_packet});
  }

  void end() {
    const std::unique_ptr<Pass> pass = std::move(pass_);
    if (!pass || !pass->reusable || !pass->damaged.empty()) return;
    lane_ != nullptr ? lane_->give_back(std::move(pass->decoder)) : return_decoder(std::move(pass->decoder));
  }

  void send_next(const Run& run) {
    poll_interrupt();
    Pass& pass = *pass_;
    const int number = pass.next++;
    const Packet& packet = index_->packets[number];
    const auto [bytes, zeros_follow] = packets_->read(number, run.last_packet);
    BitstreamInspector& inspector = pass.decoder->inspector();
    const PacketFacts facts = inspector.inspect(bytes);
    if (facts.has_b_picture && index_->reorder_depth == 0) fail_as_misordered(packet.frame);
    if (facts.disposable && packet.frame < run.frames.back() && !wants(run, packet.frame)) return;
    if (facts.new_parameters) pass.reusable = false;

    const bool whole = !facts.broken && !inspector.has_hole(bytes, zeros_follow);
    const bool accepted = whole && pass.decoder->send(bytes, number, packet.is(Packet::kKey));
    if (leads(number, pass.start)) return;
    if (whole && !accepted && lane_ != nullptr) throw DataError(source_->name(), pass.decoder->complaint());
    if (!accepted) {
      pass.damaged[number] = {facts.disposable,
                              whole ? pass.decoder->complaint() : "a packet is overwritten"};
    } else if (packet.frame != kNoFrame) {
      pass.awaited[number] = {facts.disposable, "a packet gives no picture"};
    }
  }

  void collect() {
    Pass& pass = *pass_;
    while (auto picture = pass.decoder->take()) {
      if (leads(picture->packet, pass.start)) continue;
      const auto awaited = pass.awaited.extract(picture->packet);
      if (picture->concealed()) {
        pass.damaged[picture->packet] = {awaited && awaited.mapped().disposable,
                                         "the decoder had to conceal errors"};
      }
      if (!awaited) continue;
      if (frame_of(*picture) <= std::exchange(pass.last_shown, frame_of(*picture)) && pass.damaged.empty()) {
        fail_as_misordered(frame_of(*picture));
      }
      pass.ahead.push_back(std::move(*picture));
    }
  }

  [[noreturn]] void fail_as_misordered(std::int64_t frame) const {
    throw DataError(
        source_->name(),
        fmt::format("its timestamps contradict the order of its pictures near frame {}; re-encode it",
                    frame));
  }

  void check_damage(const Run& run) const {
    for (const auto& [packet, flaw] : pass_->damaged) {
      if (packet < run.first_packet || packet > run.last_packet || leads(packet, run.first_packet)) continue;
      const std::int64_t own_frame = index_->packets[packet].frame;
      if (wants(run, own_frame)) fail_as_damaged(*source_, *index_, own_frame, packet, flaw.detail);
      if (flaw.disposable) continue;
      for (const std::int64_t frame : run.frames) {
        if (index_->frames[frame].packet >= packet)
          fail_as_damaged(*source_, *index_, frame, packet, flaw.detail);
      }
    }
  }

  // A leading picture of the key that decoding starts from lacks its references, and no later one needs it.
  bool leads(int packet, int key) const {
    return index_->packets[packet].is(Packet::kLeading) && index_->key_at_or_before(packet) == key;
  }

  bool is_in_stream_of(const Run& run, int packet) const {
    return (index_->packets[packet].frame - run.frames.front()) % index_->streams == 0;
  }

  std::int64_t frame_of(const DecodedPicture& picture) const { return index_->packets[picture.packet].frame; }

  static bool wants(const Run& run, std::int64_t frame) {
    return std::binary_search(run.frames.begin(), run.frames.end(), frame);
  }

  std::shared_ptr<ByteSource> source_;
  std::shared_ptr<const VideoIndex> index_;
  NvdecLane* lane_;
  std::unique_ptr<PacketReader> packets_;
  PictureAdapter adapter_;
  std::unique_ptr<Pass> pass_;
  std::int64_t last_frame_ = -1;
  int last_packet_ = -1;
  std::optional<bool> sequel_;
};

}  // namespace

std::unique_ptr<FrameReader> make_trusting_reader(std::shared_ptr<ByteSource> source,
                                                  std::shared_ptr<const VideoIndex> index, NvdecLane* lane) {
  return std::make_unique<TrustingReader>(std::move(source), std::move(index), lane);
}

}  // namespace stoker
