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
  /// Otherwise, what its pass is to make besides. The worthiest first.
  Forecasts forecasts;
};

/// The clips that one later draw cuts from one video. Only all of them together save its decoding.
struct Offer {
  std::int64_t epoch = 0;
  std::vector<ClipPlan> plans;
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
  /// Takes up the offers that save decoding beside the frames that are `due` in `outlook`'s epoch, and that
  /// are worth their room. Returns all the frames of the pass. Frames ascend without repeats.
  std::vector<std::int64_t> forecast(Outlook& outlook, const Footage& footage,
                                     const std::vector<std::int64_t>& due, std::vector<Offer> offers);

  /// Fills the target from the cache if it can, and in any case frees the clip's room.
  bool restore(const Outlook& outlook, const ClipTarget& target, const Report& report);
  /// Those that get their room. Their pass must begin at once, since others now wait for it.
  std::vector<Commission> commission(Forecasts forecasts);

 private:
  friend class Forecast;
  enum class Promise { kPlanned, kUnderWay };

  void wait_or_withdraw(const ClipName& name);
  bool is_promised(const ClipName& name);
  // These need the lock.
  void end_promise(const ClipName& name);
  double price_at(double pressure) const;

  const int epochs_;
  ClipStore store_;

  std::mutex mutex_;
  std::condition_variable promise_ended_;
  std::map<ClipName, Promise> promises_;
  std::uint64_t planned_bytes_ = 0;  // Promised, and not yet in the ledger.
  std::deque<double> recent_worths_;
};

}  // namespace stoker
