// Keeping frame numbers through damage. A decoder shows nothing for a packet that is ruined or missing, which
// would renumber every later frame. Stand-ins take those places, and reading one raises DataError.
#pragma once

#include <cstdint>
#include <vector>

#include "media/packet_scan.h"

namespace stoker {

struct ShownPicture {
  Frame frame;  ///< With the container's time.
  std::uint64_t checksum = 0;
  bool interlaced = false;
};

/// Gives the pictures their times, adds stand-ins for the lost ones, and marks what the losses damage in
/// `scan.index`. If the file is truncated, drops the last pictures where some before them are missing.
void account_for_losses(PacketScan& scan, std::vector<ShownPicture>& pictures);

}  // namespace stoker
