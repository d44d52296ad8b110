// Which clips of later epochs a pass over a video makes, and the finding of them when they are due.
//
// Note: the price of room. A clip is worth the decoding that it saves, for each byte and each epoch that it
// lies in the cache. While there is ample room every clip that saves more than its keeping costs is made. As
// the last quarter fills, a clip must be worth more than a growing share of those lately offered. Used clips
// keep leaving, so the cache settles where just the best come in, and no work is ever thrown away for room.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "sample/stored_clip.h"

namespace stoker {

class LookAhead;

/// A clip of a later epoch. For as long as it lives, this process counts on its being made.
class Forecast {
 public:
  Forecast(std::shared_ptr<LookAhead> owner, ClipPlan planned, ClipName named)
      : plan(std::move(planned)), name(named), owner_(std::move(owner)) {}
  ~Forecast();
  Forecast(const Forecast&) = delete;
  Forecast& operator=(const Forecast&) = delete;

  const ClipPlan plan;
  const ClipName name;
  /// Microseconds saved, for each byte and epoch.
  double worth = 0;

 private:
  std::shared_ptr<LookAhead> owner_;
};

using Forecasts = std::vector<std::unique_ptr<Forecast>>;

/// What look-ahead knows of a planned clip.
struct Outlook {
  std::shared_ptr<LookAhead> owner;
  ClipName name;
  /// It is in the cache, or will be.
  bool expected = false;
  /// Otherwise, what its pass is to make besides. The nearest first.
  Forecasts forecasts;

  /// What will be decoded for `plan`, whose outlook it is: ascending, without repeats.
  std::vector<std::int64_t> frames(const ClipPlan& plan) const;
};

/// A forecast that has been given room.
struct Commission {
  std::unique_ptr<Forecast> forecast;
  ClipRecorder recorder;
};

/// Any thread may use it.
class LookAhead : public std::enable_shared_from_this<LookAhead> {
 public:
  /// As ClipStore's.
  LookAhead(const CacheOptions& options, std::uint64_t run, int rank, int world_size)
      : epochs_(options.epochs), store_(options, run, rank, world_size) {}

  ClipStore& store() { return store_; }
  /// The last epoch that a pass for this row makes clips for. Rows take turns, so that every epoch but the
  /// first has the same number of passes.
  std::int64_t horizon(std::int64_t epoch, std::int64_t row) const;

  std::shared_ptr<Outlook> look_up(const ClipPlan& plan, std::int64_t epoch);
  /// Adds those of the later plans, each with its epoch, that are not there yet and that save decoding.
  void forecast(Outlook& outlook, const ClipPlan& own, std::vector<std::pair<std::int64_t, ClipPlan>> later);

  /// Fills the target from the cache if it can, and in any case frees the clip's room.
  bool restore(const Outlook& outlook, const ClipTarget& target, const Report& report);
  /// Those that are worth their room and get it. Their pass must begin at once, since others now wait for it.
  std::vector<Commission> commission(Forecasts forecasts);

 private:
  friend class Forecast;
  enum class Promise { kPlanned, kUnderWay };

  void wait_or_withdraw(const ClipName& name);
  double price_after(const Forecasts& offers);

  const int epochs_;
  ClipStore store_;

  std::mutex mutex_;
  std::condition_variable promise_ended_;
  std::map<ClipName, Promise> promises_;
  std::deque<double> recent_worths_;
};

}  // namespace stoker
