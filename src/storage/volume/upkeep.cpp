// Making a volume, asking after its nodes, and replacing one.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "stoker/volume.h"
#include "storage/backends.h"
#include "storage/location.h"
#include "storage/volume/scrub.h"

namespace stoker {
namespace volume {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kDefaultChunkBytes = 1 << 20;
constexpr std::uint64_t kMaxDefaultStripeBytes = 12 << 20;
constexpr const char* kHowToMove =
    "To move a node, copy all that it holds, and change its location in the volume file";

std::string tidy_location(const std::string& location) {
  if (is_remote(location) || location.empty()) return location;
  std::string path = fs::absolute(local_path(location)).lexically_normal();
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

void require_possible(const Spec& spec) {
  if (const std::string flaw = flaw_of(spec); !flaw.empty()) throw std::invalid_argument(flaw);
  for (const Spec::Node& outer : spec.nodes) {
    for (const Spec::Node& inner : spec.nodes) {
      if (inner.location.starts_with(outer.location + "/"))
        throw std::invalid_argument(
            fmt::format("the node {} lies within {}", inner.location, outer.location));
    }
  }
}

void write_volume_file(const std::string& path, const Spec& spec, const WriteOptions& options) {
  const std::string text = print_spec(spec);
  const std::unique_ptr<ByteSink> sink = local_storage(LocalReads::kBuffered)->create(path, options);
  sink->write(std::as_bytes(std::span(text)));
  sink->commit();
}

// Runs `work` on `nodes`, and throws unless all succeed.
template <typename Work>
void on_each(const Volume& volume, Mask nodes, const char* failed, const Work& work) {
  Volume::Failures failures(volume.spec().width());
  ask_each(volume, nodes, Calls::Kind::kWrite, failures, [work](const Node& node, int number) {
    work(node, number);
    return true;
  });
  if (const std::string text = volume.describe(failures); !text.empty())
    throw StorageError(fmt::format("{}: {}: {}", volume.path(), failed, text));
}

// A node that is being replaced may hold what is left of itself.
void require_vacant(const Node& node, int number, bool is_replacement) {
  const NodeStore& store = node.store_unchecked();
  if (const std::optional<NodeStore::Small> found = store.fetch(kMarkerKey)) {
    const std::optional<Marker> marker = parse_marker(found->bytes);
    if (marker && marker->spec.id != node.spec().id) throw StorageError("belongs to another volume");
    if (marker && marker->number != number)
      throw StorageError(fmt::format("holds node {} of this volume", marker->number));
  }
  for (const Storage::Entry& entry : store.list("")) {
    const std::string& name = entry.name;
    const bool is_ours =
        name.starts_with(kMarkerKey) || name == "names" || name == "parts" || name == "missed";
    if (name != "lost+found" && name != "locks" && !(is_replacement && is_ours))
      throw StorageError(fmt::format("is not empty: it holds '{}'", name));
  }
}

void mark(const Node& node, int number, bool is_replacement) {
  const NodeStore& store = node.store_unchecked();
  std::error_code failure;
  if (!node.is_bucket() && !fs::create_directories(node.location(), failure) && failure)
    throw StorageError("cannot be made: " + failure.message());
  const std::optional<NodeStore::Small> before = is_replacement ? store.fetch(kMarkerKey) : std::nullopt;
  const std::string text = print_marker({number, node.spec()});
  if (!store.replace_if(kMarkerKey, before ? std::optional(before->version) : std::nullopt, text))
    throw StorageError("is the same place as another node");
  // Some servers take a condition and ignore it.
  if (store.replace_if(kMarkerKey, std::nullopt, text) || store.replace_if(kMarkerKey, random_id(), text))
    throw StorageError("the server ignores If-None-Match or If-Match, without which writers cannot agree");
}

void unmark(const Volume& volume, Mask nodes) {
  Volume::Failures ignored(volume.spec().width());
  ask_each(volume, nodes, Calls::Kind::kWrite, ignored, [](const Node& node, int) {
    node.store_checked_now().remove(kMarkerKey);
    return true;
  });
}

// Has the others learn what only node `number` knows, and throws if too few are there to rebuild it.
// Returns whether it still answers.
bool prepare_to_do_without(const Volume& volume, int number, const std::string& failed) {
  const Spec& spec = volume.spec();
  Volume::Failures absent = RollCall(volume).absent;
  const bool answers = absent[number].empty();
  const auto others = [&] { return std::popcount(present(absent) & ~bit(number)); };
  if (answers && others() >= spec.data()) {
    const ScrubReport report = scrub(volume, ScrubJob::kCatchUp, {});
    for (int node = 0; node < spec.width(); ++node) absent[node] = report.nodes[node].problem;
  }
  // Without parity, waiting would bring back nothing.
  const bool is_past_saving = !answers && others() > 0 && others() == spec.width() - 1;
  if (others() >= spec.data() || is_past_saving) return answers;
  throw StorageError(fmt::format("{}: {}, which takes {} other node{}: {}", volume.path(), failed,
                                 spec.data(), spec.data() == 1 ? "" : "s",
                                 spec.parity == 0 && answers
                                     ? fmt::format("there is no parity. {}", kHowToMove)
                                     : volume.describe(absent)));
}

}  // namespace
}  // namespace volume

using namespace volume;

void create_volume(const std::string& path, const VolumeLayout& layout, const StorageOptions& options) {
  Spec spec{random_id(), layout.parity, layout.chunk_bytes};
  for (const std::string& location : layout.nodes)
    spec.nodes.push_back({random_id(), tidy_location(location)});
  if (spec.chunk_bytes == 0) {
    spec.chunk_bytes = kDefaultChunkBytes;
    while (spec.chunk_bytes * spec.nodes.size() > kMaxDefaultStripeBytes) spec.chunk_bytes /= 2;
  }
  if (is_url(path) || path.empty()) throw std::invalid_argument("the volume file needs a local path");
  require_possible(spec);
  const Volume made(fs::absolute(path), spec, options);
  if (std::error_code unknown; fs::exists(path, unknown))
    throw StorageError(path + ": exists, and a volume file is never written over");
  on_each(made, spec.all(), "was not made",
          [](const Node& node, int number) { require_vacant(node, number, false); });
  try {
    on_each(made, spec.all(), "was not made",
            [](const Node& node, int number) { mark(node, number, false); });
    write_volume_file(path, spec, {.if_version = ""});
  } catch (const StorageError&) {
    unmark(made, spec.all());
    throw;
  }
}

VolumeStatus volume_status(const std::string& path, const StorageOptions& options) {
  const std::shared_ptr<const Volume> opened = Volume::open(path, options);
  const Spec& spec = opened->spec();
  const RollCall roll(*opened);
  VolumeStatus status{spec.id, spec.parity, spec.chunk_bytes, spec.write_quorum()};
  for (int number = 0; number < spec.width(); ++number) {
    VolumeStatus::Node node{opened->node(number).location(), roll.absent[number]};
    node.missed_writes = std::ranges::any_of(
        roll.answers, [&](const auto& answer) { return answer && answer->notes.contains(number); });
    if (const auto& answer = roll.answers[number]; answer && answer->space) {
      node.free_bytes = answer->space->free_bytes;
      node.total_bytes = answer->space->total_bytes;
    }
    status.nodes.push_back(std::move(node));
  }
  return status;
}

ScrubReport scrub_volume(const std::string& path, const StorageOptions& options,
                         const VolumeProgress& progress) {
  return scrub(*Volume::open(path, options), ScrubJob::kCheck, progress);
}

ScrubReport repair_volume(const std::string& path, const StorageOptions& options,
                          const VolumeProgress& progress) {
  return scrub(*Volume::open(path, options), ScrubJob::kRepair, progress);
}

ScrubReport replace_volume_node(const std::string& path, int number, const std::string& location,
                                const StorageOptions& options, const VolumeProgress& progress) {
  const std::string version = local_storage(LocalReads::kBuffered)->open(path)->identity().version;
  const std::shared_ptr<const Volume> before = Volume::open(path, options);
  Spec spec = before->spec();
  if (number < 0 || number >= spec.width())
    throw std::invalid_argument(
        fmt::format("the nodes are numbered 0 to {}, not {}", spec.width() - 1, number));
  spec.nodes[number] = {random_id(), tidy_location(location)};
  require_possible(spec);
  const Volume after(before->path(), spec, options);

  const std::string failed = fmt::format("node {} was not replaced", number);
  for (int node = 0; node < spec.width(); ++node) {
    if (std::error_code unknown;
        fs::equivalent(path, before->node(node).location() + "/" + kMarkerKey, unknown))
      throw StorageError(
          fmt::format("{}: {}: this is node {}'s marker; use a copy of it", path, failed, node));
  }
  on_each(after, bit(number), failed.c_str(),
          [old_id = before->spec().nodes[number].id](const Node& node, int own) {
            require_vacant(node, own, true);
            const std::optional<NodeStore::Small> found = node.store_unchecked().fetch(kMarkerKey);
            const std::optional<Marker> marker = found ? parse_marker(found->bytes) : std::nullopt;
            if (marker && marker->spec.nodes[own].id == old_id)
              throw StorageError("is that very node, whose files `stoker volume repair` mends");
          });
  const bool old_one_answers = prepare_to_do_without(*before, number, failed);
  on_each(after, bit(number), failed.c_str(), [](const Node& node, int own) { mark(node, own, true); });
  ScrubReport report = scrub(after, ScrubJob::kFill, progress, number);
  if (const std::string& problem = report.nodes[number].problem; !problem.empty())
    throw StorageError(fmt::format("{}: {}: {}", path, failed, problem));
  if (old_one_answers && !report.lost.empty()) {
    throw StorageError(
        fmt::format("{}: {}, because the other nodes cannot rebuild '{}' without it. Run `stoker volume "
                    "repair` first. {}",
                    path, failed, report.lost[0].name, kHowToMove));
  }
  write_volume_file(fs::canonical(path), spec, {.if_version = version});
  // Clients that have not read the new file must stop counting on the old node.
  if (old_one_answers) unmark(*before, bit(number));
  report.repaired += scrub(after, ScrubJob::kCatchUp, {}).repaired;
  return report;
}

}  // namespace stoker
