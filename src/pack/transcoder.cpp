// Note: stretches and batches. A long video is cut into stretches, each of which one thread decodes in one
// pass. A stretch's scaled pictures are gathered in batches, which are what is held in memory and encoded
// until it is good enough. Both cuts follow from the video alone, so threads cannot change the result.
#include "pack/transcoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "media/encoder.h"
#include "pack/picture_scaler.h"
#include "pack/quality_keeper.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

constexpr std::int64_t kBatchFrames = 320;
constexpr std::int64_t kBatchBytes = 96 << 20;
// Past this, groups are made shorter than the encoder would like.
constexpr std::int64_t kMostBatchBytes = 384 << 20;
// Scalers differ a little, and the promise should hold whichever one made the picture that is compared.
constexpr double kScalerAllowanceDecibels = 0.5;

Size packed_size(const Footage& footage, const PackSettings& settings) {
  const Size size = footage.info().size;
  if (!settings.short_side || std::min(size.height, size.width) <= *settings.short_side) return size;
  const std::int64_t side = *settings.short_side;  // The long side is rounded down, as by Resize.
  const auto scaled = [&](int length) {
    return static_cast<int>(side * length / std::min(size.height, size.width));
  };
  return {scaled(size.height), scaled(size.width)};
}

// The nearest that encoders have to the source's format, with no less colour.
PictureFormat packed_format(const PictureFormat& source, Orientation orientation, Size size) {
  int down = std::min(source.chroma_shift_y, 1);
  int across = std::min(source.chroma_shift_x, 1);
  if (orientation.transpose) std::swap(down, across);
  if (source.colour.model == ColourModel::kGrey) down = across = 1;
  ColourSpace colour = source.colour;
  if (colour.model != ColourModel::kYuv) colour = {.full_range = colour.full_range};
  colour.bit_depth = source.colour.bit_depth > 8 ? 10 : 8;
  return {size, std::min(down, across), across, colour};
}

double aimed_quality(const Footage& footage, const PackSettings& settings) {
  return settings.quality +
         (packed_size(footage, settings) != footage.info().size ? kScalerAllowanceDecibels : 0);
}

class Transcoding {
 public:
  Transcoding(const Footage& footage, const Storage& storage, const PackSettings& settings, Spool& spool)
      : footage_(footage),
        storage_(storage),
        settings_(settings),
        spool_(spool),
        frame_count_(footage.info().frames),
        streams_(settings.as == PackAs::kVideo
                     ? static_cast<int>(std::min<std::int64_t>(settings.stride, frame_count_))
                     : 1),
        encoder_(make_encoder()),
        batch_frames_(choose_batch_frames()),
        packets_(frame_count_),
        errors_(frame_count_) {}

  TranscodedVideo run(const Spread& spread) && {
    const std::vector<std::int64_t> cuts = cut_into_stretches();
    spread(cuts.size() - 1, [&](std::size_t i) { encode_stretch(cuts[i], cuts[i + 1]); });
    const Fidelity fidelity{
        frame_count_,
        psnr_of(std::accumulate(errors_.begin(), errors_.end(), 0.0) / static_cast<double>(frame_count_)),
        psnr_of(std::ranges::max(errors_))};
    if (fidelity.mean_psnr < settings_.quality || fidelity.worst_frame_psnr < settings_.quality - 2) {
      throw DataError(
          footage_.name(),
          fmt::format("at its finest the encoder gives it {:.1f} dB, and {:.1f} dB at worst; ask for "
                      "a lower quality than {:g}, or pack it as 'copy'",
                      fidelity.mean_psnr, fidelity.worst_frame_psnr, settings_.quality));
    }
    return {make_index(), fidelity};
  }

 private:
  std::unique_ptr<Encoder> make_encoder() const {
    PictureFormat format;
    read_pictures(footage_, storage_, 0, 1,
                  [&](std::int64_t, const Picture& picture, Orientation orientation) {
                    format = packed_format(picture.format, orientation, packed_size(footage_, settings_));
                  });
    if (settings_.as == PackAs::kFrames) return make_jpeg_encoder(format);
    return make_h264_encoder(format, settings_.stride > 1 ? Use::kEveryFrame : Use::kSomeFrames);
  }

