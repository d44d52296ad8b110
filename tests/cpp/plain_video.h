#pragma once

#include <fmt/core.h>

#include <string>

#include "stoker/fields.h"

namespace stoker {

/// The bytes of a Y4M file of one shade of grey. It has the full range, so its RGB values equal `luma`.
inline std::string plain_video(int frames, Size size, int luma) {
  const std::size_t pixels = static_cast<std::size_t>(size.height) * size.width;
  const std::string frame =
      "FRAME\n" + std::string(pixels, static_cast<char>(luma)) + std::string(2 * pixels, '\x80');
  std::string bytes =
      fmt::format("YUV4MPEG2 W{} H{} F25:1 Ip C444 XCOLORRANGE=FULL\n", size.width, size.height);
  for (int i = 0; i < frames; ++i) bytes += frame;
  return bytes;
}

}  // namespace stoker
