// A container, opened by FFmpeg over a ByteSource and over nothing else.
#pragma once

#include <exception>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "media/ffmpeg.h"
#include "stoker/storage.h"

namespace stoker {

class Demuxer {
 public:
  /// Reads the header. Throws DataError if the content is no container that FFmpeg knows.
  /// `wanted` is what its messages say that the file should have been.
  explicit Demuxer(std::shared_ptr<ByteSource> source, AVMediaType wanted = AVMEDIA_TYPE_VIDEO);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  /// Reads and decodes a little, to learn what the header leaves out. True if it met trouble.
  bool probe_streams();
  /// The stream of the wanted type that the ffmpeg program would take, or null. All others are switched off.
  AVStream* choose_best();
  void choose(int stream);
  /// Cover art is no video.
  bool has_video() const;

  struct Read {
    bool found = false;
    /// The demuxer met something that it did not understand, and may have skipped packets.
    bool troubled = false;
  };
  /// The next packet of any stream that is switched on.
  Read read(AVPacket& packet);

  /// From now on an MP4's packets come with their place and times, but without their bytes being read.
  void skip_payloads(AVStream& stream);

  bool seek_to_byte(std::int64_t offset);
  bool seek_to_time(int stream, std::int64_t ticks);

  /// Where a transport or program stream has long runs of zeros, which FFmpeg passes over in silence.
  const std::set<std::int64_t>& holes() const { return holes_; }

  /// Signs that the file was cut short. `last` is the last packet that was read.
  bool ends_inside_transport_packet(const AVPacket& last) const;
  bool is_shorter_than_its_riff() const;

  const AVFormatContext& format() const { return *format_; }
  bool is(std::string_view format_name) const;

  /// Throws a DataError with the file's own cause if that can be told, and otherwise with `reason`.
  [[noreturn]] void fail(const std::string& reason) const;

 private:
  struct ReleaseIo {
    void operator()(AVIOContext* io) const noexcept;
  };

  static int read_bytes(void* self, std::uint8_t* out, int size);
  static std::int64_t seek_bytes(void* self, std::int64_t offset, int whence);
  bool is_skipped_payload(int size) const;
  void note_holes(std::span<const std::byte> bytes);
  void rethrow_failure();

  std::shared_ptr<ByteSource> source_;
  AVMediaType wanted_;
  std::int64_t position_ = 0;
  std::exception_ptr failure_;  // Cannot be thrown through FFmpeg's C frames.
  AVStream* skipped_stream_ = nullptr;
  int skipped_count_ = 0;
  bool probed_ = false;
  bool watches_for_holes_ = true;  // Until the format is known, since the bytes that tell it are read once.
  std::set<std::int64_t> holes_;
  std::unique_ptr<AVIOContext, ReleaseIo> io_;
  std::unique_ptr<AVFormatContext, ReleaseByAddress<avformat_close_input>> format_;
};

}  // namespace stoker
