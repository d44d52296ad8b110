#pragma once

#include <cstdint>
#include <string>

namespace stoker {

struct AudioInfo {
  std::int64_t samples = 0;  ///< Of each channel.
  double duration = 0;       ///< samples / rate.
  int rate = 0;
  int channels = 0;
  std::string codec;
};

}  // namespace stoker
