// From a draw to a sample. Nothing here knows of threads or batches; any thread may use a SampleMaker.
#pragma once

#include <any>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "loader/order.h"
#include "sample/part.h"
#include "stoker/loader.h"

namespace stoker {

class LookAhead;

/// A field, joined to its dataset.
struct BoundField {
  std::string name;
  Column column;
  /// Nothing for a column's value as it is.
  std::optional<MediaField> media;
  /// The field that it is `like`.
  std::optional<std::size_t> leader;
  Collate collate = Collate::kStack;
  /// Where its values are delivered, if not on the host.
  Gpu* gpu = nullptr;
  /// Whether its clips of any epoch can be planned without calling the user's functions.
  bool is_foreseeable = false;

  /// Whether each sample's one array can be written straight into the batch's.
  bool has_slots() const { return media && !column.is_list() && collate != Collate::kList; }
};

struct SamplePlan {
  /// For each field, one for each piece of media in its cell.
  std::vector<std::vector<Part>> parts;
  /// Roughly, microseconds of one core.
  double cost = 0;
  /// Besides that, of what is made for later epochs once the sample is finished.
  double later_cost = 0;
  std::size_t bytes = 0;
  /// What decoding will read of the files that have latency.
  std::vector<std::shared_ptr<ReadAhead>> fetched;
};

/// The stage that is reported with a cell's own text, before that has become a location.
inline constexpr const char* kLookingFor = "looking for";

class SampleMaker {
 public:
  /// Throws std::invalid_argument if the fields do not fit the dataset or each other, and DeviceError.
  SampleMaker(Dataset data, const NamedFields& fields, const LoaderOptions& options);

  /// Before any plan. It is what makes look-ahead possible.
  void learn_order(Foresight foresight) { foresight_ = std::move(foresight); }
  /// Null unless the cache has `epochs`, and some field is foreseeable.
  LookAhead* look_ahead() const { return look_ahead_.get(); }

  const Dataset& data() const { return data_; }
  const std::vector<BoundField>& fields() const { return fields_; }
  /// The fields of media, each after the one that it is like.
  const std::vector<std::size_t>& planning_order() const { return planning_order_; }
  std::size_t media_count() const { return planning_order_.size(); }
  bool has_map() const { return map_ != nullptr; }
  /// The one that it delivers to or decodes on, if any.
  Gpu* gpu() const { return gpu_; }
  const std::shared_ptr<Nvdec>& nvdec() const { return nvdec_; }
  /// Samples of columns alone need none.
  bool has_work() const { return media_count() > 0 || has_map(); }

  /// Whether the media seem to be on other machines, before any is opened.
  bool looks_remote() const;

  /// Indexes the draw's files, makes its choices, and fetches what they need. No file stays open.
  /// With `for_later`, a video that has to be decoded also gives its clips of later epochs.
  SamplePlan plan(std::int64_t epoch, const Draw& draw, const Bucket& bucket, const Report& report,
                  bool for_later = false) const;
  /// Clips of one file share its decoding. What is left to do for later epochs is added to `for_later`.
  void decode(std::span<SamplePlan* const> plans, const Report& report, LongPasses& for_later) const;

  // For a plan that has been decoded.
  Sample sample_of(std::int64_t row, const SamplePlan& plan) const;
  Context context_of(std::int64_t epoch, const Draw& draw, const Bucket& bucket,
                     const SamplePlan& plan) const;
  std::any map(std::int64_t epoch, const Draw& draw, const Bucket& bucket, const SamplePlan& plan,
               const Report& report) const;

  /// The `attempt`-th stand-in for a draw that failed.
  Draw substitute(std::int64_t epoch, const Draw& failed, int attempt, const Bucket& bucket) const;

  Variables variables_of(const MediaField& field, std::int64_t epoch, std::int64_t row,
                         const Bucket& bucket) const;
  Key key_of(std::int64_t epoch, const Draw& draw, const BoundField& field, std::size_t item) const;

 private:
  Key key_of(std::int64_t epoch, const Draw& draw) const;
  void settle_leaders();
  void open_cache(const LoaderOptions& options);
  void open_gpu(const LoaderOptions& options);

  Dataset data_;
  std::vector<BoundField> fields_;
  std::vector<std::size_t> planning_order_;
  Key key_;
  std::shared_ptr<const Storage> storage_;
  std::function<std::any(const Sample&, const Context&)> map_;
  Gpu* gpu_ = nullptr;
  std::shared_ptr<Nvdec> nvdec_;
  std::shared_ptr<LookAhead> look_ahead_;
  Foresight foresight_;
};

/// A copy of a cell that is a list of numbers.
Array array_of_cell(const Column& column, std::int64_t row);

}  // namespace stoker
