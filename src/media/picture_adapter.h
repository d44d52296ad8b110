// From FFmpeg's two hundred pixel formats to the few that the kernel reads.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "media/ffmpeg.h"
#include "media/picture.h"

namespace stoker {

/// By the frame's tags alone, for one whose format does not say what it holds.
ColourSpace yuv_colour_of(const AVFrame& frame, int bit_depth);

class PictureAdapter {
 public:
  /// Planar formats are viewed where they are, and the rest are converted. The view lasts until the
  /// frame goes or this is called again. `trim` is cut from the top, bottom, left and right.
  Picture view(const AVFrame& frame, const std::array<int, 4>& trim, const std::string& name);

 private:
  struct ReleaseScaler {
    void operator()(SwsContext* scaler) const noexcept { sws_freeContext(scaler); }
  };

  void make_room(const AVFrame& frame, AVPixelFormat target);
  const AVFrame& unpack(const AVFrame& frame);
  const AVFrame& to_planar_rgb(const AVFrame& frame, const std::string& name);

  std::unique_ptr<SwsContext, ReleaseScaler> scaler_;
  OwnedFrame converted_;
};

}  // namespace stoker
