// The least CPU time in which libavcodec gives exactly the wanted frames: packets already in memory, reused
// single-threaded decoders, unwanted non-reference pictures dropped, and no pixel touched afterwards.
//
// Each line of the input is one clip: a path, a tab, and frame numbers separated by spaces. The output is
// the CPU seconds of all clips, then FFmpeg's version. It expects what make_workloads.sh encodes: closed
// GOPs and one timestamped picture in each packet.

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
}
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

template <auto Release>
struct ReleaseWith {
  void operator()(auto* handle) const noexcept { Release(&handle); }
};
using Container = std::unique_ptr<AVFormatContext, ReleaseWith<avformat_close_input>>;
using Decoder = std::unique_ptr<AVCodecContext, ReleaseWith<avcodec_free_context>>;
using Frame = std::unique_ptr<AVFrame, ReleaseWith<av_frame_free>>;
using Packet = std::unique_ptr<AVPacket, ReleaseWith<av_packet_free>>;

int check(int status, const std::string& path) {
  if (status >= 0) return status;
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  av_strerror(status, text.data(), text.size());
  throw std::runtime_error(fmt::format("{}: {}", path, text.data()));
}

/// One decoder for all streams with the same parameters.
class Decoders {
 public:
  AVCodecContext* for_stream(const AVCodec& codec, const AVCodecParameters& stream, const std::string& path) {
    const std::string extradata(stream.extradata, stream.extradata + stream.extradata_size);
    Decoder& decoder = open_[fmt::format("{} {}x{} {}", codec.name, stream.width, stream.height, extradata)];
    if (!decoder) {
      decoder.reset(avcodec_alloc_context3(&codec));
      check(avcodec_parameters_to_context(decoder.get(), &stream), path);
      decoder->thread_count = 1;
      check(avcodec_open2(decoder.get(), &codec, nullptr), path);
    }
    return decoder.get();
  }

 private:
  std::map<std::string, Decoder> open_;
};

struct Video {
  std::string path;
  AVCodecContext* decoder = nullptr;
  std::vector<Packet> packets;  ///< In decoding order.
  std::vector<std::size_t> packet_of_frame;
};

Video load(const std::string& path, Decoders& decoders) {
  AVFormatContext* opened = nullptr;
  check(avformat_open_input(&opened, path.c_str(), nullptr, nullptr), path);
  const Container container(opened);
  check(avformat_find_stream_info(opened, nullptr), path);
  const AVCodec* codec = nullptr;
  const int stream = check(av_find_best_stream(opened, AVMEDIA_TYPE_VIDEO, -1, -1, &codec, 0), path);

  Video video{.path = path, .decoder = decoders.for_stream(*codec, *opened->streams[stream]->codecpar, path)};
  while (true) {
    Packet packet(av_packet_alloc());
    const int status = av_read_frame(opened, packet.get());
    if (status == AVERROR_EOF) break;
    check(status, path);
    if (packet->stream_index == stream) video.packets.push_back(std::move(packet));
  }
  video.packet_of_frame.resize(video.packets.size());
  std::iota(video.packet_of_frame.begin(), video.packet_of_frame.end(), 0);
  std::ranges::sort(video.packet_of_frame, {}, [&](std::size_t i) { return video.packets[i]->pts; });
  return video;
}

/// The packets from a keyframe to the last one that is wanted before the next keyframe.
struct Run {
  const Video* video = nullptr;
  std::size_t first = 0;
  std::size_t last = 0;
  std::set<std::int64_t> wanted_pts;
};

void plan(const Video& video, std::istream& frames, std::vector<Run>& runs) {
  std::map<std::size_t, Run> by_keyframe;
  for (std::size_t frame = 0; frames >> frame;) {
    if (frame >= video.packets.size()) {
      throw std::runtime_error(fmt::format("{}: there is no frame {}", video.path, frame));
    }
    const std::size_t packet = video.packet_of_frame[frame];
    std::size_t key = packet;
    while (key > 0 && (video.packets[key]->flags & AV_PKT_FLAG_KEY) == 0) --key;
    Run& run = by_keyframe.try_emplace(key, Run{.video = &video, .first = key}).first->second;
    run.last = std::max(run.last, packet);
    run.wanted_pts.insert(video.packets[packet]->pts);
  }
  for (auto& [key, run] : by_keyframe) runs.push_back(std::move(run));
}

void decode(const Run& run, AVFrame& frame) {
  const Video& video = *run.video;
  std::size_t found = 0;
  const auto send = [&](const AVPacket* packet) {
    check(avcodec_send_packet(video.decoder, packet), video.path);
    while (avcodec_receive_frame(video.decoder, &frame) == 0) found += run.wanted_pts.count(frame.pts);
  };
  for (std::size_t i = run.first; i <= run.last; ++i) {
    const AVPacket* packet = video.packets[i].get();
    video.decoder->skip_frame = run.wanted_pts.contains(packet->pts) ? AVDISCARD_DEFAULT : AVDISCARD_NONREF;
    send(packet);
  }
  send(nullptr);
  avcodec_flush_buffers(video.decoder);
  if (found != run.wanted_pts.size()) {
    throw std::runtime_error(
        fmt::format("{}: {} of {} frames came out", video.path, found, run.wanted_pts.size()));
  }
}

double cpu_seconds_for(const std::vector<Run>& runs) {
  const Frame frame(av_frame_alloc());
  std::set<const AVCodecContext*> warm;
  for (const Run& run : runs) {
    if (warm.insert(run.video->decoder).second) decode(run, *frame);
  }
  const std::clock_t start = std::clock();
  for (const Run& run : runs) decode(run, *frame);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace

int main() {
  try {
    Decoders decoders;
    std::map<std::string, Video> videos;
    std::vector<Run> runs;
    for (std::string path, frames; std::getline(std::cin, path, '\t') && std::getline(std::cin, frames);) {
      if (!videos.contains(path)) videos.emplace(path, load(path, decoders));
      std::istringstream numbers(frames);
      plan(videos.at(path), numbers, runs);
    }
    std::cout << cpu_seconds_for(runs) << ' ' << av_version_info() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
