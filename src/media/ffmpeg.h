// FFmpeg's headers, owners for its handles, and the differences between its versions.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/imgutils.h>
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>
}

#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <string>

namespace stoker {

template <auto Release>
struct ReleaseByAddress {
  void operator()(auto* handle) const noexcept { Release(&handle); }
};

using OwnedFrame = std::unique_ptr<AVFrame, ReleaseByAddress<av_frame_free>>;
using OwnedPacket = std::unique_ptr<AVPacket, ReleaseByAddress<av_packet_free>>;
using OwnedCodec = std::unique_ptr<AVCodecContext, ReleaseByAddress<avcodec_free_context>>;

/// For FFmpeg's allocators, which return null when memory runs out.
template <typename T>
T* allocated(T* handle) {
  if (handle == nullptr) throw std::bad_alloc();
  return handle;
}

inline OwnedFrame make_frame() { return OwnedFrame(allocated(av_frame_alloc())); }
inline OwnedPacket make_packet() { return OwnedPacket(allocated(av_packet_alloc())); }

std::string error_text(int code);

bool is_key(const AVFrame& frame);
bool is_interlaced(const AVFrame& frame);
/// Uncompressed audio, with a whole number of bytes for each sample and nothing else.
bool is_pcm(AVCodecID codec);
void set_extradata(AVCodecContext& context, std::span<const std::uint8_t> bytes);
/// Empty if the stream has none.
std::span<const std::uint8_t> stream_side_data(const AVStream& stream, AVPacketSideDataType type);

/// Names the linked libraries, whose versions decide what a file's frames are.
std::string ffmpeg_versions();

/// While one lives, what FFmpeg logs on this thread stays off the terminal. Other users of the same FFmpeg
/// in this process keep their log.
class LogCapture {
 public:
  LogCapture();
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;

  /// The first error that was logged, or nothing.
  const std::string& first_error() const { return first_error_; }
  /// That error, or else the meaning of `status`.
  std::string cause_of(int status) const { return first_error_.empty() ? error_text(status) : first_error_; }
  /// Whether a demuxer, rather than a parser or a decoder, logged an error.
  bool demuxer_complained() const { return demuxer_complained_; }

 private:
  static void receive(void* object, int level, const char* format, va_list arguments);

  LogCapture* outer_;
  std::string first_error_;
  bool demuxer_complained_ = false;
};

}  // namespace stoker
