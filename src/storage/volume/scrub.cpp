#include "storage/volume/scrub.h"

#include <algorithm>
#include <utility>

#include "storage/volume/names.h"
#include "storage/volume/parts.h"

namespace stoker::volume {
namespace {

class Scrub {
 public:
  Scrub(const Volume& volume, ScrubJob job, const VolumeProgress& progress, std::optional<int> newcomer)
      : volume_(volume),
        spec_(volume.spec()),
        job_(job),
        progress_(progress),
        newcomer_(newcomer),
        roll_(volume) {
    for (int node = 0; node < spec_.width(); ++node)
      report_.nodes.push_back({volume.node(node).location(), roll_.absent[node]});
  }

  ScrubReport run() {
    Volume::Failures unasked = roll_.absent;
    if (newcomer_) unasked[*newcomer_] = "is being filled";
    walk_records(volume_, "", Asking::kEveryNode, unasked, [&](std::span<const std::string> names) {
      see_to(names);
      return true;
    });
    if (job_ == ScrubJob::kRepair || job_ == ScrubJob::kFill) clear_notes();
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

  bool mends() const { return job_ != ScrubJob::kCheck; }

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
      if (job_ == ScrubJob::kRepair && lookup.is_unsettled() && settle(names[i]))
        lookup = look_up(volume_, names.subspan(i, 1), Asking::kEveryNode, roll_.absent)[0];
      Item item{names[i], lookup.latest()};
      for (int node = 0; node < spec_.width(); ++node) {
        const std::optional<Copy>& copy = lookup.copies[node];
        if (!copy || copy->is_damaged || copy->record.committed.generation < item.state.generation)
          item.bad_records |= bit(node);
      }
      if (job_ == ScrubJob::kCatchUp && (item.bad_records & nodes_here()) == 0) continue;
      if (newcomer_) lookup.copies[*newcomer_].reset();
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
  ScrubJob job_;
  const VolumeProgress& progress_;
  std::optional<int> newcomer_;
  RollCall roll_;
  ScrubReport report_;
  std::uint64_t seen_bytes_ = 0;
};

}  // namespace

RollCall::RollCall(const Volume& volume) : absent(volume.spec().width()) {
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

ScrubReport scrub(const Volume& volume, ScrubJob job, const VolumeProgress& progress,
                  std::optional<int> newcomer) {
  return Scrub(volume, job, progress, newcomer).run();
}

}  // namespace stoker::volume
