// From a draw to pixels. Nothing here knows of threads or batches; any thread may use a SampleMaker.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "loader/order.h"
#include "sample/clip.h"
#include "stoker/loader.h"

namespace stoker {

struct PlannedClip {
  std::string location;
  ByteSource::Identity identity;
  ClipPlan plan;
  /// The packets from the first needed to the last.
  int first_packet = 0;
  int last_packet = 0;

  bool overlaps(const PlannedClip& other) const {
    return plan.index == other.plan.index && first_packet <= other.last_packet &&
           other.first_packet <= last_packet;
  }
};

struct SamplePlan {
  /// One for each Video among the fields.
  std::vector<PlannedClip> clips;
  /// Roughly, microseconds of one core.
  double cost = 0;
  std::size_t bytes = 0;
};

struct ClipJob {
  const PlannedClip* clip = nullptr;
  std::byte* memory = nullptr;
};

class SampleMaker {
 public:
  /// Says which file is being worked on, and how, in case that takes for ever.
  using Report = std::function<void(const std::string& location, const char* stage)>;

  /// Throws std::invalid_argument if the fields do not fit the dataset. With `bucket_columns`, a Col may name
  /// a column that only the buckets have.
  SampleMaker(Dataset data, NamedFields fields, Key key, std::shared_ptr<const Storage> storage,
              bool bucket_columns);

  const Dataset& data() const { return data_; }
  const NamedFields& fields() const { return fields_; }
  std::size_t video_count() const { return video_count_; }

  /// Indexes the draw's files and makes its choices. No file stays open.
  SamplePlan plan(std::int64_t epoch, const Draw& draw, const Bucket& bucket, const Report& report) const;
  /// Clips of one file share its decoding.
  void decode(std::vector<ClipJob> jobs, const Report& report) const;

  /// The `attempt`-th stand-in for a draw that failed.
  Draw substitute(std::int64_t epoch, const Draw& failed, int attempt, const Bucket& bucket) const;

  /// `video` with the numbers that this row gives it.
  Video resolve(const Video& video, std::int64_t row, const Bucket& bucket) const;

 private:
  Key key_of(std::int64_t epoch, const Draw& draw) const;

  Dataset data_;
  NamedFields fields_;
  Key key_;
  std::shared_ptr<const Storage> storage_;
  std::size_t video_count_ = 0;
};

}  // namespace stoker
