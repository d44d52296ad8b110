#include "media/index_format.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "media/ffmpeg.h"
#include "media/limits.h"

namespace stoker {
namespace {

// The layout is the order of the calls in transfer(), which serves both directions. Every number is a zigzag
// varint, and a checksum of everything comes last.
class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  template <typename T>
  void number(const T& value, std::int64_t base = 0) {
    const std::uint64_t difference = static_cast<std::uint64_t>(value) - base;
    std::uint64_t bits = difference << 1 ^ -(difference >> 63);
    for (; bits >= 0x80; bits >>= 7) out_ += static_cast<char>(bits | 0x80);
    out_ += static_cast<char>(bits);
  }
  void count(const auto& list) { number(list.size()); }

 private:
  std::string& out_;
};

class Reader {
 public:
  explicit Reader(std::string_view in) : in_(in) {}

  template <typename T>
  void number(T& value, std::int64_t base = 0) {
    std::uint64_t bits = 0;
    for (int shift = 0, more = 1; more != 0; shift += 7) {
      failed_ = failed_ || in_.empty() || shift > 63;
      if (failed_) return;
      bits |= std::uint64_t{static_cast<std::uint8_t>(in_[0] & 0x7f)} << shift;
      more = in_[0] & 0x80;
      in_.remove_prefix(1);
    }
    value = static_cast<T>((bits >> 1 ^ -(bits & 1)) + base);
  }
  void count(auto& list) {
    std::uint64_t size = 0;
    number(size);
    failed_ = failed_ || size > in_.size();
    list.resize(failed_ ? 0 : size);
  }

  bool finished() const { return !failed_ && in_.empty(); }

 private:
  std::string_view in_;
  bool failed_ = false;
};

std::int64_t wrapping_sum(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + b);
}

void numbers(auto& io, auto&... values) { (io.number(values), ...); }

void list(auto& io, auto& items, auto each) {
  io.count(items);
  for (auto& item : items) each(item);
}

void number_list(auto& io, auto& items) {
  list(io, items, [&](auto& item) { io.number(item); });
}

void transfer_packets(auto& io, auto& table) {
  numbers(io, table.has_raw_track, table.stream, table.stream_id);
  list(io, table.packets, [&, end = std::int64_t{0}, frame = 0](auto& packet) mutable {
    io.number(packet.offset, end);
    io.number(packet.frame, frame);
    numbers(io, packet.size, packet.flags);
    end = wrapping_sum(packet.offset, packet.size);
    frame = packet.frame;
  });
  list(io, table.marks, [&](auto& mark) { numbers(io, mark.seek_ticks, mark.checksum); });
  list(io, table.side_data, [&](auto& data) {
    numbers(io, data.packet, data.type);
    number_list(io, data.bytes);
  });
}

template <typename T, typename Plain>
concept MaybeConst = std::is_same_v<const T, const Plain>;

void transfer(auto& io, MaybeConst<VideoIndex> auto& index) {
  auto& codec = index.codec;
  numbers(io, codec.codec_id, codec.codec_tag, codec.width, codec.height, codec.pixel_format,
          codec.bits_per_coded_sample, codec.bits_per_raw_sample, codec.profile, codec.field_order,
          codec.colour_range, codec.colour_matrix);
  number_list(io, codec.extradata);
  numbers(io, index.trust, index.reorder_depth, index.keys_need_parameters, index.origin_ticks,
          index.end_ticks, index.tick_numerator, index.tick_denominator, index.stored_size.height,
          index.stored_size.width, index.trim[0], index.trim[1], index.trim[2], index.trim[3],
          index.orientation.transpose, index.orientation.reverse_rows, index.orientation.reverse_columns,
          index.pixel_format, index.aspect_numerator, index.aspect_denominator);
  transfer_packets(io, index);
  list(io, index.frames, [&, previous = Frame{}](auto& frame) mutable {
    io.number(frame.ticks, previous.ticks);
    io.number(frame.packet, previous.packet);
    previous = frame;
  });
  number_list(io, index.checksums);
}

void transfer(auto& io, MaybeConst<AudioIndex> auto& index) {
  auto& codec = index.codec;
  numbers(io, codec.codec_id, codec.codec_tag, codec.rate, codec.channels, codec.channel_mask,
          codec.block_align, codec.bits_per_coded_sample, codec.bit_rate);
  number_list(io, codec.extradata);
  numbers(io, index.rate, index.channels, index.origin_microseconds, index.has_video, index.truncated,
          index.restart, index.lead_in);
  transfer_packets(io, index);
  list(io, index.positions, [&, previous = std::int64_t{0}](auto& position) mutable {
    io.number(position, previous);
    previous = position;
  });
  list(io, index.runs,
       [&](auto& run) { numbers(io, run.start, run.position, run.count, run.rate, run.follows_loss); });
}

