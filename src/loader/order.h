// Walking through an epoch's draws, as one rank.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "stoker/dataset.h"
#include "stoker/orders.h"

namespace stoker {

struct Draw {
  std::int64_t row = 0;
  /// How often the row has already been drawn in this epoch.
  std::int64_t occurrence = 0;
  bool duplicate = false;
  bool operator==(const Draw&) const = default;
};

/// Rows that may share a batch, in one epoch. Without Buckets, that is all of them. Any thread may use it.
struct Bucket {
  NamedColumns values;
  /// A row that the order could have drawn into this bucket, and that is from the same source as `row`.
  std::function<std::int64_t(std::int64_t row, Random& random)> substitute;
};

struct Step {
  std::vector<Draw> draws;
  std::shared_ptr<const Bucket> bucket;
};

/// How many draws all ranks together have taken from each bucket. Empty at the start of an epoch. It says
/// nothing of batch or world size, which is what lets a run resume at other ones.
using Progress = std::vector<std::int64_t>;

/// How draws are dealt to ranks.
struct Deal {
  std::int64_t batch_size = 1;
  int rank = 0;
  int world_size = 1;
  bool drop_last = false;
};

class EpochOrder {
 public:
  virtual ~EpochOrder() = default;

  /// The step at `progress`, which moves past it; or nothing at the end.
  virtual std::optional<Step> next(Progress& progress) = 0;
  virtual std::int64_t step_count() = 0;
  /// Whether this epoch can ever stand at `progress`.
  virtual bool can_reach(const Progress& progress) const = 0;
  /// Stands for whatever a Progress of this epoch depends on besides the dataset, the seed and the Order.
  /// `with_sizes` adds whatever the steps depend on besides the Deal.
  virtual std::uint64_t signature(bool /*with_sizes*/) const { return 0; }
};

/// A draw of a row that lies ahead.
struct Booking {
  std::int64_t occurrence = 0;
  /// Nothing if it could be any.
  std::optional<int> rank;
  bool operator==(const Booking&) const = default;
};

/// The draws of a row in an epoch, up to kMaxBookings. Any thread may call it, even once its order is gone.
using Foresight = std::function<std::vector<Booking>(std::int64_t epoch, std::int64_t row)>;
constexpr std::int64_t kMaxBookings = 64;

/// An Order, applied to a dataset. For one thread at a time.
class Ordering {
 public:
  /// Throws std::invalid_argument if the order does not fit the dataset.
  static std::unique_ptr<Ordering> create(Order order, const Dataset& data, Key key, Deal deal);
  virtual ~Ordering() = default;

  virtual std::shared_ptr<EpochOrder> epoch(std::int64_t epoch) = 0;
  /// The same only for orders that draw alike. Saved states hold it.
  virtual std::string description() const = 0;
  /// It calls none of the user's functions, which may have state. Where only they know, it guesses one draw.
  virtual Foresight foresight() const;
};

std::unique_ptr<Ordering> make_ordering(Sequential order, const Dataset& data, Key key, Deal deal);
std::unique_ptr<Ordering> make_ordering(const Shuffle& order, const Dataset& data, Key key, Deal deal);
std::unique_ptr<Ordering> make_ordering(Buckets order, const Dataset& data, Key key, Deal deal);
std::unique_ptr<Ordering> make_ordering(CustomOrder order, const Dataset& data, Key key, Deal deal);

/// This rank's draws of the step that starts `done` draws into a sequence of `total`, moving `done` past the
/// step. A rank that the sequence does not reach repeats draws from its start. Empty if there is no such
/// step.
std::vector<Draw> deal_step(const Deal& deal, std::int64_t total, std::int64_t& done,
                            const std::function<Draw(std::int64_t position)>& draw_at);
std::int64_t count_steps(const Deal& deal, std::int64_t total);
/// The rank that is dealt the draw at `position` of a sequence of `total`. Nothing if it is dropped.
std::optional<int> rank_at(const Deal& deal, std::int64_t total, std::int64_t position);

/// Calls `draw` until it gives a row from the source of `row`; or gives up, and returns `row`.
std::int64_t draw_from_same_source(const Dataset& data, std::int64_t row,
                                   const std::function<std::int64_t()>& draw);

/// One bucket of every row.
std::shared_ptr<const Bucket> whole_dataset(const Dataset& data);

}  // namespace stoker
