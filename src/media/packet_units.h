// The bits of a packet, and the units that start codes or lengths divide it into.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace stoker {

using ByteView = std::span<const std::uint8_t>;

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Reads zeros past the end. The few fields that we read come before any emulation prevention byte can.
class BitReader {
 public:
  explicit BitReader(ByteView bytes) : bytes_(bytes) {}

  unsigned bits(int count) {
    unsigned value = 0;
    for (; count > 0; --count, ++at_) {
      value = value << 1 | (at_ / 8 < bytes_.size() ? bytes_[at_ / 8] >> (7 - at_ % 8) & 1 : 0);
    }
    return value;
  }
  unsigned exp_golomb() {
    int zeros = 0;
    while (zeros < 31 && bits(1) == 0) ++zeros;
    return (1U << zeros) - 1 + bits(zeros);
  }

 private:
  ByteView bytes_;
  std::size_t at_ = 0;
};

inline std::size_t find_start_code(ByteView bytes, std::size_t from) {
  const std::string_view text = as_text(bytes);
  for (std::size_t one = text.find('\1', from + 2); one != text.npos; one = text.find('\1', one + 1)) {
    if (text[one - 1] == 0 && text[one - 2] == 0) return one - 2;
  }
  return bytes.size();
}

// Visits each unit that follows a start code or a length. False if a length is impossible.
template <typename Visit>
bool for_each_unit(ByteView packet, int length_bytes, Visit visit) {
  if (length_bytes == 0) {
    for (std::size_t at = find_start_code(packet, 0); at < packet.size();) {
      const std::size_t next = find_start_code(packet, at + 3);
      std::size_t end = next;
      while (end > at + 4 && packet[end - 1] == 0) --end;
      if (end > at + 3) visit(packet.subspan(at + 3, end - at - 3));
      at = next;
    }
    return true;
  }
  while (packet.size() > static_cast<std::size_t>(length_bytes)) {
    const std::size_t size = BitReader(packet).bits(8 * length_bytes);
    packet = packet.subspan(length_bytes);
    if (size > packet.size()) return false;
    if (size > 0) visit(packet.first(size));
    packet = packet.subspan(size);
  }
  return true;
}

}  // namespace stoker