bool within(std::int64_t value, std::int64_t low, std::int64_t high) { return value >= low && value <= high; }

bool all(const auto& items, auto holds) { return std::all_of(items.begin(), items.end(), holds); }

// These check everything that a reader uses as a subscript, a size or a divisor.
bool has_safe_packets(const PacketTable& table, std::int64_t frame_count) {
  const std::int64_t least_offset = table.marks.empty() ? 0 : -1;
  return within(table.packet_count(), 1, kMaxFrames) &&
         (table.marks.empty() || table.marks.size() == table.packets.size()) &&
         all(table.packets,
             [&](const Packet& packet) {
               return within(packet.offset, least_offset, INT64_MAX / 2) &&
                      within(packet.size, 0, kMaxPacketBytes) &&
                      within(packet.frame, kNoFrame, frame_count - 1);
             }) &&
         all(table.side_data,
             [&](const SideData& data) { return within(data.packet, 0, table.packet_count() - 1); });
}

bool is_safe(const AudioIndex& index) {
  const std::vector<std::int64_t>& positions = index.positions;
  const auto is_rate = [](int rate) { return within(rate, 1, kMaxSampleRate); };
  return has_safe_packets(index, 0) && is_rate(index.rate) && within(index.channels, 1, kMaxChannels) &&
         within(index.codec.channels, 0, kMaxChannels) && index.lead_in >= 0 &&
         positions.size() == index.packets.size() + 1 && positions.front() == 0 &&
         positions.back() <= kMaxSamples && std::is_sorted(positions.begin(), positions.end()) &&
         !index.runs.empty() && all(index.runs, [&](const AudioRun& run) {
           return is_rate(run.rate) && within(run.start, 0, kMaxSamples) &&
                  within(run.position, 0, positions.back()) &&
                  within(run.count, 1, positions.back() - run.position);
         });
}

bool is_safe(const VideoIndex& index) {
  return within(index.frame_count(), 1, kMaxFrames) && has_safe_packets(index, index.frame_count()) &&
         (index.trust == Trust::kContainer
              ? index.checksums.empty()
              : index.trust == Trust::kChecksums && index.checksums.size() == index.frames.size()) &&
         within(index.reorder_depth, 0, 16) && within(index.stored_size.height, 1, kMaxPictureSide) &&
         within(index.stored_size.width, 1, kMaxPictureSide) && index.tick_numerator > 0 &&
         index.tick_denominator > 0 && index.aspect_numerator > 0 && index.aspect_denominator > 0 &&
         within(index.pixel_format, 0, AV_PIX_FMT_NB - 1) &&
         all(index.trim, [](int edge) { return within(edge, 0, kMaxPictureSide); }) &&
         all(index.frames,
             [&](const Frame& frame) { return within(frame.packet, 0, index.packet_count() - 1); }) &&
         index.frames.front().ticks == 0 && index.end_ticks > index.frames.back().ticks &&
         std::is_sorted(index.frames.begin(), index.frames.end(),
                        [](const Frame& a, const Frame& b) { return a.ticks < b.ticks; });
}

std::string encode(const auto& index, std::string_view key) {
  std::string bytes(key);
  bytes += '\0';
  Writer writer(bytes);
  transfer(writer, index);
  const std::uint64_t checksum = XXH3_64bits(bytes.data(), bytes.size());
  return bytes.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
}

}  // namespace

std::string encode_index(const VideoIndex& index, std::string_view key) { return encode(index, key); }
std::string encode_index(const AudioIndex& index, std::string_view key) { return encode(index, key); }

template <typename Index>
std::optional<Index> decode_index(std::string_view bytes, std::string_view key) {
  std::uint64_t checksum = 0;
  if (bytes.size() <= key.size() + sizeof checksum || !bytes.starts_with(key) || bytes[key.size()] != '\0') {
    return std::nullopt;
  }
  bytes.remove_suffix(sizeof checksum);
  std::memcpy(&checksum, bytes.data() + bytes.size(), sizeof checksum);
  if (checksum != XXH3_64bits(bytes.data(), bytes.size())) return std::nullopt;
  Reader reader(bytes.substr(key.size() + 1));
  Index index;
  transfer(reader, index);
  if (!reader.finished() || !is_safe(index)) return std::nullopt;
  return index;
}

template std::optional<VideoIndex> decode_index(std::string_view bytes, std::string_view key);
template std::optional<AudioIndex> decode_index(std::string_view bytes, std::string_view key);

}  // namespace stoker
