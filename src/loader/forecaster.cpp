#include "loader/forecaster.h"

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

namespace stoker {

ClipPlan Forecaster::foresee(const SamplePlan& sample, Place place, std::int64_t then,
                             std::int64_t occurrence) const {
  const BoundField& field = maker_.fields()[place.field];
  const ClipPlan& now = std::get<ClipPlan>(sample.parts[place.field][place.item].plan);
  std::optional<ClipPlan> leader;
  std::optional<Lead> lead;
  if (field.leader) {
    const std::size_t item = sample.parts[*field.leader].size() == 1 ? 0 : place.item;
    lead = lead_of(leader.emplace(foresee(sample, {*field.leader, item}, then, occurrence)));
  }
  Variables variables = now.variables;
  variables.context = {row_, then, bucket_.values};
  variables.context.item = now.variables.context.item;
  return plan_clips(*now.video, now.time_axis, now.footage, std::move(variables),
                    maker_.key_of(then, {row_, occurrence}, field, place.item), lead ? &*lead : nullptr);
}

std::vector<Offer> Forecaster::offers_for(const SamplePlan& sample, std::span<const Place> places) const {
  LookAhead& look_ahead = *maker_.look_ahead();
  std::vector<Offer> offers;
  for (std::int64_t then = epoch_ + 1; then <= look_ahead.horizon(epoch_, row_); ++then) {
    for (const Booking& booking : foresight_(then, row_)) {
      if (std::ssize(offers) == kMaxBookings) return offers;
      if (!look_ahead.store().serves(booking.rank)) continue;
      try {
        Offer offer{then};
        for (const Place place : places)
          offer.plans.push_back(foresee(sample, place, then, booking.occurrence));
        offers.push_back(std::move(offer));
      } catch (const DataError&) {  // NOLINT(bugprone-empty-catch): it will rise in its own epoch.
      } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): so will this.
      }
    }
  }
  return offers;
}

void Forecaster::extend(SamplePlan& sample, Fetcher& fetcher, const Report& report) const {
  struct Reading {
    std::vector<Place> served;
    std::set<std::int64_t> due;
    Outlook* first_miss = nullptr;
    bool is_needed_anyway = false;
  };
  std::map<const Footage*, Reading> videos;
  for (const std::size_t field : maker_.planning_order()) {
    for (std::size_t item = 0; item < sample.parts[field].size(); ++item) {
      const Part& part = sample.parts[field][item];
      const auto* clips = std::get_if<ClipPlan>(&part.plan);
      if (clips == nullptr) continue;
      Reading& video = videos[clips->footage.get()];
      // A field that is not served, and is like one that is, decodes the same stretch in every epoch.
      video.is_needed_anyway |= !part.outlook && maker_.fields()[field].leader;
      if (!part.outlook) continue;
      video.served.push_back({field, item});
      if (part.outlook->expected) continue;
      if (video.first_miss == nullptr) video.first_miss = part.outlook.get();
      for (const std::int64_t frame : clips->distinct_frames()) video.due.insert(frame);
    }
  }
  for (const auto& [footage, video] : videos) {
    if (video.first_miss == nullptr || video.is_needed_anyway) continue;
    const std::vector<std::int64_t> due(video.due.begin(), video.due.end());
    const std::vector<std::int64_t> frames =
        maker_.look_ahead()->forecast(*video.first_miss, *footage, due, offers_for(sample, video.served));
    if (frames.size() == due.size()) continue;
    footage->will_read(frames, fetcher, report);
    sample.later_cost += footage->cost(frames) - footage->cost(due);
  }
}

}  // namespace stoker
