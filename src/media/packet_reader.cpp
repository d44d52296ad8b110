#include "media/packet_reader.h"

#include <xxhash.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "media/demuxer.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

// How many bytes after a packet tell whether zeros follow it.
constexpr std::size_t kLookPastBytes = 8;
constexpr std::int64_t kMaxGapBytes = 32 << 10;

bool starts_with_zeros(ByteView bytes) {
  return bytes.size() >= kLookPastBytes && std::all_of(bytes.begin(), bytes.begin() + kLookPastBytes,
                                                       [](std::uint8_t byte) { return byte == 0; });
}

[[noreturn]] void fail_as_changed(const ByteSource& source) {
  throw DataError(source.name(), "changed while it was being read");
}

// Reads neighbouring packets in one request.
class RangeReader final : public PacketReader {
 public:
  RangeReader(std::shared_ptr<ByteSource> source, const PacketTable& index)
      : source_(std::move(source)), index_(index) {}

  PacketBytes read(int packet, int last) override {
    const Packet& wanted = index_.packets[packet];
    if (wanted.offset < begin_ || wanted.offset + wanted.size > end_) fetch(packet, last);
    const ByteView rest = ByteView(window_.get(), filled_).subspan(wanted.offset - begin_);
    return {rest.first(wanted.size), !index_.has_raw_track && starts_with_zeros(rest.subspan(wanted.size))};
  }

 private:
  // Small enough to stay in the CPU's cache between the read and the decoder.
  static constexpr std::int64_t kWindowBytes = 256 << 10;

  void fetch(int packet, int last) {
    const std::int64_t begin = index_.packets[packet].offset;
    std::int64_t end = begin + index_.packets[packet].size;
    for (int i = packet + 1; i <= std::min(last, index_.packet_count() - 1); ++i) {
      const Packet& next = index_.packets[i];
      if (next.offset < end || next.offset - end > kMaxGapBytes ||
          next.offset + next.size - begin > kWindowBytes)
        break;
      end = next.offset + next.size;
    }
    begin_ = end_ = -1;
    const std::size_t size = end - begin + kLookPastBytes;
    if (size > capacity_) {
      capacity_ = 0;
      window_ = std::make_unique_for_overwrite<std::uint8_t[]>(size);
      capacity_ = size;
    }
    filled_ = source_->read_at(begin, std::as_writable_bytes(std::span(window_.get(), size)));
    if (filled_ + kLookPastBytes < size) fail_as_changed(*source_);
    begin_ = begin;
    end_ = end;
  }

  std::shared_ptr<ByteSource> source_;
  const PacketTable& index_;
  std::unique_ptr<std::uint8_t[]> window_;
  std::size_t capacity_ = 0;
  std::size_t filled_ = 0;
  std::int64_t begin_ = -1;
  std::int64_t end_ = -1;
};

// For containers that cut packets into pieces, such as MPEG-TS. Seeking in them is approximate, so it lands
// early and then recognises the packet by its place and its checksum.
class DemuxingReader final : public PacketReader {
 public:
  DemuxingReader(std::shared_ptr<ByteSource> source, const PacketTable& index)
      : source_(std::move(source)), index_(index) {}

  PacketBytes read(int packet, int) override {
    // Cleared first, so that an exception leaves the position unknown.
    const int from = std::exchange(current_, -1);
    const bool found =
        (from >= 0 && packet >= from && packet - from <= kNearPackets && advance(from, packet)) ||
        seek_near(packet) || reopen(packet);
    if (!found) fail_as_changed(*source_);
    current_ = packet;
    return {ByteView(packet_->data, packet_->size)};
  }

 private:
  static constexpr int kNearPackets = 16;
  static constexpr int kMaxStrayPackets = 1000;

  bool is_packet(int packet) const {
    return packet_->size == index_.packets[packet].size &&
           XXH3_64bits(packet_->data, packet_->size) == index_.marks[packet].checksum;
  }

  bool next_packet() {
    while (demuxer_->read(*packet_).found) {
      if (stream_ < 0 || packet_->stream_index == stream_) return true;
    }
    return false;
  }

  // From standing on `from` (-1 before the first) to standing on `to`.
  bool advance(int from, int to) {
    for (int packet = from + 1; packet <= to; ++packet) {
      if (!find([&] { return is_packet(packet); }, stream_ < 0 ? INT32_MAX : 1)) return false;
    }
    return true;
  }

