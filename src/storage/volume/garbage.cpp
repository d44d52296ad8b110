// Removing the parts that belong to no file.
#include <algorithm>
#include <bit>
#include <map>
#include <stdexcept>
#include <utility>

#include "stoker/volume.h"
#include "storage/volume/names.h"
#include "storage/volume/scrub.h"

namespace stoker {
namespace volume {
namespace {

constexpr std::size_t kNamesAtOnce = 256;

// No clock is trusted with a file's safety. Before the parts of a write that might still commit are removed,
// the name's fence is raised past that write, by the same agreement that the commit would need.
class GarbageCollection {
 public:
  GarbageCollection(const Volume& volume, const GarbageOptions& options, const VolumeProgress& progress)
      : volume_(volume),
        spec_(volume.spec()),
        options_(options),
        progress_(progress),
        absent_(RollCall(volume).absent),
        old_until_(static_cast<double>(WriteId::fresh().began) - 1e6 * options.older_than.count()) {}

  GarbageReport run() {
    for (std::vector<std::string> folders{"parts/"}; !folders.empty();) {
      const std::string folder = std::move(folders.back());
      folders.pop_back();
      const Writes writes = list(folder, folders);
      std::vector<std::string> names;
      for (auto write = writes.begin(); write != writes.end();) {
        names.push_back(write->first);
        if (++write != writes.end() && names.size() < kNamesAtOnce) continue;
        const std::vector<Lookup> lookups = look_up(volume_, names, Asking::kEveryNode, absent_);
        for (std::size_t i = 0; i < names.size(); ++i) see_to(names[i], lookups[i], writes.at(names[i]));
        names.clear();
      }
    }
    if (const std::string text = volume_.describe(absent_); !text.empty()) report_.problems.push_back(text);
    return std::move(report_);
  }

 private:
  // By name and id, the nodes that hold a part.
  using Writes = std::map<std::string, std::map<WriteId, Mask>>;

  Writes list(const std::string& folder, std::vector<std::string>& folders) {
    const Mask nodes = present(absent_);
    if (std::popcount(nodes) < spec_.write_quorum())
      volume_.fail("", "cleared of garbage", spec_.write_quorum(), absent_);
    const auto listings = ask_each(volume_, nodes, Calls::Kind::kLong, absent_,
                                   [folder](const Node& node, int) { return node.store().list(folder); });
    Writes writes;
    std::vector<std::string> below;
    for (int node = 0; node < spec_.width(); ++node) {
      if (!listings[node]) continue;
      for (const Storage::Entry& entry : *listings[node]) {
        if (entry.name.ends_with(kFolderSuffix) || entry.name.ends_with(kContinuedSuffix)) {
          below.push_back(folder + entry.name + "/");
        } else if (const auto write = parse_part_key(folder + entry.name)) {
          writes[write->first][write->second] |= bit(node);
        }
      }
    }
    std::ranges::sort(below);
    folders.insert(folders.end(), below.begin(), std::unique(below.begin(), below.end()));
    return writes;
  }

  static bool is_dead(const WriteId& id, const State& latest) {
    return id != latest.id && (id.began <= latest.fence || latest.follows(id.random));
  }

  void see_to(const std::string& name, const Lookup& lookup, const std::map<WriteId, Mask>& writes) {
    if (progress_) progress_(++names_, report_.bytes);
    State latest = lookup.latest();
    std::uint64_t fence = 0;
    bool has_garbage = false;
    for (const auto& [id, nodes] : writes) {
      if (id == latest.id) continue;
      const bool is_old = static_cast<double>(id.began) <= old_until_;
      if (is_old && !is_dead(id, latest)) fence = id.began;
      has_garbage = has_garbage || is_old || is_dead(id, latest);
      if (!is_old && !is_dead(id, latest)) ++report_.recent_writes;
    }
    if (!has_garbage) return;
    try {
      if (!lookup.is_certain(spec_)) volume_.fail(name, "opened", spec_.read_quorum(), lookup.failures);
      if (options_.dry_run) {
        latest.fence = std::max(latest.fence, fence);
      } else {
        Change change(volume_, name, absent_);
        change.make("cleared of garbage", [fence, own = random_word()](State state, bool) {
          state.change = own;
          return std::exchange(state.fence, fence) < fence ? std::optional(std::move(state)) : std::nullopt;
        });
        latest = change.published();
      }
      for (const auto& [id, nodes] : writes) {
        if (is_dead(id, latest)) sweep(part_key(name, id), nodes);
      }
    } catch (const StorageError& error) {
      report_.problems.emplace_back(error.what());
    }
  }

  void sweep(const std::string& key, Mask nodes) {
    const auto sizes = ask_each(volume_, nodes, Calls::Kind::kLong, absent_,
                                [key, remove = !options_.dry_run](const Node& node, int) {
                                  return node.store_checked_now().sweep_part(key, remove);
                                });
    ++report_.writes;
    for (const std::optional<std::uint64_t>& size : sizes) report_.bytes += size.value_or(0);
  }

  const Volume& volume_;
  const Spec& spec_;
  const GarbageOptions& options_;
  const VolumeProgress& progress_;
  Volume::Failures absent_;
  double old_until_;
  std::uint64_t names_ = 0;
  GarbageReport report_;
};

}  // namespace
}  // namespace volume

GarbageReport collect_volume_garbage(const std::string& path, const GarbageOptions& garbage,
                                     const StorageOptions& options, const VolumeProgress& progress) {
  if (!(garbage.older_than.count() >= 0)) throw std::invalid_argument("an age cannot be negative");
  return volume::GarbageCollection(*volume::Volume::open(path, options), garbage, progress).run();
}

}  // namespace stoker
