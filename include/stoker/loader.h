#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "stoker/array.h"
#include "stoker/context.h"
#include "stoker/dataset.h"
#include "stoker/errors.h"
#include "stoker/fields.h"
#include "stoker/orders.h"
#include "stoker/stats.h"
#include "stoker/stores.h"

namespace stoker {

using NamedFields = std::vector<std::pair<std::string, Field>>;

/// What becomes of a sample that throws DataError.
enum class OnError {
  kRaise,    ///< next() throws it, and the call after that goes on with the next batch.
  kSkip,     ///< The batch is smaller.
  kReplace,  ///< Another row of the same bucket and source takes its place.
};

/// How the samples' values become the batch's. Text and bytes always stay a Column.
enum class Collate {
  kStack,  ///< One array. Shapes that differ throw std::invalid_argument.
  kPad,    ///< One array, as large along each axis as the largest, and filled up with zeros.
  kList,   ///< An array for each sample.
};

/// A cell that is a list of media gives a list of arrays, and a batch of those a list of lists.
using Values = std::variant<Array, std::vector<Array>, std::vector<std::vector<Array>>, Column>;

struct FieldValues {
  std::string name;
  Values values;
  /// How the media were read, such as "frames" and "box". docs/loader.md lists them.
  std::map<std::string, Values> info;
};

/// A column's single number or text is a Column of one row.
using Sample = std::vector<FieldValues>;

struct LoaderOptions {
  /// For this rank.
  std::int64_t batch_size = 1;
  Order order;
  /// Leaves out an epoch's last step unless every rank has a whole batch for it.
  bool drop_last = false;
  std::uint64_t seed = 0;
  int rank = 0;
  int world_size = 1;
  /// By default, this rank's share of the cores that it may use.
  std::optional<int> threads;
  /// Bounds the batches that are being made or waiting to be taken, and the bytes that are fetched ahead for
  /// them. One batch is always allowed.
  std::uint64_t memory_bytes = std::uint64_t{2} << 30;
  /// If false, a sample that is late changes places with one from a later batch that is ready.
  bool in_order = true;
  OnError on_error = OnError::kRaise;
  /// next() throws once more than this share of the rows, and more than ten, have failed.
  double max_errors = 0.05;
  /// The longest that one next() waits; nothing for no limit.
  std::optional<double> timeout_seconds = 300;
  /// By default, the dataset's.
  std::shared_ptr<const Storage> storage;
  /// Keeps what is read from other machines on local disk.
  std::optional<CacheOptions> cache;
  /// By field. The default is kStack, but kList for cells that are lists of media.
  std::map<std::string, Collate> collate;
  /// Called for each sample, on several of the loader's threads at once. Collating is then the caller's: a
  /// field's `values` are one array only if the samples' arrays already lie in one.
  std::function<std::any(const Sample& sample, const Context& context)> map;
  /// The CUDA device that the batches' values are delivered on; see gpu.h. Their `info` stays on the host.
  /// With `map`, so do all values but those that are one array.
  std::optional<int> gpu;
  /// Fields whose values stay on the host even so.
  std::vector<std::string> keep_on_host;
  /// Where it counts. By default a new one; that of an earlier loader carries its figures on.
  std::shared_ptr<Monitor> monitor;
};

/// The caller's own: no later batch reuses its memory while any copy of an Array in it lives.
struct Batch {
  std::vector<FieldValues> fields;
  Array rows;                    ///< int64 [B]
  Array duplicate;               ///< bool [B]: repeated only so that all ranks take the same number of steps.
  Array replaced;                ///< bool [B]: stands in for a row that failed.
  NamedColumns bucket;           ///< The values that its rows share, as columns of one row.
  std::vector<std::any> mapped;  ///< What `map` returned for each sample.

  std::int64_t size() const { return rows.shape[0]; }
  /// Throws std::invalid_argument if there is no such field.
  const FieldValues& operator[](std::string_view name) const;
};

/// Turns a dataset's rows into batches, ahead of the caller and on threads of its own. What it delivers
/// depends on the seed, and never on the number of threads. Any thread may call it, and calls take turns.
/// After fork(), a loader that had started throws Error.
class Loader {
 public:
  Loader(Dataset data, const NamedFields& fields, LoaderOptions options = {});
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  ~Loader();

  /// The next batch; or nothing at the end of the epoch, and then the next epoch begins.
  /// Throws TimeoutError without losing its place.
  std::optional<Batch> next();
  /// For callers that may stop at an epoch's last batch without asking for another: if that has happened, and
  /// set_epoch() has not asked for that epoch since, begins the next.
  void skip_finished_epoch();

  std::int64_t epoch() const;
  /// Begins that epoch. For the current one, keeps the position.
  void set_epoch(std::int64_t epoch);
  /// Goes back to the start of the current epoch.
  void rewind();
  /// Steps in the whole of the current epoch.
  std::int64_t steps() const;

  /// JSON that counts the batches that were delivered.
  std::string state() const;
  /// Throws std::invalid_argument, with the reason, for a state that does not fit this loader.
  void load_state(std::string_view json);

  /// Every failure in the batches delivered so far.
  std::vector<DataError> errors() const;
  int threads() const;

  /// Monitor::stats(). It takes no turn, so it answers while next() waits, and after close().
  Stats stats(std::optional<double> last_seconds = {}) const;
  std::shared_ptr<Monitor> monitor() const;

  /// Stops the threads, and does not wait for one that is stuck. next() throws from then on.
  void close();

 private:
  class Impl;
  struct Release {
    void operator()(Impl* impl) const noexcept;
  };
  std::unique_ptr<Impl, Release> impl_;
};

class SampleMaker;

/// Makes one sample at a time, on the calling thread. Any number of threads may use it at once.
class Samples {
 public:
  /// By default, `storage` is the dataset's.
  Samples(Dataset data, const NamedFields& fields, std::uint64_t seed = 0,
          std::shared_ptr<const Storage> storage = nullptr);

  /// What a Loader with the same seed delivers for its first draw of `row` in that epoch. `context` is given
  /// what its `map` would be. Throws DataError for bad media.
  Sample get(std::int64_t row, std::int64_t epoch = 0, Context* context = nullptr) const;

 private:
  std::shared_ptr<const SampleMaker> maker_;
};

}  // namespace stoker
