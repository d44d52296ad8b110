// What a row's videos will be asked for in later epochs, which look-ahead may then make now.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "loader/sample_maker.h"
#include "sample/look_ahead.h"

namespace stoker {

/// For one draw. The maker must have a look-ahead.
class Forecaster {
 public:
  Forecaster(const SampleMaker& maker, const Foresight& foresight, std::int64_t epoch, std::int64_t row,
             const Bucket& bucket)
      : maker_(maker), foresight_(foresight), epoch_(epoch), row_(row), bucket_(bucket) {}

  /// Adds the later clips of each video that the sample has to decode, and fetches what they need.
  void extend(SamplePlan& sample, Fetcher& fetcher, const Report& report) const;

 private:
  /// Where a part lies in its sample.
  struct Place {
    std::size_t field;
    std::size_t item;
  };

  ClipPlan foresee(const SamplePlan& sample, Place place, std::int64_t then, std::int64_t occurrence) const;
  std::vector<Offer> offers_for(const SamplePlan& sample, std::span<const Place> places) const;

  const SampleMaker& maker_;
  const Foresight& foresight_;
  std::int64_t epoch_;
  std::int64_t row_;
  const Bucket& bucket_;
};

}  // namespace stoker
