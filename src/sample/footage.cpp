#include "sample/footage.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/bisect.h"
#include "base/meter.h"
#include "media/frame_reader.h"
#include "media/index_cache.h"
#include "media/video_info.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

constexpr double kCostPerImagePixel = 0.005;
constexpr ByteRange kAll{0, INT64_MAX};

ImageHeader header_of_frame(const std::shared_ptr<ByteSource>& source) {
  std::optional<ImageHeader> header = probe_image(source);
  if (!header) throw DataError(source->name(), "lies in a folder of frames, but is not a still image");
  return std::move(*header);
}

void read_image(const std::shared_ptr<ByteSource>& source, Orientation orientation, std::int64_t frame,
                PictureSink& sink) {
  decode_image(
      source, [&](const PictureFormat& format) { return sink.needed(frame, format, orientation); },
      [&](const Picture& picture) {
        count_decoded_picture(picture.format.size.height, picture.format.size.width);
        sink.take(frame, picture, orientation);
      });
}

std::vector<Storage::Entry> entries_of(const Annex& annex) {
  std::vector<Storage::Entry> entries;
  entries.reserve(annex.files.size());
  for (const Annex::File& file : annex.files) entries.push_back({file.name});
  return entries;
}

}  // namespace

std::shared_ptr<const Footage> Footage::open(const Media& media, Fetcher& fetcher, Fetcher::Share share,
                                             const FolderOptions& folders, const Report& report) {
  report(media.location, "opening");
  OpenFile file;
  try {
    file = fetcher.open(media, share);
  } catch (const DataError&) {
    const auto entries =
        media.opener || media.location.empty() ? std::nullopt : fetcher.storage().list(media.location);
    if (!entries) throw;
    std::vector<std::string> files = frames_among(*entries, media.location, folders.pattern);
    for (std::string& name : files) name = join_location(media.location, name);
    const std::shared_ptr<ByteSource> first = fetcher.open({files[0]}, Fetcher::Share::kAll).source;
    Footage folder({media}, header_of_frame(first), std::move(files), folders.fps);
    folder.frames_have_latency_ = first->has_latency();
    return std::make_shared<Footage>(std::move(folder));
  }
  report(media.location, "indexing");
  // A file that has an index is no image, and the look at its first bytes could cost a round trip.
  const bool may_have_index = share == Fetcher::Share::kPart || file.source->has_annex();
  std::shared_ptr<const VideoIndex> index = may_have_index ? known_index_of(file.source) : nullptr;
  if (!index) {
    const Annex annex = annex_of(*file.source);
    if (annex.is_folder()) return std::make_shared<Footage>(of_packed_folder(file, annex, folders));
    if (const std::optional<ImageHeader> header = probe_image(file.source)) {
      Footage still(std::move(file.known), *header, {}, folders.fps);
      if (annex.original_size != Size{}) still.info_.original_size = annex.original_size;
      return std::make_shared<Footage>(std::move(still));
    }
    index = index_of(file.source);
  }
  return std::make_shared<Footage>(of_index(file, std::move(index), folders));
}

Footage Footage::of_index(const OpenFile& file, std::shared_ptr<const VideoIndex> index,
                          const FolderOptions& folders) {
  Footage video(file.known, std::move(index));
  if (video.is_timed()) return video;
  video.info_.fps = folders.fps;
  video.info_.duration = static_cast<double>(video.info_.frames) / folders.fps;
  if (folders.pattern.empty()) return video;
  const std::vector<Storage::Entry> entries = entries_of(annex_of(*file.source));
  if (frames_among(entries, video.name(), folders.pattern) != frames_among(entries, video.name(), "")) {
    throw DataError(
        video.name(),
        "was packed as one video, of other frames than folder_pattern chooses; pack it as a copy");
  }
  return video;
}

Footage Footage::of_packed_folder(const OpenFile& file, const Annex& annex, const FolderOptions& folders) {
  std::map<std::string_view, ByteRange> range_of;
  for (std::uint64_t offset = 0; const Annex::File& image : annex.files) {
    range_of[image.name] = {offset, image.size};
    offset += image.size;
  }
  std::vector<std::string> names = frames_among(entries_of(annex), file.source->name(), folders.pattern);
  std::vector<ByteRange> ranges;
  for (std::string& name : names) {
    ranges.push_back(range_of[name]);
    name = fmt::format("{}/{}", file.source->name(), name);
  }
  const ImageHeader first = header_of_frame(slice_source(file.source, ranges[0], names[0]));
  Footage folder(file.known, first, std::move(names), folders.fps);
  folder.frame_ranges_ = std::move(ranges);
  return folder;
}

