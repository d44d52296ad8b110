// The windows of one file's audio for one field.
#pragma once

#include <memory>
#include <vector>

#include "media/audio.h"
#include "sample/clip_plan.h"

namespace stoker {

struct SoundPlan {
  KnownFile file;
  std::shared_ptr<const AudioIndex> index;
  /// One for each view, and all equally long.
  std::vector<AudioWindow> windows;
  /// Seconds from the track's first sample to the time 0 that the field counts from.
  double shift = 0;
  bool counts_from_picture = false;
  bool view_axis = false;
  /// The samples outside these are silenced, since they are outside the leader's window.
  std::int64_t first_audible = 0;
  std::int64_t end_of_audible = INT64_MAX;

  Shape shape() const;
  /// Roughly, microseconds of one core.
  double cost() const;
};

SoundPlan plan_sound(const Audio& audio, const Media& media, Fetcher& fetcher, Variables variables, Key key,
                     const Lead* lead, const Report& report);

Lead lead_of(const SoundPlan& plan);

/// `values` has the plan's shape.
void read_sound(const SoundPlan& plan, const Storage& storage, const Array& values, const Report& report);

}  // namespace stoker
