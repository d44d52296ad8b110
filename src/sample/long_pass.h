// One pass over a video that makes the clips which are due, and then goes on to those of later epochs.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "media/frame_reader.h"
#include "sample/look_ahead.h"

namespace stoker {

/// For one thread. What it has not finished when it is dropped is lost, and nothing else.
class LongPass {
 public:
  LongPass(std::shared_ptr<const Footage> footage, std::vector<Commission> commissions);

  /// Makes the targets, and decodes no further than they need. Whatever stands in the way, the store apart,
  /// makes it return false: they are then to be made alone, so that only their own errors are theirs.
  bool make_due(std::span<const ClipTarget> targets, const Storage& storage, const Report& report);
  /// The rest, once nobody waits for it. It throws only when it is interrupted.
  void finish(const Report& report);

 private:
  void record(std::int64_t frame, const Picture& picture);
  void read_for_later(std::span<const std::int64_t> frames);

  std::shared_ptr<const Footage> footage_;
  std::vector<Commission> commissions_;
  std::unique_ptr<FrameReader> reader_;
  // The frames that are left, on either side of those that were due.
  std::vector<std::int64_t> before_;
  std::vector<std::int64_t> after_;
};

}  // namespace stoker
