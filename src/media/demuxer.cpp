#include "media/demuxer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "media/diagnosis.h"
#include "media/holes.h"
#include "media/limits.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

extern "C" {
#include <libavutil/avstring.h>
}

namespace stoker {
namespace {

constexpr int kIoBufferBytes = 32 << 10;
// These only name other files or addresses.
constexpr const char* kIndirectFormats = "hls,concat,dash,imf,sdp,webm_dash_manifest,avisynth,vapoursynth";
// These draw any text or any bytes as pictures.
constexpr const char* kTextArtFormats = "tty,bin,xbin,adf,idf";

int refuse_to_open(AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
  return AVERROR(EPERM);
}

bool is_of_type(const AVStream& stream, AVMediaType type) {
  return stream.codecpar->codec_type == type && (stream.disposition & AV_DISPOSITION_ATTACHED_PIC) == 0;
}

}  // namespace

void Demuxer::ReleaseIo::operator()(AVIOContext* io) const noexcept {
  av_freep(&io->buffer);
  avio_context_free(&io);
}

Demuxer::Demuxer(std::shared_ptr<ByteSource> source, AVMediaType wanted)
    : source_(std::move(source)), wanted_(wanted) {
  const LogCapture log;
  auto* buffer = static_cast<unsigned char*>(allocated(av_malloc(kIoBufferBytes)));
  io_.reset(allocated(avio_alloc_context(buffer, kIoBufferBytes, 0, this, read_bytes, nullptr, seek_bytes)));

  // No name is passed: the content decides, so that a file reads the same under any name, and as bytes.
  const AVInputFormat* kind = nullptr;
  av_probe_input_buffer2(io_.get(), &kind, "", nullptr, 0, 0);
  rethrow_failure();
  if (kind == nullptr || av_match_name(kind->name, kTextArtFormats) != 0) {
    fail(fmt::format("is in no {} format that FFmpeg knows", av_get_media_type_string(wanted_)));
  }
  if (av_match_name(kind->name, kIndirectFormats) != 0) {
    throw DataError(source_->name(), "is a playlist that names other files, which Stoker does not follow");
  }

  watches_for_holes_ = av_match_name(kind->name, "mpegts,mpeg") != 0;
  if (!watches_for_holes_) holes_.clear();
  AVFormatContext* format = allocated(avformat_alloc_context());
  format->pb = io_.get();
  format->flags |= AVFMT_FLAG_CUSTOM_IO;
  format->io_open = refuse_to_open;
  format->protocol_whitelist = av_strdup("none");
  AVDictionary* options = nullptr;
  av_dict_set(&options, "scan_all_pmts", "1", 0);                       // As the ffmpeg program does.
  const int status = avformat_open_input(&format, "", kind, &options);  // Frees the context if it fails.
  av_dict_free(&options);
  format_.reset(format);
  rethrow_failure();
  if (status < 0) {
    fail(fmt::format("has a damaged {} header ({})",
                     kind->long_name != nullptr ? kind->long_name : kind->name, log.cause_of(status)));
  }
}

bool Demuxer::probe_streams() {
  const LogCapture log;
  std::vector<AVDictionary*> options(format_->nb_streams);
  for (AVDictionary*& option : options) av_dict_set_int(&option, "max_pixels", kMaxPicturePixels, 0);
  // A stream that stays unknown is no reason to give up on the others.
  avformat_find_stream_info(format_.get(), options.empty() ? nullptr : options.data());
  for (AVDictionary*& option : options) av_dict_free(&option);
  rethrow_failure();
  probed_ = true;
  return log.demuxer_complained();
}

AVStream* Demuxer::choose_best() {
  AVStream* best = nullptr;
  std::int64_t best_score = -1;
  for (AVStream* stream : std::span(format_->streams, format_->nb_streams)) {
    if (!is_of_type(*stream, wanted_)) continue;
    const AVCodecParameters& codec = *stream->codecpar;
    const bool has_packets = probed_ && !is("mp4")
                                 ? (stream->event_flags & AVSTREAM_EVENT_FLAG_NEW_PACKETS) != 0
                                 : avformat_index_get_entries_count(stream) > 0;
    const std::int64_t size = wanted_ == AVMEDIA_TYPE_VIDEO ? std::int64_t{codec.width} * codec.height
                                                            : codec.ch_layout.nb_channels;
    const std::int64_t score = size + (has_packets ? 100'000'000 : 0) +
                               ((stream->disposition & AV_DISPOSITION_DEFAULT) != 0 ? 5'000'000 : 0);
    if (score > best_score) std::tie(best, best_score) = std::pair{stream, score};
  }
  choose(best != nullptr ? best->index : -1);
  return best;
}

void Demuxer::choose(int stream) {
  for (AVStream* each : std::span(format_->streams, format_->nb_streams)) {
    each->discard = each->index == stream ? AVDISCARD_DEFAULT : AVDISCARD_ALL;
  }
}

bool Demuxer::has_video() const {
  return std::any_of(format_->streams, format_->streams + format_->nb_streams,
                     [](const AVStream* stream) { return is_of_type(*stream, AVMEDIA_TYPE_VIDEO); });
}

Demuxer::Read Demuxer::read(AVPacket& packet) {
  const LogCapture log;
  av_packet_unref(&packet);
  int status = 0;
  // Some demuxers ask to be called again after skipping bytes that they did not understand.
  for (std::int64_t before = -1; before != avio_tell(io_.get());) {
    poll_interrupt();
    before = avio_tell(io_.get());
    status = av_read_frame(format_.get(), &packet);
    rethrow_failure();
    if (status != AVERROR(EAGAIN)) break;
  }
  if (status == AVERROR(ENOMEM) && !log.demuxer_complained()) fail("asks for more memory than there is");
  if (status >= 0 && skipped_stream_ != nullptr && packet.stream_index == skipped_stream_->index)
    ++skipped_count_;
  return {status >= 0, log.demuxer_complained() || (status < 0 && status != AVERROR_EOF)};
}

// FFmpeg keeps an MP4's presentation times to itself until it delivers the packets. With unbuffered reads,
// each packet is one request for exactly the range in its index entry, and that request can go unanswered.
void Demuxer::skip_payloads(AVStream& stream) {
  skipped_stream_ = &stream;
  format_->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
  io_->direct = 1;
}

bool Demuxer::is_skipped_payload(int size) const {
  if (skipped_stream_ == nullptr) return false;
  const AVIndexEntry* entry = avformat_index_get_entry(skipped_stream_, skipped_count_);
  return entry != nullptr && entry->pos == position_ && entry->size == size;
}

bool Demuxer::seek_to_byte(std::int64_t offset) {
  const LogCapture log;
  const int status = av_seek_frame(format_.get(), -1, offset, AVSEEK_FLAG_BYTE);
  rethrow_failure();
  return status >= 0;
}

bool Demuxer::seek_to_time(int stream, std::int64_t ticks) {
  if (static_cast<unsigned>(stream) >= format_->nb_streams || ticks == AV_NOPTS_VALUE) return false;
  const LogCapture log;
  const int status = av_seek_frame(format_.get(), stream, ticks, AVSEEK_FLAG_BACKWARD);
  rethrow_failure();
  return status >= 0;
}

bool Demuxer::ends_inside_transport_packet(const AVPacket& last) const {
  if (last.pos < 0 || !is("mpegts")) return false;
  const std::uint64_t rest = source_->size() - last.pos;
  // The 192-byte kind has four bytes before each packet, which the position may or may not include.
  return rest % 188 != 0 && rest % 192 != 0 && rest % 192 != 188 && rest % 204 != 0;
}

bool Demuxer::is_shorter_than_its_riff() const {
  // Programs that write to a pipe cannot go back to fill in the size, and leave one near 2 or 4 GiB.
  constexpr std::uint32_t kPlaceholderBits = 0x7fff0000;
  std::uint32_t size = 0;
  return (is("avi") || is("wav")) &&
         source_->read_at(4, std::as_writable_bytes(std::span(&size, 1))) == sizeof size &&
         (size & kPlaceholderBits) != kPlaceholderBits && size >> 16 != 0x8000 && size > source_->size();
}

bool Demuxer::is(std::string_view format_name) const {
  return av_match_name(std::string(format_name).c_str(), format_->iformat->name) != 0;
}

void Demuxer::fail(const std::string& reason) const {
  throw DataError(
      source_->name(),
      diagnose_unreadable(*source_, wanted_ == AVMEDIA_TYPE_AUDIO ? "sound file" : "video").value_or(reason));
}

void Demuxer::note_holes(std::span<const std::byte> bytes) {
  constexpr std::size_t kLongestPacket = 204;  // Each starts with a byte that is not zero.
  const ByteView view(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  for (std::size_t end = 0; (end = end_of_zero_run(view, end, kLongestPacket)) != 0;) {
    holes_.insert(position_ + static_cast<std::int64_t>(end) - 1);
  }
}

void Demuxer::rethrow_failure() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

int Demuxer::read_bytes(void* self, std::uint8_t* out, int size) {
  auto& demuxer = *static_cast<Demuxer*>(self);
  if (demuxer.failure_) return AVERROR_EXIT;
  try {
    poll_interrupt();
    if (!demuxer.is_skipped_payload(size)) {
      const std::span bytes(reinterpret_cast<std::byte*>(out), size);
      size = static_cast<int>(demuxer.source_->read_at(demuxer.position_, bytes));
      if (demuxer.watches_for_holes_) demuxer.note_holes(bytes.first(size));
    }
    demuxer.position_ += size;
    return size > 0 ? size : AVERROR_EOF;
  } catch (...) {
    demuxer.failure_ = std::current_exception();
    return AVERROR_EXIT;
  }
}

std::int64_t Demuxer::seek_bytes(void* self, std::int64_t offset, int whence) {
  auto& demuxer = *static_cast<Demuxer*>(self);
  const auto size = static_cast<std::int64_t>(demuxer.source_->size());
  whence &= ~AVSEEK_FORCE;
  if (whence == AVSEEK_SIZE) return size;
  const std::int64_t base = whence == SEEK_END ? size : whence == SEEK_CUR ? demuxer.position_ : 0;
  if (offset < -base || offset > INT64_MAX / 2 - base) return AVERROR(EINVAL);
  return demuxer.position_ = base + offset;
}

}  // namespace stoker
