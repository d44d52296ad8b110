#include "media/ffmpeg.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <utility>

namespace stoker {
namespace {
thread_local LogCapture* innermost_capture = nullptr;
}  // namespace

std::string error_text(int code) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  av_strerror(code, text.data(), text.size());
  return text.data();
}

#ifdef AV_FRAME_FLAG_KEY
bool is_key(const AVFrame& frame) { return (frame.flags & AV_FRAME_FLAG_KEY) != 0; }
bool is_interlaced(const AVFrame& frame) { return (frame.flags & AV_FRAME_FLAG_INTERLACED) != 0; }
#else
bool is_key(const AVFrame& frame) { return frame.key_frame != 0; }
bool is_interlaced(const AVFrame& frame) { return frame.interlaced_frame != 0; }
#endif

bool is_pcm(AVCodecID codec) {
  return codec >= AV_CODEC_ID_PCM_S16LE && codec < AV_CODEC_ID_ADPCM_IMA_QT &&
         av_get_exact_bits_per_sample(codec) >= 8;
}

void set_extradata(AVCodecContext& context, std::span<const std::uint8_t> bytes) {
  if (bytes.empty()) return;
  context.extradata_size = static_cast<int>(bytes.size());
  context.extradata =
      static_cast<std::uint8_t*>(allocated(av_mallocz(bytes.size() + AV_INPUT_BUFFER_PADDING_SIZE)));
  std::copy(bytes.begin(), bytes.end(), context.extradata);
}

std::span<const std::uint8_t> stream_side_data(const AVStream& stream, AVPacketSideDataType type) {
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100)
  const AVPacketSideData* found =
      av_packet_side_data_get(stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, type);
  if (found == nullptr) return {};
  return {found->data, found->size};
#else
  std::size_t size = 0;
  const std::uint8_t* data = av_stream_get_side_data(&stream, type, &size);
  return {data, data == nullptr ? 0 : size};
#endif
}

std::string ffmpeg_versions() {
  return fmt::format("{} {} {} {}", av_version_info(), avcodec_version(), avformat_version(),
                     avcodec_configuration());
}

LogCapture::LogCapture() : outer_(std::exchange(innermost_capture, this)) {
  static std::atomic<bool> installed = false;  // No guarded static, which a fork could leave locked.
  if (installed.load(std::memory_order_acquire)) return;
  av_log_set_callback(receive);
  installed.store(true, std::memory_order_release);
}

LogCapture::~LogCapture() { innermost_capture = outer_; }

void LogCapture::receive(void* object, int level, const char* format, va_list arguments) {
  LogCapture* capture = innermost_capture;
  if (capture == nullptr) return av_log_default_callback(object, level, format, arguments);
  if (level > AV_LOG_ERROR) return;
  if (object != nullptr && *static_cast<const AVClass**>(object) == avformat_get_class()) {
    capture->demuxer_complained_ = true;
  }
  if (!capture->first_error_.empty()) return;
  std::array<char, 200> line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  std::string& text = capture->first_error_ = line.data();
  // The text may quote the file.
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c > '~'; }, ' ');
  text.erase(text.find_last_not_of(" .") + 1);
}

}  // namespace stoker
