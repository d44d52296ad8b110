#include "sample/look_ahead.h"

#include <algorithm>
#include <chrono>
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

std::vector<std::int64_t> frames_of(const ClipPlan& own, const Forecasts& forecasts,
                                    const Forecast* without = nullptr) {
  std::vector<std::int64_t> frames = own.distinct_frames();
  for (const auto& forecast : forecasts) {
    if (forecast.get() == without) continue;
    const std::vector<std::int64_t> more = forecast->plan.distinct_frames();
    frames.insert(frames.end(), more.begin(), more.end());
  }
  std::ranges::sort(frames);
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
  return frames;
}

}  // namespace

Forecast::~Forecast() {
  const std::lock_guard lock(owner_->mutex_);
  owner_->promises_.erase(name);
  owner_->promise_ended_.notify_all();
}

std::vector<std::int64_t> Outlook::frames(const ClipPlan& plan) const {
  return expected ? std::vector<std::int64_t>() : frames_of(plan, forecasts);
}

std::int64_t LookAhead::horizon(std::int64_t epoch, std::int64_t row) const {
  // The second term keeps a dataset whose rows repeat a pattern from giving each turn one kind.
  const std::int64_t turn = row + row / epochs_;
  return epoch + epochs_ - 1 - (epoch + turn) % epochs_;
}

std::shared_ptr<Outlook> LookAhead::look_up(const ClipPlan& plan, std::int64_t epoch) {
  auto outlook = std::make_shared<Outlook>(Outlook{shared_from_this(), name_of(plan, epoch)});
  // In this order, since a clip is stored before its promise ends.
  std::unique_lock lock(mutex_);
  const bool promised = promises_.contains(outlook->name);
  lock.unlock();
  const ActivityScope reading(Activity::kStorage);
  outlook->expected = store_.expect(outlook->name) || promised;
  return outlook;
}

void LookAhead::forecast(Outlook& outlook, const ClipPlan& own,
                         std::vector<std::pair<std::int64_t, ClipPlan>> later) {
  Forecasts& forecasts = outlook.forecasts;
  for (auto& [epoch, plan] : later) {
    const ClipName name = name_of(plan, epoch);
    if (store_.has(name)) continue;
    std::unique_lock lock(mutex_);
    if (!promises_.emplace(name, Promise::kPlanned).second) continue;
    lock.unlock();
    forecasts.push_back(std::make_unique<Forecast>(shared_from_this(), std::move(plan), name));
  }
  // In a long video, a clip may share nothing with the others.
  const Footage& footage = *own.footage;
  double cost = footage.cost(frames_of(own, forecasts));
  for (std::ptrdiff_t i = std::ssize(forecasts) - 1; i >= 0; --i) {
    Forecast& one = *forecasts[i];
    const double cost_without = footage.cost(frames_of(own, forecasts, &one));
    const double saving = footage.cost(one.plan.distinct_frames()) - (cost - cost_without);
    one.worth = (saving / static_cast<double>(one.name.size) - kCostPerStoredByte) /
                static_cast<double>(one.name.epoch - outlook.name.epoch);
    if (one.worth > 0) continue;
    forecasts.erase(forecasts.begin() + i);
    cost = cost_without;
  }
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
  promises_.erase(name);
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

double LookAhead::price_after(const Forecasts& offers) {
  const double pressure = store_.pressure();
  const std::lock_guard lock(mutex_);
  for (const auto& offer : offers) recent_worths_.push_back(offer->worth);
  while (recent_worths_.size() > kRecentOffers) recent_worths_.pop_front();
  if (pressure == 0 || recent_worths_.empty()) return 0;
  std::vector<double> worths(recent_worths_.begin(), recent_worths_.end());
  const auto price =
      worths.begin() + static_cast<std::ptrdiff_t>(pressure * static_cast<double>(worths.size() - 1));
  std::ranges::nth_element(worths, price);
  return *price;
}

std::vector<Commission> LookAhead::commission(Forecasts forecasts) {
  std::erase_if(forecasts, [&](const auto& forecast) {
    const std::lock_guard lock(mutex_);
    const auto found = promises_.find(forecast->name);
    if (found != promises_.end()) found->second = Promise::kUnderWay;
    return found == promises_.end();
  });
  const double price = price_after(forecasts);
  std::ranges::stable_sort(forecasts, std::greater(), [](const auto& forecast) { return forecast->worth; });
  std::vector<ClipName> names;
  for (const auto& forecast : forecasts) {
    if (forecast->worth >= price) names.push_back(forecast->name);
  }
  const ActivityScope writing(Activity::kStorage);
  std::vector<std::optional<ClipFile>> files = store_.reserve(names);
  std::vector<Commission> commissions;
  for (std::size_t i = 0; i < files.size(); ++i) {
    std::optional<ClipFile>& file = files[i];
    if (!file) continue;
    const ClipPlan& plan = forecasts[i]->plan;
    commissions.push_back({std::move(forecasts[i]), ClipRecorder(plan, std::move(*file))});
  }
  count(Count::kAheadNoRoom, static_cast<double>(forecasts.size() - commissions.size()));
  return commissions;
}

}  // namespace stoker
