#include "sample/look_ahead.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <utility>

#include "base/meter.h"
#include "base/threads.h"

namespace stoker {
namespace {

// Of writing a byte and reading it back, in the units of Footage::cost().
constexpr double kCostPerStoredByte = 0.002;
constexpr std::size_t kRecentOffers = 512;
// For a pass that is under way on another thread, which may be stuck.
constexpr std::chrono::seconds kPatience{5};

using FrameList = std::vector<std::int64_t>;

FrameList joined(const FrameList& a, const FrameList& b) {
  FrameList both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

// An offer, less what the cache has already.
struct Candidate {
  std::int64_t epochs_ahead = 0;
  std::vector<std::pair<ClipPlan, ClipName>> clips;
  FrameList frames;
  std::uint64_t bytes = 0;
  std::uint64_t footprint = 0;
  /// Microseconds saved, for each byte and epoch.
  double worth = 0;
};

// Drops those that share too little with the others, as in a long video. The worthiest then come first.
void appraise(std::vector<Candidate>& candidates, const Footage& footage, const FrameList& due) {
  const auto cost_without = [&](const Candidate* left_out) {
    FrameList frames = due;
    for (const Candidate& one : candidates) {
      if (&one != left_out) frames = joined(frames, one.frames);
    }
    return footage.cost(frames);
  };
  double cost = cost_without(nullptr);
  for (std::ptrdiff_t i = std::ssize(candidates) - 1; i >= 0; --i) {
    Candidate& one = candidates[i];
    const double others = cost_without(&one);
    const double saving = footage.cost(one.frames) - (cost - others);
    one.worth = (saving / static_cast<double>(one.bytes) - kCostPerStoredByte) /
                static_cast<double>(one.epochs_ahead);
    if (one.worth > 0) continue;
    candidates.erase(candidates.begin() + i);
    cost = others;
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::worth);
}

}  // namespace

Forecast::~Forecast() {
  const std::lock_guard lock(owner_->mutex_);
  owner_->end_promise(name);
}

void LookAhead::end_promise(const ClipName& name) {
  const auto promise = promises_.extract(name);
  if (promise && promise.mapped() == Promise::kPlanned) planned_bytes_ -= CacheRoom::footprint(name.size);
  promise_ended_.notify_all();
}

bool LookAhead::is_promised(const ClipName& name) {
  const std::lock_guard lock(mutex_);
  return promises_.contains(name);
}

std::int64_t LookAhead::horizon(std::int64_t epoch, std::int64_t row) const {
  // The second term keeps a dataset whose rows repeat a pattern from giving each turn one kind.
  const std::int64_t turn = row + row / epochs_;
  return epoch + epochs_ - 1 - (epoch + turn) % epochs_;
}

std::shared_ptr<Outlook> LookAhead::look_up(const ClipPlan& plan, std::int64_t epoch) {
  auto outlook = std::make_shared<Outlook>(Outlook{shared_from_this(), name_of(plan, epoch)});
  // In this order, since a clip is stored before its promise ends.
  const bool promised = is_promised(outlook->name);
  const ActivityScope reading(Activity::kStorage);
  outlook->expected = store_.expect(outlook->name) || promised;
  return outlook;
}

double LookAhead::price_at(double pressure) const {
  if (pressure == 0) return 0;
  std::vector<double> worths(recent_worths_.begin(), recent_worths_.end());
  const auto price =
      worths.begin() + static_cast<std::ptrdiff_t>(pressure * static_cast<double>(worths.size() - 1));
  std::ranges::nth_element(worths, price);
  return *price;
}

FrameList LookAhead::forecast(Outlook& outlook, const Footage& footage, const FrameList& due,
                              std::vector<Offer> offers) {
  std::vector<Candidate> candidates;
  for (Offer& offer : offers) {
    Candidate one{offer.epoch - outlook.name.epoch};
    for (ClipPlan& plan : offer.plans) {
      const ClipName name = name_of(plan, offer.epoch);
      if (is_promised(name) || store_.has(name)) continue;
      one.frames = joined(one.frames, plan.distinct_frames());
      one.bytes += name.size;
      one.footprint += CacheRoom::footprint(name.size);
      one.clips.emplace_back(std::move(plan), name);
    }
    if (!one.clips.empty()) candidates.push_back(std::move(one));
  }
  appraise(candidates, footage, due);
  if (candidates.empty()) return due;

  std::unique_lock lock(mutex_);
  std::uint64_t wanted = planned_bytes_;
  for (const Candidate& one : candidates) {
    wanted += one.footprint;
    recent_worths_.push_back(one.worth);
    if (recent_worths_.size() > kRecentOffers) recent_worths_.pop_front();
  }
  lock.unlock();
  const ClipStore::Room room = store_.room_for(wanted);
  FrameList frames = due;
  outlook.forecasts.reserve(offers.size() * offers[0].plans.size());
  lock.lock();
  for (Candidate& one : candidates) {
    const auto more = static_cast<double>(planned_bytes_ + one.footprint);
    if (room.taken + more > room.whole || one.worth < price_at(room.pressure(more))) {
      count(Count::kAheadNoRoom, static_cast<double>(one.clips.size()));
      continue;
    }
    frames = joined(frames, one.frames);
    for (auto& [plan, name] : one.clips) {
      if (!promises_.emplace(name, Promise::kPlanned).second) continue;
      planned_bytes_ += CacheRoom::footprint(name.size);
      outlook.forecasts.push_back(std::make_unique<Forecast>(shared_from_this(), std::move(plan), name));
    }
  }
  return frames;
}

// Only a dataset so small that two epochs are in the works at once finds a promise still open.
void LookAhead::wait_or_withdraw(const ClipName& name) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  std::unique_lock lock(mutex_);
  wait_interruptibly(promise_ended_, lock, [&] {
    const auto found = promises_.find(name);
    return found == promises_.end() || found->second == Promise::kPlanned ||
           std::chrono::steady_clock::now() >= deadline;
  });
  end_promise(name);
}

bool LookAhead::restore(const Outlook& outlook, const ClipTarget& target, const Report& report) {
  report(target.plan->footage->name(), "reading a cached clip of");
  wait_or_withdraw(outlook.name);
  const ActivityScope reading(Activity::kStorage);
  const std::optional<ClipFile> file = store_.take(outlook.name);
  // With forecasts, others count on its pass.
  const bool hit = file && outlook.forecasts.empty() && restore_clip(target, *file, report);
  count(hit ? Count::kAheadHits : Count::kAheadMisses);
  return hit;
}

std::vector<Commission> LookAhead::commission(Forecasts forecasts) {
  std::erase_if(forecasts, [&](const auto& forecast) {
    const std::lock_guard lock(mutex_);
    const auto found = promises_.find(forecast->name);
    if (found == promises_.end()) return true;
    if (std::exchange(found->second, Promise::kUnderWay) == Promise::kPlanned)
      planned_bytes_ -= CacheRoom::footprint(forecast->name.size);
    return false;
  });
  std::vector<ClipName> names;
  for (const auto& forecast : forecasts) names.push_back(forecast->name);
  const ActivityScope writing(Activity::kStorage);
  std::vector<Commission> commissions;
  for (ClipDraft& file : store_.reserve(names)) {
    std::unique_ptr<Forecast>& forecast = forecasts[commissions.size()];
    const ClipPlan& plan = forecast->plan;
    commissions.push_back({std::move(forecast), ClipRecorder(plan, std::move(file))});
  }
  count(Count::kAheadNoRoom, static_cast<double>(forecasts.size() - commissions.size()));
  return commissions;
}

}  // namespace stoker
