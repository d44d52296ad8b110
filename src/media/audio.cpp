#include "media/audio.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "media/audio_track.h"
#include "media/index_cache.h"
#include "media/limits.h"
#include "stoker/errors.h"

extern "C" {
#include <libavutil/opt.h>
#include <libswresample/swresample.h>
}

namespace stoker {
namespace {

using OwnedConverter = std::unique_ptr<SwrContext, ReleaseByAddress<swr_free>>;
using Planes = std::array<std::uint8_t*, kMaxChannels>;

// From `layout` and `format` to planar floats. The caller sets what else it needs, and then starts it.
void configure(OwnedConverter& converter, AVChannelLayout layout, int format, int rate, int new_channels,
               int new_rate) {
  AVChannelLayout new_layout = layout;
  if (new_channels != layout.nb_channels) av_channel_layout_default(&new_layout, new_channels);
  SwrContext* context = converter.release();  // Freed by a failure.
  swr_alloc_set_opts2(&context, &new_layout, AV_SAMPLE_FMT_FLTP, new_rate, &layout,
                      static_cast<AVSampleFormat>(format), rate, 0, nullptr);
  converter.reset(allocated(context));
}

int convert(SwrContext& converter, Planes& out, int room, const Planes* in, int count) {
  const int made = swr_convert(&converter, out.data(), room,
                               in == nullptr ? nullptr : const_cast<const std::uint8_t**>(in->data()), count);
  if (made < 0) throw std::bad_alloc();
  return made;
}

// Room for some samples of each channel.
Planes planes_in(std::vector<float>& buffer, int channels, int count) {
  const std::size_t stride = (count + 15) & ~15;
  buffer.resize(std::max(buffer.size(), stride * channels));
  Planes planes{};
  for (int channel = 0; channel < channels; ++channel)
    planes[channel] = reinterpret_cast<std::uint8_t*>(buffer.data() + channel * stride);
  return planes;
}

// Turns frames of any format and layout into planar floats with the wanted channels.
class Mixer {
 public:
  Mixer(int channels, const std::string& name) : channels_(channels), name_(name) {}

  /// They last until the next call, and no longer than the frame.
  Planes mix(const AVFrame& frame, int first, int count) {
    const auto format = static_cast<AVSampleFormat>(frame.format);
    const int channels = frame.ch_layout.nb_channels;
    const bool planar = av_sample_fmt_is_planar(format) != 0;
    const std::size_t offset =
        std::size_t{1} * first * av_get_bytes_per_sample(format) * (planar ? 1 : channels);
    Planes in{};
    for (int plane = 0; plane < (planar ? channels : 1); ++plane)
      in[plane] = frame.extended_data[plane] + offset;
    if (format == AV_SAMPLE_FMT_FLTP && channels == channels_) return in;

    AVChannelLayout layout{};
    av_channel_layout_default(&layout, channels);
    if (frame.ch_layout.order == AV_CHANNEL_ORDER_NATIVE) layout = frame.ch_layout;
    if (format != format_ || av_channel_layout_compare(&layout, &layout_) != 0) prepare(format, layout);
    Planes out = planes_in(buffer_, channels_, count);
    convert(*converter_, out, count, &in, count);
    return out;
  }

 private:
  void prepare(AVSampleFormat format, const AVChannelLayout& layout) {
    const int channels = layout.nb_channels;
    converter_.reset();
    configure(converter_, layout, format, 1, channels_, 1);
    av_opt_set_sample_fmt(converter_.get(), "internal_sample_fmt", AV_SAMPLE_FMT_FLTP, 0);
    // No output's weights sum to more than one, so that stereo becomes its mean and nothing clips.
    av_opt_set_double(converter_.get(), "rematrix_maxval", 1, 0);
    // Mono is copied at full strength. Channels that name no loudspeakers, such as microphones, count
    // alike.
    const bool unnamed = layout.order != AV_CHANNEL_ORDER_NATIVE;
    if (channels != channels_ && (channels == 1 || (channels_ == 1 && unnamed))) {
      const std::vector<double> weights(std::max(channels, channels_), 1.0 / channels);
      swr_set_matrix(converter_.get(), weights.data(), channels);
    }
    if (swr_init(converter_.get()) < 0) {
      throw DataError(name_,
                      fmt::format("its {} audio channels cannot be mixed into {}", channels, channels_));
    }
    format_ = format;
    layout_ = layout;
  }

