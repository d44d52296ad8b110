// The bytes of an indexed track's packets.
#pragma once

#include <memory>

#include "media/packet_table.h"
#include "media/packet_units.h"
#include "stoker/storage.h"

namespace stoker {

struct PacketBytes {
  ByteView bytes;
  /// The file has zeros right after the packet, where the next packet or the container's framing belongs.
  bool zeros_follow = false;
};

class PacketReader {
 public:
  virtual ~PacketReader() = default;

  /// The bytes last until the next call. `last` is the last packet that is likely to be asked for soon.
  /// Throws DataError if the file no longer has the packet.
  virtual PacketBytes read(int packet, int last) = 0;
};

/// `index` must outlive the reader.
std::unique_ptr<PacketReader> make_packet_reader(std::shared_ptr<ByteSource> source,
                                                 const PacketTable& index);

/// Adds what a reader is likely to read of the file for the packets `first` to `last`.
void add_packet_ranges(const PacketTable& index, int first, int last, std::vector<ByteRange>& ranges);

}  // namespace stoker
