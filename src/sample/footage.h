// Whatever a clip can be cut from: a video, a still image, or a folder of frames.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "media/annex.h"
#include "media/image.h"
#include "media/video_index.h"
#include "sample/fetcher.h"
#include "sample/frame_folder.h"
#include "stoker/video_reader.h"

namespace stoker {

class NvdecLane;

/// Takes the pictures of some footage.
class PictureSink {
 public:
  virtual ~PictureSink() = default;

  virtual Region needed(std::int64_t frame, const PictureFormat& format, Orientation orientation) = 0;
  virtual void take(std::int64_t frame, const Picture& picture, Orientation orientation) = 0;
};

class Footage {
 public:
  static std::shared_ptr<const Footage> open(const Media& media, Fetcher& fetcher, Fetcher::Share share,
                                             const FolderOptions& folders, const Report& report);
  Footage(KnownFile file, std::shared_ptr<const VideoIndex> index);

  const KnownFile& file() const { return file_; }
  const std::string& name() const { return file_.media.location; }
  /// Null unless it is a video.
  const std::shared_ptr<const VideoIndex>& index() const { return index_; }
  bool is_still() const { return !index_ && frame_files_.empty(); }
  /// Whether its frames have times of their own, unlike stills and folders of frames, packed or not.
  bool is_timed() const { return index_ && !index_->untimed; }
  const VideoInfo& info() const { return info_; }

  double time_of(std::int64_t frame) const;
  /// How many frames begin before `time`.
  std::int64_t frames_before(double time) const;
  /// The frame shown at `time`; the first or last outside the video.
  std::int64_t frame_at(double time) const;

  /// `frames` ascend without repeats, here and below. Roughly, microseconds of one core.
  double cost(std::span<const std::int64_t> frames) const;
  /// Part of planning: tells the fetcher that opened it what read() will need.
  void will_read(std::span<const std::int64_t> frames, Fetcher& fetcher, const Report& report) const;
  /// `lane` is as in FrameReader::create().
  void read(const Storage& storage, std::span<const std::int64_t> frames, PictureSink& sink,
            const Report& report, NvdecLane* lane = nullptr) const;

 private:
  Footage(KnownFile file, const ImageHeader& first, std::vector<std::string> frame_files, double fps);
  static Footage of_index(const OpenFile& file, std::shared_ptr<const VideoIndex> index,
                          const FolderOptions& folders);
  static Footage of_packed_folder(const OpenFile& file, const Annex& annex, const FolderOptions& folders);

  std::vector<ByteRange> ranges_of(std::span<const std::int64_t> frames) const;

  KnownFile file_;
  VideoInfo info_;
  std::shared_ptr<const VideoIndex> index_;
  Orientation still_orientation_;
  /// Null if the file must be opened again.
  std::shared_ptr<ByteSource> still_content_;
  std::vector<std::string> frame_files_;
  /// Where they lie in the one file, if the folder is packed.
  std::vector<ByteRange> frame_ranges_;
  bool frames_have_latency_ = false;
  mutable std::map<std::int64_t, KnownFile> fetched_frames_;
};

}  // namespace stoker