  int channels_;
  const std::string& name_;
  OwnedConverter converter_;
  AVSampleFormat format_ = AV_SAMPLE_FMT_NONE;
  AVChannelLayout layout_{};
  std::vector<float> buffer_;
};

std::int64_t start_of(const AudioRun& run, const AudioIndex& index, int rate) {
  return av_rescale(run.start, rate, index.rate);
}

std::int64_t end_of(const AudioRun& run, const AudioIndex& index, int rate) {
  return start_of(run, index, rate) + av_rescale_rnd(run.count, rate, run.rate, AV_ROUND_UP);
}

class WindowReader {
 public:
  WindowReader(const std::shared_ptr<ByteSource>& source, const AudioIndex& index, const AudioWindow& window,
               float* out)
      : name_(source->name()),
        index_(index),
        window_(window),
        out_(out),
        track_(source, index),
        mixer_(window.channels, name_),
        done_(window.first) {}

  void read() {
    const std::int64_t end = window_.first + window_.count;
    for (auto run = index_.runs.begin(); run != index_.runs.end() && done_ < end; ++run) {
      const std::int64_t start = start_of(*run, index_, window_.rate);
      if (run->follows_loss && done_ < start) {
        throw DataError(name_, fmt::format("its audio is damaged: a stretch before {:.2f} s is lost",
                                           static_cast<double>(start) / window_.rate));
      }
      fill_with_silence(std::min(start, end));
      const std::int64_t stop = std::min(end, end_of(*run, index_, window_.rate));
      if (done_ >= stop) continue;
      if (run->rate == window_.rate) {
        track_.read(*run, done_ - start, stop - start, [&](const AVFrame& frame, int first, int count) {
          store(mixer_.mix(frame, first, count), done_, count, stop);
        });
      } else {
        resample(*run, start, stop);
      }
    }
    fill_with_silence(end);
  }

 private:
  // Note: the resampler's phase. Every `in_period` samples of input make `out_period` of output, and the
  // phase is then back where it began. So a resampler that starts at such a point, a filter's length early,
  // does the very sums of one that started with the run.
  void resample(const AudioRun& run, std::int64_t start, std::int64_t stop) {
    constexpr std::int64_t kFilterTaps = 32;
    const std::int64_t common = std::gcd(run.rate, window_.rate);
    const std::int64_t in_period = run.rate / common, out_period = window_.rate / common;
    const std::int64_t reach = kFilterTaps * (in_period / out_period + 2);
    const std::int64_t periods =
        std::max<std::int64_t>(av_rescale(done_ - start, in_period, out_period) - reach, 0) / in_period;
    const std::int64_t to = std::min(run.count, av_rescale(stop - start, in_period, out_period) + reach);

    // Kept for its filters, which cost more to make than a short window does to resample.
    thread_local OwnedConverter resampler;
    AVChannelLayout layout{.order = AV_CHANNEL_ORDER_UNSPEC, .nb_channels = window_.channels};
    configure(resampler, layout, AV_SAMPLE_FMT_FLTP, run.rate, window_.channels, window_.rate);
    if (swr_init(resampler.get()) < 0) {
      throw DataError(name_,
                      fmt::format("its audio cannot be resampled from {} to {} Hz", run.rate, window_.rate));
    }
    std::int64_t next = start + periods * out_period;
    const auto feed = [&](const Planes* in, int count) {
      const int room = std::max(swr_get_out_samples(resampler.get(), count), 0) + 1;
      Planes out = planes_in(resampled_, window_.channels, room);
      const int made = convert(*resampler, out, room, in, count);
      store(out, next, made, stop);
      next += made;
      return made;
    };
    track_.read(run, periods * in_period, to, [&](const AVFrame& frame, int first, int count) {
      const Planes in = mixer_.mix(frame, first, count);
      feed(&in, count);
    });
    if (run.count <= reach) {  // libswresample makes nothing of less than a filter's length.
      std::vector<float> zeros;
      const Planes silence = planes_in(zeros, window_.channels, static_cast<int>(2 * reach));
      feed(&silence, static_cast<int>(2 * reach));
    }
    while (done_ < stop && feed(nullptr, 0) > 0) continue;
    fill_with_silence(stop);  // The filter may fall short of the run's last, partial sample.
  }