  // A whole number of groups for each stream, if memory allows.
  std::int64_t choose_batch_frames() const {
    const auto bytes = static_cast<std::int64_t>(YuvPicture::size_bytes(encoder_->format()));
    const std::int64_t round = std::int64_t{streams_} * encoder_->group_length();
    const std::int64_t rounds = std::min(kBatchFrames, kBatchBytes / bytes) / round;
    return rounds > 0 ? rounds * round : std::clamp<std::int64_t>(kMostBatchBytes / bytes, 1, round);
  }

  // A cut costs the decoding from the source's last key up to it, so it waits until that is a small share.
  std::vector<std::int64_t> cut_into_stretches() const {
    const VideoIndex* source = footage_.index().get();
    std::vector<std::int64_t> cuts{0};
    int key = 0;
    int looked_at = 0;
    for (std::int64_t frame = batch_frames_; frame < frame_count_; frame += batch_frames_) {
      // A pack's streams come one after the other, so more than a batch of them would have to be held.
      if (source != nullptr && source->streams == 1) {
        for (; looked_at <= source->frames[frame].packet; ++looked_at) {
          if (source->packets[looked_at].is(Packet::kKey)) key = looked_at;
        }
        if (3 * std::int64_t{looked_at - key} > frame - cuts.back()) continue;
      }
      cuts.push_back(frame);
    }
    cuts.push_back(frame_count_);
    return cuts;
  }

  void encode_stretch(std::int64_t first, std::int64_t end) {
    struct Batch {
      std::vector<YuvPicture> pictures;
      std::int64_t count = 0;
    };
    std::map<std::int64_t, Batch> batches;  // Mostly one, but a reader may deliver in any order.
    PictureScaler scaler(encoder_->format());
    QualityKeeper keeper(*encoder_, aimed_quality(footage_, settings_));
    read_pictures(footage_, storage_, first, end,
                  [&](std::int64_t frame, const Picture& picture, Orientation orientation) {
                    const std::int64_t start = frame - frame % batch_frames_;
                    Batch& batch = batches[start];
                    batch.pictures.resize(std::min(batch_frames_, end - start));
                    batch.pictures[frame - start] = scaler.scale(picture, orientation);
                    if (++batch.count < std::ssize(batch.pictures)) return;
                    encode_batch(start, batch.pictures, keeper);
                    batches.erase(start);
                  });
  }

  void encode_batch(std::int64_t start, const std::vector<YuvPicture>& pictures, QualityKeeper& keeper) {
    std::vector<PictureGroup> groups;
    std::vector<std::int64_t> first_frames;
    for (std::int64_t stream = 0; stream < streams_; ++stream) {
      for (std::int64_t i = stream; i < std::ssize(pictures); i += streams_) {
        if (i == stream || std::ssize(groups.back()) == encoder_->group_length()) {
          groups.emplace_back();
          first_frames.push_back(start + i);
        }
        groups.back().push_back(&pictures[i]);
      }
    }
    const MeasuredGroups encoded = keeper.encode(groups);
    agree_on(encoded.header);
    for (std::size_t group = 0; group < groups.size(); ++group) {
      const std::int64_t key = packet_place(first_frames[group]);
      std::int64_t place = key;
      for (const MeasuredPacket& packet : encoded.packets[group]) {
        const std::int64_t frame = first_frames[group] + std::int64_t{packet.position} * streams_;
        errors_[frame] = packet.error;
        packets_[place] = {static_cast<std::int64_t>(spool_.append(std::as_bytes(std::span(packet.bytes)))),
                           static_cast<std::int32_t>(packet.bytes.size()), static_cast<std::int32_t>(frame)};
        packets_[place].set(Packet::kKey, place == key);
        ++place;
      }
    }
  }

  // How many frames come before this one, stream after stream. A key's packet has that place.
  std::int64_t packet_place(std::int64_t frame) const {
    const std::int64_t stream = frame % streams_;
    return stream * (frame_count_ / streams_) + std::min(stream, frame_count_ % streams_) + frame / streams_;
  }

  void agree_on(const Bytes& header) {
    const std::lock_guard lock(header_mutex_);
    if (header_.empty()) header_ = header;
    if (header_ != header) throw Error("the encoder changed its header within a video");
  }

