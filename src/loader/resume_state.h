// Where a loader stands, as JSON. The format is stored by users: see docs/formats.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "loader/order.h"

namespace stoker {

/// A draw that has changed places, and now waits `steps_ahead` steps after the last one delivered.
struct MovedDraw {
  std::int64_t steps_ahead = 0;
  std::int64_t slot = 0;
  Draw draw;
};

struct ResumeState {
  std::string dataset;
  std::int64_t rows = 0;
  std::uint64_t seed = 0;
  std::string order;
  /// Whose state it is, if it is one rank's alone. Empty otherwise.
  std::string owner;

  std::int64_t epoch = 0;
  Progress progress;
  std::uint64_t signature = 0;
  std::vector<MovedDraw> moved;

  /// Dataset::versions(). They trace the run to its data, and decide nothing.
  std::vector<std::string> dataset_versions;
};

std::string to_json(const ResumeState& state);
/// Throws std::invalid_argument if the text is damaged, or from a newer version.
ResumeState parse_resume_state(std::string_view json);

/// Throws std::invalid_argument if `saved` is from another dataset, seed, order or owner than `own`.
void check_same_run(const ResumeState& saved, const ResumeState& own);

[[noreturn]] void refuse_state(std::string_view reason);

}  // namespace stoker
