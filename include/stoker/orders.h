// The order in which an epoch draws rows. It is a function of the seed and the epoch, so ranks never talk.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "stoker/dataset.h"

namespace stoker {

/// Every row once, as the dataset has them.
struct Sequential {};

/// Every row once, in a new order each epoch.
struct Shuffle {
  /// One for each row, or one for each of the concatenated datasets. Each is drawn in proportion to its
  /// weight, some rows more than once. Empty for none.
  std::vector<double> weights;
  /// Draws in an epoch, over all ranks. By default, the number of rows.
  std::optional<std::int64_t> epoch_size;
  /// Shuffles runs of this many neighbouring rows, and the rows within each, so that reads stay near each
  /// other.
  std::optional<std::int64_t> block;
};

/// Batches whose rows are alike in some values.
struct Buckets {
  /// The columns that make the bucket; or a function that gives such columns anew for each epoch.
  using Assign = std::function<NamedColumns(std::int64_t epoch, std::uint64_t seed)>;
  std::variant<std::vector<std::string>, Assign> by;
  /// A rank's batch size for the bucket with these values, as columns of one row. 0 leaves the bucket out.
  /// Without it, the loader's batch size holds for all.
  std::function<std::int64_t(const NamedColumns& bucket)> batch_size;
  /// At each step all ranks take from the same bucket.
  bool same_across_ranks = true;
  bool shuffle = true;
};

/// The caller's own batches of rows. Every rank must make the same ones; they are dealt to the ranks in turn.
struct CustomOrder {
  /// Gives the next batch, or nothing at the end of the epoch.
  using Batches = std::function<std::optional<std::vector<std::int64_t>>()>;
  std::function<Batches(std::int64_t epoch, std::uint64_t seed)> batches;
};

/// Functions in an order are called only from the thread that calls the loader.
using Order = std::variant<Sequential, Shuffle, Buckets, CustomOrder>;

}  // namespace stoker
