#include "media/video_index.h"

#include <algorithm>

namespace stoker {

std::int64_t VideoIndex::frame_at(double time) const {
  const auto after = std::partition_point(frames.begin(), frames.end(), [&](const Frame& frame) {
    return seconds(frame.ticks) <= time + kTimeTolerance;
  });
  return std::max<std::int64_t>(after - frames.begin() - 1, 0);
}

int VideoIndex::key_at_or_before(int packet) const {
  while (packet > 0 && !packets[packet].is(Packet::kKey)) --packet;
  return std::max(packet, 0);
}

int VideoIndex::start_for(int packet) const {
  const int key = key_at_or_before(packet);
  return packets[packet].is(Packet::kLeading) || packets[key].is(Packet::kGradual) ? key_at_or_before(key - 1)
                                                                                   : key;
}

std::optional<int> VideoIndex::damage_before(int packet) const {
  int start = start_for(packet);
  while (start > 0 && packets[start].is(Packet::kGradual)) start = key_at_or_before(start - 1);
  bool first_group = true;
  for (int i = start; i <= packet; ++i) {
    const Packet& before = packets[i];
    if (i > start && before.is(Packet::kKey)) first_group = false;
    const bool unneeded = before.is(Packet::kDisposable) || (first_group && before.is(Packet::kLeading));
    if (before.is(Packet::kDamaged) && (i == packet || !unneeded)) return i;
  }
  return std::nullopt;
}

std::vector<const SideData*> side_data_for(const PacketTable& table, int first, int last) {
  std::vector<const SideData*> latest;
  auto data = std::partition_point(table.side_data.begin(), table.side_data.end(),
                                   [&](const SideData& earlier) { return earlier.packet < first; });
  for (; data != table.side_data.end() && data->packet <= last; ++data) {
    std::erase_if(latest, [&](const SideData* earlier) { return earlier->type == data->type; });
    latest.push_back(&*data);
  }
  return latest;
}

std::size_t VideoIndex::memory_bytes() const {
  std::size_t bytes = sizeof *this + codec.extradata.capacity() + packets.capacity() * sizeof(Packet) +
                      marks.capacity() * sizeof(PacketMark) + frames.capacity() * sizeof(Frame) +
                      checksums.capacity() * sizeof(std::uint64_t);
  for (const SideData& data : side_data) bytes += sizeof data + data.bytes.capacity();
  return bytes;
}

}  // namespace stoker
