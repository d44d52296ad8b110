// The clips of one file for one field. They are planned from the index alone.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <vector>

#include "sample/frame_choice.h"
#include "sample/treatment.h"

namespace stoker {

struct ClipPlan {
  /// It must outlive the plan.
  const Video* video = nullptr;
  std::shared_ptr<const Footage> footage;
  Variables variables;
  /// Where the clips' spans count from.
  double origin = 0;
  /// Seconds from there to the `end` that was asked for.
  double extent = INFINITY;
  // Of the frames, for the fields that take the same.
  Pad pad = Pad::kRepeatLast;
  std::optional<double> tolerance;
  std::vector<ChosenClip> clips;
  /// Drawn as far as the first Map.
  std::vector<Treatment> views;
  /// Of each view, once a plan with a Map has been carried out.
  std::vector<Geometry> mapped_geometries;
  int views_per_clip = 1;
  bool view_axis = false;
  bool time_axis = true;
  /// Floats are left as 8-bit levels, for a GPU to finish.
  bool as_levels = false;

  OutputFormat output() const { return as_levels ? OutputFormat{video->output.layout} : video->output; }
  /// Whether it goes on after the pass from the decoder's picture. All its views are alike in that.
  bool has_stages() const { return !views[0].jitters.empty() || views[0].next_op < video->ops.size(); }
  /// Whether its floats would follow from their levels alone.
  bool can_be_levels() const;
  /// The smallest format of the first pass from which the output follows: planes of levels, as a rule.
  OutputFormat first_pass_format() const;

  std::int64_t view_count() const { return std::ssize(clips) * views_per_clip; }
  std::int64_t frame_count() const { return std::ssize(clips[0].frames); }
  /// Of all the views, if they have this size.
  Shape shape(Size size) const;
  /// Ascending, without repeats or padding zeros.
  std::vector<std::int64_t> distinct_frames() const;
  /// Tells hooks which view they are called for.
  void show(const Treatment& view);
  /// Throws std::invalid_argument unless the views can form one array.
  void check_same_size(Size one, Size other) const;
};

/// What a field takes from the one that it is `like`.
struct Lead {
  double origin = 0;
  /// One for each clip.
  std::vector<Span> spans;
  int views_per_clip = 1;
  bool view_axis = false;
  /// Null for audio.
  const ClipPlan* pictures = nullptr;
  /// Time 0 is a video's first frame, not a track's first sample. In one file they may differ.
  bool counts_from_picture = true;

  /// What lies outside the leader's window is another scene or episode.
  double extent() const { return pictures != nullptr ? pictures->extent : INFINITY; }
  /// A still image has no seconds to share.
  bool has_seconds() const { return pictures == nullptr || !pictures->footage->is_still(); }
};

Lead lead_of(const ClipPlan& plan);

/// Every choice is a function of `key`, the footage's index, the variables and the lead.
ClipPlan plan_clips(const Video& video, bool time_axis, std::shared_ptr<const Footage> footage,
                    Variables variables, Key key, const Lead* lead);

/// The same for frames that are already chosen. `key` is that of the ops.
ClipPlan plan_frames(const Video& video, std::shared_ptr<const Footage> footage, Variables variables,
                     std::vector<ChosenFrame> frames, Key key);

}  // namespace stoker
