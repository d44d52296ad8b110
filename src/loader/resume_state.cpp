#include "loader/resume_state.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace stoker {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kFormat = "stoker.loader";
constexpr int kVersion = 1;
constexpr const char* kDatasetVersionKey = "dataset_version";
constexpr std::size_t kNumbersPerMove = 5;

std::vector<std::int64_t> flattened(const std::vector<MovedDraw>& moved) {
  std::vector<std::int64_t> numbers;
  for (const auto& [steps_ahead, slot, draw] : moved) {
    numbers.insert(numbers.end(), {steps_ahead, slot, draw.row, draw.occurrence, draw.duplicate ? 1 : 0});
  }
  return numbers;
}

// Of the values rather than the text, which other programs rewrite.
std::string checksum_of(const ResumeState& state) {
  const std::string text = fmt::format("{}|{}|{}|{}|{}|{}|{}|{}|{}", state.dataset, state.rows, state.seed,
                                       state.order, state.owner, state.epoch, fmt::join(state.progress, ","),
                                       state.signature, fmt::join(flattened(state.moved), ","));
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

// Empty for a dataset that has no versions.
std::string version_text(const ResumeState& state) {
  const auto& versions = state.dataset_versions;
  const bool none =
      std::all_of(versions.begin(), versions.end(), [](const std::string& one) { return one.empty(); });
  return none ? "" : fmt::format("{}", fmt::join(versions, ","));
}

class Members {
 public:
  explicit Members(const Json& object) : object_(object) {}

  std::string text(const char* name) const {
    if (!member(name).is_string()) fail(name);
    return member(name).get<std::string>();
  }
  std::int64_t count(const char* name) const { return count(name, member(name)); }
  std::vector<std::int64_t> counts(const char* name) const {
    if (!member(name).is_array()) fail(name);
    std::vector<std::int64_t> values;
    for (const Json& value : member(name)) values.push_back(count(name, value));
    return values;
  }
  // 64 bits are text, since many JSON libraries round numbers to 53.
  std::uint64_t bits(const char* name, int base) const {
    const std::string digits = text(name);
    std::uint64_t value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value, base).ptr !=
        digits.data() + digits.size()) {
      fail(name);
    }
    return value;
  }

 private:
  [[noreturn]] static void fail(const char* name) {
    refuse_state(fmt::format("it is damaged: '{}' is missing or has the wrong type", name));
  }
  const Json& member(const char* name) const {
    if (!object_.contains(name)) fail(name);
    return object_.at(name);
  }
  static std::int64_t count(const char* name, const Json& value) {
    if (!value.is_number_unsigned() || value.get<std::uint64_t>() > INT64_MAX / 2) fail(name);
    return value.get<std::int64_t>();
  }

  const Json& object_;
};

}  // namespace

void refuse_state(std::string_view reason) {
  throw std::invalid_argument(fmt::format("the loader cannot resume from this state: {}", reason));
}

// Every state of one dataset has the same keys and no nesting, which torch.distributed.checkpoint needs. It
// would refuse older checkpoints over a new key, so only datasets that have a version get one for it.
std::string to_json(const ResumeState& state) {
  Json object{{"format", kFormat},
              {"version", kVersion},
              {"dataset", state.dataset},
              {"rows", state.rows},
              {"seed", std::to_string(state.seed)},
              {"order", state.order},
              {"owner", state.owner},
              {"epoch", state.epoch},
              {"done", state.progress},
              {"buckets", fmt::format("{:016x}", state.signature)},
              {"moved", flattened(state.moved)},
              {"checksum", checksum_of(state)}};
  if (const std::string version = version_text(state); !version.empty()) object[kDatasetVersionKey] = version;
  return object.dump();
}

ResumeState parse_resume_state(std::string_view json) {
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth < 8; };
  const Json object = Json::parse(json, shallow, /*allow_exceptions=*/false);
  if (!object.is_object() || !object.contains("format") || object.at("format") != std::string(kFormat)) {
    refuse_state("it is not what a Stoker loader saves");
  }
  const Members members(object);
  if (const std::int64_t version = members.count("version"); version != kVersion) {
    refuse_state(version < 1
                     ? "it is damaged: there is no version 0"
                     : fmt::format("it has format version {}, from a newer Stoker than this one, which "
                                   "reads version {}; upgrade Stoker",
                                   version, kVersion));
  }
  ResumeState state{members.text("dataset"), members.count("rows"),      members.bits("seed", 10),
                    members.text("order"),   members.text("owner"),      members.count("epoch"),
                    members.counts("done"),  members.bits("buckets", 16)};
  const std::vector<std::int64_t> moved = members.counts("moved");
  for (std::size_t i = 0; i + kNumbersPerMove <= moved.size(); i += kNumbersPerMove) {
    state.moved.push_back({moved[i], moved[i + 1], {moved[i + 2], moved[i + 3], moved[i + 4] != 0}});
  }
  if (members.text("checksum") != checksum_of(state) || moved != flattened(state.moved)) {
    refuse_state("it is damaged or was edited: its checksum does not match");
  }
  if (object.contains(kDatasetVersionKey)) state.dataset_versions = {members.text(kDatasetVersionKey)};
  return state;
}

void check_same_run(const ResumeState& saved, const ResumeState& own) {
  const std::string then = version_text(saved);
  const std::string now = version_text(own);
  if (saved.dataset != own.dataset && !then.empty() && !now.empty() && then != now) {
    refuse_state(fmt::format(
        "it was saved at version {} of the dataset, which is now at {}; open that version with version=",
        then, now));
  }
  if (saved.rows != own.rows) {
    refuse_state(
        fmt::format("the dataset has changed: it had {} rows, and now has {}", saved.rows, own.rows));
  }
  if (saved.dataset != own.dataset)
    refuse_state("the dataset has changed: its rows, their order or its columns differ");
  if (saved.seed != own.seed)
    refuse_state(fmt::format("it was saved with seed {}, not {}", saved.seed, own.seed));
  if (saved.order != own.order)
    refuse_state(fmt::format("its order was '{}', and is now '{}'", saved.order, own.order));
  if (!saved.owner.empty() && saved.owner != own.owner) {
    refuse_state(fmt::format("it was saved with in_order=False by {}, and only such a loader can take it",
                             saved.owner));
  }
}

}  // namespace stoker