  VideoIndex make_index() {
    VideoIndex index;
    encoder_->describe(header_, index);
    index.streams = streams_;
    const VideoInfo& info = footage_.info();
    if (info.original_size != index.stored_size) index.original_size = info.original_size;
    if (const VideoIndex* source = footage_.index().get()) {
      packets_.back().set(Packet::kBreaksOff, source->packets.back().is(Packet::kBreaksOff));
      index.frames = source->frames;
      index.untimed = source->untimed;
      index.origin_ticks = source->origin_ticks;
      index.end_ticks = source->end_ticks;
      index.tick_numerator = source->tick_numerator;
      index.tick_denominator = source->tick_denominator;
      index.aspect_numerator = source->aspect_numerator;
      index.aspect_denominator = source->aspect_denominator;
      if (source->orientation.transpose) std::swap(index.aspect_numerator, index.aspect_denominator);
    } else {
      for (std::int64_t frame = 0; frame < frame_count_; ++frame) index.frames.push_back({frame});
      index.untimed = true;
      index.end_ticks = frame_count_;
    }
    index.packets = std::move(packets_);
    for (int packet = 0; packet < index.packet_count(); ++packet)
      index.frames[index.packets[packet].frame].packet = packet;
    return index;
  }

  const Footage& footage_;
  const Storage& storage_;
  const PackSettings& settings_;
  Spool& spool_;
  const std::int64_t frame_count_;
  const int streams_;
  const std::unique_ptr<const Encoder> encoder_;
  const std::int64_t batch_frames_;

  // Each batch fills its own places in these.
  std::vector<Packet> packets_;
  std::vector<double> errors_;

  std::mutex header_mutex_;
  Bytes header_;
};

}  // namespace

void read_pictures(const Footage& footage, const Storage& storage, std::int64_t first, std::int64_t end,
                   const TakePicture& take) {
  struct Sink final : PictureSink {
    explicit Sink(const TakePicture& function) : function(function) {}
    Region needed(std::int64_t, const PictureFormat& format, Orientation) override {
      return {0, 0, format.size.height, format.size.width};
    }
    void take(std::int64_t frame, const Picture& picture, Orientation orientation) override {
      function(frame, picture, orientation);
    }
    const TakePicture& function;
  } sink(take);
  std::vector<std::int64_t> frames(end - first);
  std::iota(frames.begin(), frames.end(), first);
  footage.read(storage, frames, sink, [](const std::string&, const char*) {});
}

TranscodedVideo transcode(const Footage& footage, const Storage& storage, const PackSettings& settings,
                          Spool& packets, const Spread& spread) {
  return Transcoding(footage, storage, settings, packets).run(spread);
}

std::optional<ScaledStill> scale_still(const Footage& footage, const Storage& storage,
                                       const PackSettings& settings) {
  const Size size = packed_size(footage, settings);
  if (size == footage.info().size) return std::nullopt;
  std::unique_ptr<Encoder> encoder;
  YuvPicture scaled;
  read_pictures(footage, storage, 0, 1, [&](std::int64_t, const Picture& picture, Orientation orientation) {
    encoder = make_jpeg_encoder(packed_format(picture.format, orientation, size));
    scaled = PictureScaler(encoder->format()).scale(picture, orientation);
  });
  const PictureGroup group{&scaled};
  const MeasuredGroups encoded =
      QualityKeeper(*encoder, aimed_quality(footage, settings)).encode({&group, 1});
  const MeasuredPacket& jpeg = encoded.packets[0][0];
  return ScaledStill{{jpeg.bytes.begin(), jpeg.bytes.end()}, {1, psnr_of(jpeg.error), psnr_of(jpeg.error)}};
}

std::string encoder_name(const PackSettings& settings) {
  if (settings.as == PackAs::kCopy) return "none";
  if (settings.as == PackAs::kVideo) return h264_encoder_name();
  if (settings.quality > kBestJpegPsnr) {
    throw Error(
        fmt::format("JPEG frames cannot keep more than {:g} dB; ask for a lower quality, or pack as "
                    "'video' or 'copy'",
                    kBestJpegPsnr));
  }
  return jpeg_encoder_name();
}

}  // namespace stoker