  // Of the `count` samples that begin at `first`, those that are still wanted before `stop`.
  void store(const Planes& planes, std::int64_t first, int count, std::int64_t stop) {
    const std::int64_t wanted = std::min(first + count, stop) - done_;
    if (wanted <= 0) return;
    for (int channel = 0; channel < window_.channels; ++channel) {
      std::copy_n(reinterpret_cast<const float*>(planes[channel]) + (done_ - first), wanted,
                  next_of(channel));
    }
    done_ += wanted;
  }

  void fill_with_silence(std::int64_t stop) {
    if (stop <= done_) return;
    for (int channel = 0; channel < window_.channels; ++channel)
      std::fill_n(next_of(channel), stop - done_, 0.0F);
    done_ = stop;
  }

  float* next_of(int channel) const { return out_ + channel * window_.count + (done_ - window_.first); }

  const std::string& name_;
  const AudioIndex& index_;
  const AudioWindow& window_;
  float* out_;
  AudioTrack track_;
  Mixer mixer_;
  std::vector<float> resampled_;
  std::int64_t done_;  // The output is written up to here.
};

}  // namespace

AudioInfo describe(const AudioIndex& index) {
  const std::int64_t samples = sample_count(index, index.rate);
  return {.samples = samples,
          .duration = static_cast<double>(samples) / index.rate,
          .rate = index.rate,
          .channels = index.channels,
          .codec = avcodec_get_name(static_cast<AVCodecID>(index.codec.codec_id))};
}

std::int64_t sample_count(const AudioIndex& index, int rate) {
  return end_of(index.runs.back(), index, rate);
}

std::optional<double> video_start(const std::shared_ptr<ByteSource>& source, const AudioIndex& index) {
  if (!index.has_video) return std::nullopt;
  return video_start(*index_of(source), index);
}

double video_start(const VideoIndex& video, const AudioIndex& index) {
  return video.seconds(video.origin_ticks) - static_cast<double>(index.origin_microseconds) / 1e6;
}

std::vector<ByteRange> byte_ranges(const AudioIndex& index, const AudioWindow& window) {
  std::vector<ByteRange> ranges;
  for (const AudioRun& run : index.runs) {
    const std::int64_t start = start_of(run, index, window.rate);
    const std::int64_t first = std::max(window.first, start);
    const std::int64_t end = std::min(window.first + window.count, end_of(run, index, window.rate));
    if (first >= end) continue;
    const std::int64_t reach = run.rate == window.rate ? 0 : run.rate / 10;  // Of the resampler.
    add_run_ranges(index, run,
                   std::max<std::int64_t>(av_rescale(first - start, run.rate, window.rate) - reach, 0),
                   std::min(av_rescale(end - start, run.rate, window.rate) + reach, run.count), ranges);
  }
  return ranges;
}

void read_audio(const std::shared_ptr<ByteSource>& source, const AudioIndex& index, const AudioWindow& window,
                float* out) {
  if (window.rate < 1 || window.rate > kMaxSampleRate || window.channels < 1 ||
      window.channels > kMaxChannels) {
    throw std::invalid_argument(
        fmt::format("audio has a rate of 1 to {} Hz, and 1 to {} channels", kMaxSampleRate, kMaxChannels));
  }
  if (window.count <= 0) return;
  if (index.truncated && window.first + window.count > sample_count(index, window.rate)) {
    throw DataError(source->name(),
                    fmt::format("is truncated: its audio breaks off at {:.2f} s", describe(index).duration));
  }
  const LogCapture quiet;
  WindowReader(source, index, window, out).read();
}

}  // namespace stoker
