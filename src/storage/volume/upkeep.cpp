// What stoker/volume.h promises.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <utility>

#include "stoker/volume.h"
#include "storage/backends.h"
#include "storage/location.h"
#include "storage/volume/names.h"
#include "storage/volume/parts.h"

namespace stoker {
namespace volume {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kDefaultChunkBytes = 1 << 20;
constexpr std::uint64_t kMaxDefaultStripeBytes = 12 << 20;
constexpr std::size_t kNamesAtOnce = 256;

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

// Who is there, and who has missed writes.
struct RollCall {
  struct Answer {
    std::optional<NodeStore::Space> space;
    std::map<int, std::string> notes;  // By the node that missed something.
  };

  explicit RollCall(const Volume& volume) : absent(volume.spec().width()) {
    answers = ask_each(volume, volume.spec().all(), Calls::Kind::kRead, absent, [](const Node& node, int) {
      const NodeStore& store = node.store_checked_now();
      Answer answer{store.space()};
      for (const Storage::Entry& entry : store.list("missed/")) {
        for (int number = 0; number < node.spec().width(); ++number) {
          if ("missed/" + entry.name != missed_key(number)) continue;
          if (const auto note = store.fetch(missed_key(number))) answer.notes[number] = note->bytes;
        }
      }
      return answer;
    });
  }

  Volume::Failures absent;
  std::vector<std::optional<Answer>> answers;
};

class Scrub {
 public:
  enum class Job {
    kCheck,
    kRepair,
    kFill,     // A node that the volume file does not yet name, and that may therefore have no vote.
    kCatchUp,  // Only the names whose records differ.
  };

  Scrub(const Volume& volume, Job job, const VolumeProgress& progress)
      : volume_(volume), spec_(volume.spec()), job_(job), progress_(progress), roll_(volume) {
    for (int node = 0; node < spec_.width(); ++node)
      report_.nodes.push_back({volume.node(node).location(), roll_.absent[node]});
  }

  ScrubReport run() {
    walk_records(volume_, "", Asking::kEveryNode, roll_.absent, [&](std::span<const std::string> names) {
      see_to(names);
      return true;
    });
    if (job_ == Job::kRepair || job_ == Job::kFill) clear_notes();
    std::ranges::sort(report_.lost, {}, &ScrubReport::Loss::name);
    return std::move(report_);
  }

 private:
  struct Item {
    std::string name;
    State state;
    std::shared_ptr<const Striping> file;
    Mask bad_records = 0;
    Mask bad_parts = 0;
    Mask unmended = 0;
    std::string loss;
  };

  bool mends() const { return job_ != Job::kCheck; }

  void see_to(std::span<const std::string> names) {
    std::vector<Item> items = check_records(names);
    ChunkWriter writer(volume_);
    check_parts(items, writer);
    if (mends()) mend(items, writer);
    for (Item& item : items) tally(item);
  }

  std::vector<Item> check_records(std::span<const std::string> names) {
    std::vector<Lookup> lookups = look_up(volume_, names, Asking::kEveryNode, roll_.absent);
    std::vector<Item> items;
    for (std::size_t i = 0; i < names.size(); ++i) {
      Lookup& lookup = lookups[i];
      if (job_ == Job::kRepair && lookup.is_unsettled() && settle(names[i]))
        lookup = look_up(volume_, names.subspan(i, 1), Asking::kEveryNode, roll_.absent)[0];
      Item item{names[i], lookup.latest()};
      for (int node = 0; node < spec_.width(); ++node) {
        const std::optional<Copy>& copy = lookup.copies[node];
        if (!copy || copy->is_damaged || copy->record.committed.generation < item.state.generation)
          item.bad_records |= bit(node);
      }
      if (job_ == Job::kCatchUp && (item.bad_records & nodes_here()) == 0) continue;
      if (!lookup.is_certain(spec_)) {
        item.loss = volume_.describe(lookup.failures);
      } else if (item.state.has_parts()) {
        item.file = std::make_shared<Striping>(spec_, item.name, item.state);
      }
      items.push_back(std::move(item));
    }
    return items;
  }

  // Decides what a killed writer left open, by a change that changes nothing.
  bool settle(const std::string& name) {
    try {
      Change(volume_, name, roll_.absent)
          .make("repaired", [change = random_word()](State latest, bool is_unsettled) {
            latest.change = change;
            return is_unsettled ? std::optional(std::move(latest)) : std::nullopt;
          });
      return true;
    } catch (const StorageError&) {
      return false;  // Too few nodes are here for that. What is committed can still be mended.
    }
  }

  void check_parts(std::vector<Item>& items, ChunkWriter& writer) {
    std::size_t at = 0;
    std::uint64_t stripe = 0;
    const auto next = [&]() -> std::optional<Row> {
      for (; at < items.size(); ++at, stripe = 0) {
        const std::shared_ptr<const Striping>& file = items[at].file;
        if (!file || stripe == file->stripes()) continue;
        const std::uint32_t blocks = Striping::blocks_in(file->chunk_bytes(stripe));
        return Row{file, stripe++, 0, blocks, spec_.all(), at};
      }
      return std::nullopt;
    };
    read_rows(volume_, Reading::kEverything, roll_.absent, next, [&](const Row& row) {
      Item& item = items[row.tag];
      if (!row.is_whole) item.loss = volume_.describe(row.failures);
      for (int part = 0; part < spec_.width(); ++part) {
        const int node = row.file->node_of(row.stripe, part);
        if (row.failures[node].empty()) continue;
        item.bad_parts |= bit(node);
        if (mends() && row.is_whole && roll_.absent[node].empty()) writer.rewrite(row, part);
      }
      seen_bytes_ +=
          std::min(row.file->stripe_bytes(), item.state.size - row.stripe * row.file->stripe_bytes());
      if (progress_) progress_(report_.files, seen_bytes_);
    });
  }

