// Pictures as a pack stores them: upright, scaled down, and encoded for cheap random access.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "media/video_index.h"
#include "pack/spool.h"
#include "sample/footage.h"
#include "stoker/pack.h"

namespace stoker {

/// Calls `work(i)` for each i below `count`, on this thread and on any other that has nothing to do. It
/// returns, or throws the first failure, once no call is running.
using Spread = std::function<void(std::size_t count, const std::function<void(std::size_t)>& work)>;

using TakePicture = std::function<void(std::int64_t frame, const Picture& picture, Orientation orientation)>;
/// Hands over the frames from `first` to before `end`, each whole and in any order.
void read_pictures(const Footage& footage, const Storage& storage, std::int64_t first, std::int64_t end,
                   const TakePicture& take);

struct TranscodedVideo {
  /// Its packets' offsets are the spool's. The caller lays the packets end to end, in the index's order.
  VideoIndex index;
  Fidelity fidelity;
};

/// `footage` is a video or a folder of frames, and `settings.as` is not kCopy. The result has the same frames
/// at the same times, whatever the threads. Throws DataError if a frame cannot be read, and Error if the
/// encoder fails.
TranscodedVideo transcode(const Footage& footage, const Storage& storage, const PackSettings& settings,
                          Spool& packets, const Spread& spread);

struct ScaledStill {
  std::string jpeg;
  Fidelity fidelity;
};

/// `footage` is a still. Nothing if it is no larger than `settings` allow. Throws DataError if it is damaged.
std::optional<ScaledStill> scale_still(const Footage& footage, const Storage& storage,
                                       const PackSettings& settings);

/// What will encode with these settings, for people. Throws Error, with the remedy, if nothing can.
std::string encoder_name(const PackSettings& settings);

}  // namespace stoker
