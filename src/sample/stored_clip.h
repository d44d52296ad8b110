// How a plan's pixels are kept until their epoch comes.
//
// Note: the same bytes. What is kept is the pass from the decoder's picture, as 8-bit levels. Floats follow
// from those exactly, and later stages start from them in any case, so those run when the clip is due. Only
// the floats of a deep source do not follow, and are kept as they are. The name is a hash of all that the
// pixels depend on. So a changed file, pipeline or build, or a wrong guess at a draw, can only miss.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sample/clip_maker.h"
#include "storage/cache/clip_store.h"

namespace stoker {

/// A piece for each frame of each view.
class StoredForm {
 public:
  explicit StoredForm(const ClipPlan& plan);

  /// Of one frame.
  const OutputFormat& format() const { return format_; }
  std::size_t frame_bytes(std::size_t view) const { return views_[view].frame_bytes; }
  std::uint64_t offset_of(std::size_t view, std::int64_t position) const;
  std::uint64_t size() const { return size_; }

 private:
  struct View {
    std::uint64_t offset = 0;
    std::size_t frame_bytes = 0;
  };

  OutputFormat format_;
  std::vector<View> views_;
  std::uint64_t size_ = 0;
};

/// Whether it is cut from a video that can be told from others, on the CPU.
bool can_be_stored(const ClipPlan& plan);
ClipName name_of(const ClipPlan& plan, std::int64_t epoch);

/// Writes a plan's frames to its file as they come, so that it needs next to no memory.
class ClipRecorder {
 public:
  ClipRecorder(const ClipPlan& plan, ClipDraft file);

  /// Ascending, without repeats.
  const std::vector<std::int64_t>& frames() const { return frames_; }
  /// Any frame may be given. Its own are written.
  void take(std::int64_t frame, const Picture& picture, Orientation orientation);
  /// Once the decoder has vouched for them all. False if the clip is lost.
  bool commit();

 private:
  const ClipPlan& plan_;
  StoredForm form_;
  std::optional<ClipDraft> file_;
  std::vector<std::int64_t> frames_;
  std::vector<ClipWriter> writers_;
};

/// Fills the target as decoding would. False, with its values spoilt, unless the file is sound.
bool restore_clip(const ClipTarget& target, const ClipFile& file, const Report& report);

}  // namespace stoker