Footage::Footage(KnownFile file, std::shared_ptr<const VideoIndex> index)
    : file_(std::move(file)), info_(describe(*index)), index_(std::move(index)) {}

Footage::Footage(KnownFile file, const ImageHeader& first, std::vector<std::string> frame_files, double fps)
    : file_(std::move(file)), still_orientation_(first.orientation), frame_files_(std::move(frame_files)) {
  // Bytes that were fetched ahead are held, and counted, by the plan.
  if (frame_files_.empty() && file_.fetched.expired()) still_content_ = first.content;
  const std::int64_t frames = std::max<std::int64_t>(std::ssize(frame_files_), 1);
  info_ = {.frames = frames,
           .duration = static_cast<double>(frames) / fps,
           .fps = fps,
           .size = first.orientation.upright(first.stored_size),
           .original_size = first.orientation.upright(first.stored_size),
           .codec = first.codec,
           .pixel_format = first.pixel_format,
           .bit_depth = first.bit_depth,
           .rotation = first.orientation.rotation(),
           .mirrored = first.orientation.mirrored()};
}

double Footage::time_of(std::int64_t frame) const {
  return is_timed() ? index_->time_of(frame) : static_cast<double>(frame) / info_.fps;
}

std::int64_t Footage::frames_before(double time) const {
  return first_where(info_.frames, [&](std::int64_t frame) { return !(time_of(frame) < time); });
}

std::int64_t Footage::frame_at(double time) const {
  return std::max<std::int64_t>(frames_before(std::nextafter(time + kTimeTolerance, INFINITY)) - 1, 0);
}

double Footage::cost(std::span<const std::int64_t> frames) const {
  if (index_) return decode_cost(*index_, frames);
  return kCostPerImagePixel * info_.size.height * info_.size.width * static_cast<double>(frames.size());
}

std::vector<ByteRange> Footage::ranges_of(std::span<const std::int64_t> frames) const {
  if (index_) return byte_ranges(*index_, frames);
  if (frame_ranges_.empty()) return {kAll};
  std::vector<ByteRange> ranges;
  for (const std::int64_t frame : frames) ranges.push_back(frame_ranges_[frame]);
  return ranges;
}

void Footage::will_read(std::span<const std::int64_t> frames, Fetcher& fetcher, const Report& report) const {
  if (frames_have_latency_) {
    for (const std::int64_t frame : frames) {
      report(frame_files_[frame], "fetching");
      fetched_frames_[frame] = fetcher.open({frame_files_[frame]}, Fetcher::Share::kAll).known;
      fetcher.will_read(fetched_frames_[frame], {kAll});
    }
  } else if (!frames.empty() && fetcher.cares_about(file_)) {
    fetcher.will_read(file_, ranges_of(frames));
  }
}

void Footage::read(const Storage& storage, std::span<const std::int64_t> frames, PictureSink& sink,
                   const Report& report, NvdecLane* lane) const {
  if (frames.empty()) return;
  if (!frame_files_.empty()) {
    const std::shared_ptr<ByteSource> packed = frame_ranges_.empty() ? nullptr : file_.reopen(storage);
    const auto open_frame = [&](std::int64_t frame) {
      if (packed) return slice_source(packed, frame_ranges_[frame], frame_files_[frame]);
      const auto fetched = fetched_frames_.find(frame);
      return fetched != fetched_frames_.end() ? fetched->second.reopen(storage)
                                              : storage.open(frame_files_[frame]);
    };
    for (const std::int64_t frame : frames) {
      poll_interrupt();
      report(frame_files_[frame], "decoding");
      const std::shared_ptr<ByteSource> source = open_frame(frame);
      const ImageHeader header = header_of_frame(source);
      read_image(header.content ? header.content : source, header.orientation, frame, sink);
    }
    return;
  }
  report(name(), "opening");
  const std::shared_ptr<ByteSource> source = still_content_ ? still_content_ : file_.reopen(storage);
  report(name(), "decoding");
  if (!index_) return read_image(source, still_orientation_, 0, sink);
  FrameReader::create(source, index_, lane)->read(frames, [&](std::int64_t frame, const Picture& picture) {
    sink.take(frame, picture, index_->orientation);
  });
}

}  // namespace stoker