  template <typename Match>
  bool find(Match match, int tries) {
    while (tries-- > 0 && next_packet()) {
      if (!match()) continue;
      stream_ = packet_->stream_index;
      return true;
    }
    return false;
  }

  // The nearest packet at or before `packet` that no other shares its offset with, or -1.
  int placed_packet(int packet) const {
    const auto& packets = index_.packets;
    while (packet >= 0 && (packets[packet].offset < 0 ||
                           (packet > 0 && packets[packet - 1].offset == packets[packet].offset))) {
      --packet;
    }
    return packet;
  }

  // A parser needs a run-up, and a longer one where it first takes other bytes for a frame's header.
  bool seek_near(int packet) {
    for (const bool by_time : {false, true}) {
      for (const int run_up : {1, 8, 64}) {
        if (seek(packet, run_up, by_time)) return true;
      }
    }
    return false;
  }

  bool seek(int packet, int run_up, bool by_time) {
    const int anchor = placed_packet(packet + 1 - run_up);
    const int before = placed_packet(anchor - run_up);
    if (before < 0) return false;
    if (!demuxer_) open();
    const std::int64_t offset = index_.packets[anchor].offset;
    if (!(by_time ? demuxer_->seek_to_time(index_.stream, index_.marks[before].seek_ticks)
                  : demuxer_->seek_to_byte(index_.packets[before].offset))) {
      return false;
    }
    stream_ = -1;
    const auto is_anchor = [&] { return packet_->pos == offset && is_packet(anchor); };
    const auto is_past = [&] {
      return packet_->pos > offset &&
             demuxer_->format().streams[packet_->stream_index]->id == index_.stream_id;
    };
    return find([&] { return is_anchor() || is_past(); }, kMaxStrayPackets) && is_anchor() &&
           advance(anchor, packet);
  }

  void open() {
    stream_ = -1;
    demuxer_.emplace(source_);
  }

  // The way that the index was made, which therefore cannot fail.
  bool reopen(int packet) {
    for (const bool probe : {false, true}) {
      open();
      if (probe) {
        demuxer_->probe_streams();
        demuxer_->choose(index_.stream);
        stream_ = index_.stream;
      }
      if (advance(-1, packet)) return true;
    }
    return false;
  }

  std::shared_ptr<ByteSource> source_;
  const PacketTable& index_;
  std::optional<Demuxer> demuxer_;
  OwnedPacket packet_ = make_packet();
  int stream_ = -1;  // Known once one of its packets has been recognised.
  int current_ = -1;
};

// Many packets of audio may share one place in the file.
int few_places_from(const PacketTable& index, int packet, int step) {
  for (int places = 0; places < 3 && packet + step >= 0 && packet + step < index.packet_count();
       packet += step) {
    const std::int64_t offset = index.packets[packet + step].offset;
    places += offset >= 0 && offset != index.packets[packet].offset ? 1 : 0;
  }
  return packet;
}

}  // namespace

std::unique_ptr<PacketReader> make_packet_reader(std::shared_ptr<ByteSource> source,
                                                 const PacketTable& index) {
  if (index.marks.empty()) return std::make_unique<RangeReader>(std::move(source), index);
  return std::make_unique<DemuxingReader>(std::move(source), index);
}

void add_packet_ranges(const PacketTable& index, int first, int last, std::vector<ByteRange>& ranges) {
  // A demuxer reads the header, takes a run-up, and reads in blocks until it has seen the next packet begin.
  constexpr std::uint64_t kDemuxerBytes = 64 << 10;
  const bool demuxed = !index.marks.empty();
  last = std::min(last, index.packet_count() - 1);
  if (demuxed) {
    ranges.push_back({0, kDemuxerBytes});
    first = few_places_from(index, first, -1);
    last = few_places_from(index, last, +1);
  }
  const std::size_t others = ranges.size();
  for (int i = first; i <= last; ++i) {
    const Packet& packet = index.packets[i];
    if (packet.offset < 0) continue;
    const ByteRange own{static_cast<std::uint64_t>(packet.offset),
                        packet.size + (demuxed ? kDemuxerBytes : kLookPastBytes)};
    if (ranges.size() == others || own.offset < ranges.back().offset ||
        (!demuxed && own.offset > ranges.back().end() + kMaxGapBytes)) {
      ranges.push_back(own);
    }
    ranges.back().size = std::max(ranges.back().size, own.end() - ranges.back().offset);
  }
}

}  // namespace stoker
