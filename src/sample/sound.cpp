#include "sample/sound.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "stoker/errors.h"

namespace stoker {
namespace {

constexpr double kCostPerSample = 0.02;
constexpr double kMaxAudibleSeconds = 1e9;

std::int64_t in_samples(double seconds, int rate) { return std::llrint(seconds * rate); }

AudioWindow own_window(const Audio& audio, const SoundPlan& plan, AudioWindow window) {
  const std::int64_t total = sample_count(*plan.index, window.rate);
  const double start = audio.start.value_or(0);
  window.first = in_samples(start, window.rate);
  if (window.first > 0 && window.first >= total) {
    throw DataError(plan.file.media.location,
                    fmt::format("is too short: its audio lasts {:.3f} s, and the window starts at {:.3f} s",
                                describe(*plan.index).duration, start));
  }
  window.count = total - window.first;
  // From the length and not from the end, so that windows of one length have one shape.
  if (audio.end && *audio.end * window.rate < static_cast<double>(total) + 1) {
    window.count = in_samples(*audio.end - start, window.rate);
  }
  if (audio.duration) window.count = in_samples(*audio.duration, window.rate);
  return window;
}

double first_picture_at(const std::shared_ptr<ByteSource>& source, const SoundPlan& plan, const Lead& lead) {
  // Nothing is cached about a cell's bytes, so the leader's index spares making another.
  const Footage* footage = lead.pictures != nullptr ? lead.pictures->footage.get() : nullptr;
  if (footage != nullptr && footage->index() && footage->file().media.location == plan.file.media.location) {
    return video_start(*footage->index(), *plan.index);
  }
  return video_start(source, *plan.index).value_or(0);
}

void silence_outside(const SoundPlan& plan, const AudioWindow& window, float* out) {
  const auto place = [&](std::int64_t sample) {
    return std::clamp(sample, window.first, window.first + window.count) - window.first;
  };
  for (int channel = 0; channel < window.channels; ++channel, out += window.count) {
    std::fill(out, out + place(plan.first_audible), 0.0F);
    std::fill(out + place(plan.end_of_audible), out + window.count, 0.0F);
  }
}

}  // namespace

Shape SoundPlan::shape() const {
  Shape shape{windows[0].channels, windows[0].count};
  if (view_axis) shape.insert(shape.begin(), std::ssize(windows));
  return shape;
}

double SoundPlan::cost() const {
  return kCostPerSample * static_cast<double>(std::ssize(windows) * windows[0].channels * windows[0].count);
}

SoundPlan plan_sound(const Audio& audio, const Media& media, Fetcher& fetcher, Variables variables, Key key,
                     const Lead* lead, const Report& report) {
  report(media.location, "opening");
  const auto [source, known] = fetcher.open(media, Fetcher::Share::kPart);
  report(media.location, "indexing");
  SoundPlan plan{known, audio_index_of(source)};
  const AudioInfo info = describe(*plan.index);
  const bool led = lead != nullptr && lead->has_seconds();
  plan.counts_from_picture = led && lead->counts_from_picture;
  if (plan.counts_from_picture) plan.shift = first_picture_at(source, plan, *lead);

  if (variables.has_hooks()) report(media.location, "running a function for");
  variables.context.audio = info;
  Audio own = audio;
  variables.settle(own, key);
  AudioWindow window{own.rate.value_or(info.rate), own.channels.value_or(info.channels)};
  if (lead == nullptr) {
    plan.windows = {own_window(own, plan, window)};
    return plan;
  }

  plan.view_axis = lead->view_axis;
  if (led) {
    const double origin = plan.shift + own.start.value_or(lead->origin);
    const bool reaches_back =
        std::any_of(lead->spans.begin(), lead->spans.end(), [](const Span& span) { return span.start < 0; });
    if (reaches_back) plan.first_audible = in_samples(origin, window.rate);
    if (lead->extent() < kMaxAudibleSeconds)
      plan.end_of_audible = in_samples(origin + lead->extent(), window.rate);
  }
  double longest = 0;
  for (const Span& span : lead->spans) longest = std::max(longest, span.duration);
  for (const Span& span : lead->spans) {
    window.first = in_samples(plan.shift + own.start.value_or(lead->origin) + span.start, window.rate);
    window.count = in_samples(own.duration.value_or(longest), window.rate);
    plan.windows.insert(plan.windows.end(), lead->views_per_clip,
                        led ? window : own_window(own, plan, window));
  }
  return plan;
}

Lead lead_of(const SoundPlan& plan) {
  Lead lead{.view_axis = plan.view_axis, .counts_from_picture = plan.counts_from_picture};
  for (const AudioWindow& window : plan.windows) {
    const double rate = window.rate;
    const double start = static_cast<double>(window.first) / rate - plan.shift;
    if (lead.spans.empty()) lead.origin = start;
    lead.spans.push_back({start - lead.origin, static_cast<double>(window.count) / rate});
  }
  return lead;
}

void read_sound(const SoundPlan& plan, const Storage& storage, const Array& values, const Report& report) {
  report(plan.file.media.location, "opening");
  const std::shared_ptr<ByteSource> source = plan.file.reopen(storage);
  report(plan.file.media.location, "decoding");
  const std::int64_t size = plan.windows[0].channels * plan.windows[0].count;
  float* out = values.values<float>().data();
  for (std::size_t view = 0; view < plan.windows.size() && size > 0; ++view, out += size) {
    if (view > 0 && plan.windows[view].first == plan.windows[view - 1].first) {
      std::copy_n(out - size, size, out);
    } else {
      read_audio(source, *plan.index, plan.windows[view], out);
      silence_outside(plan, plan.windows[view], out);
    }
  }
}

}  // namespace stoker