  void mend(std::vector<Item>& items, ChunkWriter& writer) {
    writer.drain();
    for (const Item& item : items) {
      for (int node = 0; node < spec_.width(); ++node) {
        if (has(item.bad_parts & nodes_here(), node) && item.loss.empty()) writer.sync(*item.file, node);
      }
    }
    writer.drain();

    Calls calls(volume_);
    Volume::Failures failures = writer.failures();
    for (const Item& item : items) {
      const bool is_known = item.loss.empty() || item.file;
      for (int node = 0; node < spec_.width(); ++node) {
        if (!is_known || !has(item.bad_records & nodes_here() & writer.sound_nodes(), node)) continue;
        calls.start(node, Calls::Kind::kWrite, 0,
                    [name = item.name, state = item.state](const Node& own) { catch_up(own, name, state); });
      }
    }
    calls.finish(failures);
    for (int node = 0; node < spec_.width(); ++node) {
      if (report_.nodes[node].problem.empty()) report_.nodes[node].problem = failures[node];
      if (failures[node].empty() && roll_.absent[node].empty()) continue;
      for (Item& item : items) item.unmended |= (item.bad_records | item.bad_parts) & bit(node);
    }
  }

  void tally(Item& item) {
    const Mask faults = item.bad_records | item.bad_parts;
    // A file that was replaced meanwhile has lost its parts rightly.
    if (item.bad_parts != 0 && (!item.loss.empty() || (item.bad_parts & nodes_here()) != 0)) {
      const Lookup now = look_up(volume_, {&item.name, 1}, Asking::kEnough, roll_.absent)[0];
      if (now.latest().generation > item.state.generation && now.latest().id != item.state.id) return;
    }
    report_.files += item.state.exists ? 1 : 0;
    report_.bytes += item.state.size;
    for (int node = 0; node < spec_.width(); ++node) report_.nodes[node].faults += has(faults, node) ? 1 : 0;
    if (!item.loss.empty()) {
      report_.lost.push_back({std::move(item.name), std::move(item.loss)});
    } else if (faults != 0) {
      ++(mends() && item.unmended == 0 ? report_.repaired : report_.degraded);
    }
    if (progress_) progress_(report_.files, seen_bytes_);
  }

  Mask nodes_here() const { return present(roll_.absent); }

  // A note that has changed since the start is about a later write.
  void clear_notes() const {
    Mask mended = 0;
    for (int node = 0; node < spec_.width(); ++node)
      mended |= report_.nodes[node].problem.empty() ? bit(node) : 0;
    Volume::Failures ignored(spec_.width());
    ask_each(volume_, nodes_here(), Calls::Kind::kWrite, ignored,
             [mended, answers = roll_.answers](const Node& node, int number) {
               const NodeStore& store = node.store_checked_now();
               for (const auto& [missed, note] : answers[number]->notes) {
                 const std::optional<NodeStore::Small> now = store.fetch(missed_key(missed));
                 if (has(mended, missed) && now && now->bytes == note) store.remove(missed_key(missed));
               }
               return true;
             });
  }

  const Volume& volume_;
  const Spec& spec_;
  Job job_;
  const VolumeProgress& progress_;
  RollCall roll_;
  ScrubReport report_;
  std::uint64_t seen_bytes_ = 0;
};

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
        latest = change.latest();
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
  return Scrub(*Volume::open(path, options), Scrub::Job::kCheck, progress).run();
}

ScrubReport repair_volume(const std::string& path, const StorageOptions& options,
                          const VolumeProgress& progress) {
  return Scrub(*Volume::open(path, options), Scrub::Job::kRepair, progress).run();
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
  const bool old_one_answers = RollCall(*before).absent[number].empty();

  const std::string failed = fmt::format("node {} was not replaced", number);
  on_each(after, bit(number), failed.c_str(),
          [old_id = before->spec().nodes[number].id](const Node& node, int own) {
            require_vacant(node, own, true);
            const std::optional<NodeStore::Small> found = node.store_unchecked().fetch(kMarkerKey);
            const std::optional<Marker> marker = found ? parse_marker(found->bytes) : std::nullopt;
            if (marker && marker->spec.nodes[own].id == old_id)
              throw StorageError("is that very node, whose files `stoker volume repair` mends");
            mark(node, own, true);
          });
  ScrubReport report = Scrub(after, Scrub::Job::kFill, progress).run();
  if (const std::string& problem = report.nodes[number].problem; !problem.empty())
    throw StorageError(fmt::format("{}: {}: {}", path, failed, problem));
  if (old_one_answers && !report.lost.empty()) {
    throw StorageError(fmt::format(
        "{}: {}, because the other nodes cannot rebuild '{}' without it. To move a node, copy all that it "
        "holds, and change its location in the volume file",
        path, failed, report.lost[0].name));
  }
  write_volume_file(fs::canonical(path), spec, {.if_version = version});
  // Clients that have not read the new file must stop counting on the old node.
  if (old_one_answers) unmark(*before, bit(number));
  report.repaired += Scrub(after, Scrub::Job::kCatchUp, {}).run().repaired;
  return report;
}

GarbageReport collect_volume_garbage(const std::string& path, const GarbageOptions& garbage,
                                     const StorageOptions& options, const VolumeProgress& progress) {
  if (!(garbage.older_than.count() >= 0)) throw std::invalid_argument("an age cannot be negative");
  return GarbageCollection(*Volume::open(path, options), garbage, progress).run();
}

}  // namespace stoker
