#include "storage/volume/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <set>
#include <thread>
#include <utility>

#include "base/meter.h"
#include "stoker/interrupt.h"
#include "storage/volume/parts.h"

namespace stoker::volume {
namespace {

constexpr std::size_t kFoldersAtOnce = 16;
constexpr std::size_t kFirstPageNames = 4;
constexpr std::size_t kMaxPageNames = 256;
constexpr int kMaxSwaps = 100;
constexpr int kMaxTries = 200;
constexpr int kRandomBallotBits = 40;
constexpr const char* kDamaged = "its record is damaged";

// Puts questions to one more node than may be lost, since one of those must know. The others are asked too if
// one fails or is late, or if their answers leave doubt.
class Inquiry {
 public:
  enum class Answer {
    kNone,
    kBlank,  // A node that has lost its records would say the same.
    kInformed,
  };
  struct Ways {
    Calls::Kind kind;
    // Returns the work for a lane.
    std::function<std::function<void(const Node&)>(std::size_t question, int node)> ask;
    // Takes the work's result.
    std::function<Answer(const Calls::Done&)> take;
    std::function<bool(std::size_t question)> leaves_doubt;
  };

  Inquiry(const Volume& volume, Asking asking, const Volume::Failures& absent, Ways ways)
      : spec_(volume.spec()),
        asking_(asking),
        nodes_(present(absent)),
        ways_(std::move(ways)),
        calls_(volume) {}

  void run(std::span<const std::string> subjects) {
    questions_.resize(subjects.size());
    open_ = subjects.size();
    Calls::Health health = calls_.health();
    for (std::size_t i = 0; i < subjects.size(); ++i) {
      const std::size_t first = std::hash<std::string>()(subjects[i]) % spec_.width();
      Mask chosen = 0;
      for (int step = 0; step < spec_.width() && std::popcount(chosen) <= spec_.parity; ++step)
        chosen |= bit(static_cast<int>((first + step) % spec_.width())) & nodes_ & ~health.avoided;
      ask(i, asking_ == Asking::kEnough && std::popcount(chosen) > spec_.parity ? chosen : nodes_,
          health.now);
    }
    for (double next_tick = 0; open_ > 0;) {
      const std::optional<Calls::Done> done = calls_.next(kTickSeconds);
      health = calls_.health();
      if (done) {
        Question& question = questions_[done->tag];
        question.awaited &= ~bit(done->node);
        const Answer answer = ways_.take(*done);
        question.answers += answer != Answer::kNone ? 1 : 0;
        question.informed += answer == Answer::kInformed ? 1 : 0;
        advance(done->tag, health);
      }
      if (health.now < next_tick) continue;
      next_tick = health.now + kTickSeconds;
      for (std::size_t i = 0; i < questions_.size(); ++i) advance(i, health);
    }
  }

 private:
  struct Question {
    Mask asked = 0;
    Mask awaited = 0;
    int answers = 0;
    int informed = 0;
    double asked_at = 0;
    bool is_closed = false;
  };

  void ask(std::size_t number, Mask nodes, double now) {
    Question& question = questions_[number];
    for (int node = 0; node < spec_.width(); ++node) {
      if (has(nodes & ~question.asked, node)) calls_.start(node, ways_.kind, number, ways_.ask(number, node));
    }
    question.awaited |= nodes & ~question.asked;
    question.asked |= nodes;
    question.asked_at = now;
  }

  void advance(std::size_t number, const Calls::Health& health) {
    Question& question = questions_[number];
    if (question.is_closed) return;
    const bool is_quick = asking_ == Asking::kEnough;
    if (!is_quick || question.answers <= spec_.parity || ways_.leaves_doubt(number)) {
      const bool is_late =
          (question.awaited & ~health.avoided) == 0 || health.now - question.asked_at > health.patience;
      if (question.asked != nodes_) {
        if (is_late) ask(number, nodes_, health.now);
        return;
      }
      // A node that is only late may be the one that knows.
      const bool is_enough = question.answers > spec_.parity || question.informed >= spec_.read_quorum();
      if (question.awaited != 0 && !(is_quick && is_late && is_enough)) return;
    }
    question.is_closed = true;
    --open_;
    if (question.awaited != 0) calls_.abandon_tag(number);
  }

  const Spec& spec_;
  Asking asking_;
  Mask nodes_;
  Ways ways_;
  Calls calls_;
  std::vector<Question> questions_;
  std::size_t open_ = 0;
};

Copy fetch_copy(const Node& node, const std::string& name) {
  std::optional<NodeStore::Small> found = node.store().fetch(record_key(name));
  if (!found) {
    node.store_checked_now();
    return {};
  }
  std::optional<Record> record = decode_record(found->bytes, node.spec().id, name);
  return {record.value_or(Record{}), std::move(found->version), !record};
}

// The node first learns of `committed`. If it knows of nothing later, `edit` has its say.
Copy update(const Node& node, const std::string& name, Copy copy, const State& committed,
            const std::function<void(Record&)>& edit) {
  for (int swaps = 0; swaps < kMaxSwaps; ++swaps) {
    Record record = copy.record;
    if (record.committed.generation < committed.generation) record = {committed};
    if (edit && record.committed.generation == committed.generation) edit(record);
    if (record == copy.record && !copy.is_damaged) return copy;
    const NodeStore& store = node.store_checked_now();
    const std::string bytes = encode_record(record, node.spec().id, name);
    if (record.accepted && record.accepted->exists && !record.committed.exists)
      store.require_room(bytes.size());
    if (std::optional<std::string> version = store.replace_if(record_key(name), copy.version, bytes))
      return {std::move(record), std::move(version)};
    copy = fetch_copy(node, name);
  }
  throw StorageError("its record keeps changing");
}

void back_off(int tries) {
  poll_interrupt();
  const std::uint64_t most = std::uint64_t{2000} << std::min(tries, 7);
  std::this_thread::sleep_for(std::chrono::microseconds(random_word() % most));
}

}  // namespace

bool Lookup::is_certain(const Spec& spec) const {
  return std::ranges::count_if(copies, [](const auto& copy) { return copy && !copy->is_damaged; }) >=
         spec.read_quorum();
}

const State& Lookup::latest() const {
  static const State* const never_used = new State;
  const State* latest = never_used;
  for (const std::optional<Copy>& copy : copies) {
    if (copy && copy->record.committed.generation > latest->generation) latest = &copy->record.committed;
  }
  return *latest;
}

bool Lookup::is_unsettled() const {
  return std::ranges::any_of(copies, [generation = latest().generation](const std::optional<Copy>& copy) {
    return copy && copy->record.accepted && copy->record.committed.generation == generation;
  });
}

std::vector<Lookup> look_up(const Volume& volume, std::span<const std::string> names, Asking asking,
                            const Volume::Failures& absent) {
  const int width = volume.spec().width();
  std::vector<Lookup> lookups(names.size(), {std::vector<std::optional<Copy>>(width), absent});
  const auto given = std::make_shared<std::vector<Copy>>(names.size() * width);
  const auto ask = [&](std::size_t i, int number) {
    return [given, place = i * width + number, name = names[i]](const Node& node) {
      (*given)[place] = fetch_copy(node, name);
    };
  };
  const auto take = [&](const Calls::Done& done) {
    Lookup& lookup = lookups[done.tag];
    lookup.failures[done.node] = done.failure;
    if (!done.failure.empty()) return Inquiry::Answer::kNone;
    const Copy& copy = lookup.copies[done.node].emplace(std::move((*given)[done.tag * width + done.node]));
    if (!copy.is_damaged) return copy.version ? Inquiry::Answer::kInformed : Inquiry::Answer::kBlank;
    lookup.failures[done.node] = kDamaged;
    return Inquiry::Answer::kNone;
  };
  const auto leaves_doubt = [&](std::size_t i) {
    const std::uint64_t generation = lookups[i].latest().generation;
    return generation == 0 || std::ranges::any_of(lookups[i].copies, [&](const std::optional<Copy>& copy) {
             return copy && (copy->record.accepted || copy->record.committed.generation != generation);
           });
  };
  Inquiry(volume, asking, absent, {Calls::Kind::kRead, ask, take, leaves_doubt}).run(names);
  return lookups;
}

State state_of(const Volume& volume, const std::string& name) {
  const Spec& spec = volume.spec();
  const Lookup lookup = look_up(volume, {&name, 1}, Asking::kEnough, Volume::Failures(spec.width()))[0];
  if (!lookup.is_certain(spec)) volume.fail(name, "opened", spec.read_quorum(), lookup.failures);
  return lookup.latest();
}

Listing list_records(const Volume& volume, std::span<const std::string> folders, Asking asking,
                     const Volume::Failures& absent) {
  const Spec& spec = volume.spec();
  const auto given =
      std::make_shared<std::vector<std::vector<Storage::Entry>>>(folders.size() * spec.width());
  std::vector<Volume::Failures> failures(folders.size(), absent);
  std::vector<int> answers(folders.size());
  std::vector<std::set<std::string>> entries(folders.size());
  const auto ask = [&](std::size_t i, int number) {
    return [given, place = i * spec.width() + number, key = records_key(folders[i])](const Node& node) {
      (*given)[place] = node.store().list(key);
      node.store_checked_now();
    };
  };
  const auto take = [&](const Calls::Done& done) {
    failures[done.tag][done.node] = done.failure;
    if (!done.failure.empty()) return Inquiry::Answer::kNone;
    std::vector<Storage::Entry> listed = std::move((*given)[done.tag * spec.width() + done.node]);
    for (Storage::Entry& entry : listed) entries[done.tag].insert(std::move(entry.name));
    ++answers[done.tag];
    return listed.empty() ? Inquiry::Answer::kBlank : Inquiry::Answer::kInformed;
  };
  const auto leaves_doubt = [&](std::size_t i) { return entries[i].empty(); };
  Inquiry(volume, asking, absent, {Calls::Kind::kLong, ask, take, leaves_doubt}).run(folders);

  Listing listing;
  for (std::size_t i = 0; i < folders.size(); ++i) {
    if (answers[i] < spec.read_quorum()) volume.fail(folders[i], "listed", spec.read_quorum(), failures[i]);
    for (const std::string& entry : std::exchange(entries[i], {})) {
      const std::string name = folders[i] + entry.substr(0, entry.rfind('.'));
      if (!flaw_of_name(name).empty()) continue;
      if (entry.ends_with(kRecordSuffix)) listing.names.push_back(name);
      if (entry.ends_with(kFolderSuffix)) listing.folders.push_back(name + "/");
    }
  }
  return listing;
}

void walk_records(const Volume& volume, const std::string& folder, Asking asking,
                  const Volume::Failures& absent,
                  const std::function<bool(std::span<const std::string>)>& visit) {
  // Pages grow, since some callers want only to know whether there is anything.
  std::size_t page = kFirstPageNames;
  for (std::vector<std::string> folders{folder}; !folders.empty();) {
    const std::size_t count = std::min({folders.size(), kFoldersAtOnce, page});
    const Listing listing = list_records(volume, std::span(folders).last(count), asking, absent);
    folders.resize(folders.size() - count);
    folders.insert(folders.end(), listing.folders.rbegin(), listing.folders.rend());
    for (std::span<const std::string> names = listing.names; !names.empty();) {
      const auto some = names.first(std::min(names.size(), page));
      if (!visit(some)) return;
      names = names.subspan(some.size());
      page = std::min(4 * page, kMaxPageNames);
    }
  }
}

void catch_up(const Node& node, const std::string& name, const State& committed) {
  update(node, name, fetch_copy(node, name), committed, nullptr);
}

Change::Change(const Volume& volume, std::string name, Volume::Failures absent)
    : volume_(volume), name_(std::move(name)), nodes_(present(absent)) {
  lookup_.copies.resize(absent.size());
  lookup_.failures = std::move(absent);
}

Change::Outcome Change::make(const char* done, const Decide& decide) {
  done_ = done;
  const Spec& spec = volume_.spec();
  std::uint64_t own_change = 0;
  bool is_stale = true;
  for (int tries = 0; tries < kMaxTries; ++tries) {
    if (std::exchange(is_stale, false)) {
      lookup_ = look_up(volume_, {&name_, 1}, Asking::kEveryNode, lookup_.failures)[0];
      if (!lookup_.is_certain(spec)) volume_.fail(name_, done_, spec.write_quorum(), lookup_.failures);
      for (int node = 0; node < spec.width(); ++node) {
        if (lookup_.copies[node]) lookup_.failures[node].clear();  // A damaged record is written over.
      }
      nodes_ = present(lookup_.failures);
    }
    const State base = latest();
    if (proposed_for_ != 0 && base.generation >= proposed_for_) {
      const bool is_made = base.change == own_change || base.follows(own_change);
      if (is_made || base.generation - proposed_for_ > base.earlier.size()) {
        publish(base);
        leave_notes();
        return is_made ? Outcome::kMade : Outcome::kOvertaken;
      }
      proposed_for_ = 0;
    }

    std::optional<State> own = decide(base, lookup_.is_unsettled());
    if (!own) {
      publish(base);
      return Outcome::kDeclined;
    }
    own_change = own->change;
    own->generation = base.generation + 1;
    own->fence = std::max(own->fence, base.fence);
    own->earlier = base.earlier;
    if (base.generation > 0) own->earlier.insert(own->earlier.begin(), base.change);
    own->earlier.resize(std::min(own->earlier.size(), kMaxEarlier));

    if (const std::optional<State> decided = propose(base, *own, tries == 0)) {
      publish(*decided);
      if (base.has_parts() && decided->id != base.id) {
        // A node that was too full to take part needs this most.
        remove_parts(volume_, Striping(spec, name_, base),
                     nodes_ | (spec.all() & ~Calls(volume_).health().avoided));
      }
    } else if (latest().generation == base.generation) {
      back_off(tries);
      is_stale = true;
    }
  }
  throw StorageError(
      fmt::format("{}: cannot be {}: too many others are changing it at once", volume_.url_of(name_), done_));
}

void Change::exchange(const State& committed, const std::function<void(Record&)>& edit) {
  const int quorum = volume_.spec().write_quorum();
  if (std::popcount(nodes_) >= quorum) {
    const auto before = std::make_shared<const std::vector<std::optional<Copy>>>(lookup_.copies);
    lookup_.copies = ask_each(volume_, nodes_, Calls::Kind::kWrite, lookup_.failures,
                              [before, committed, edit, name = name_](const Node& node, int number) {
                                return update(node, name, *(*before)[number], committed, edit);
                              });
    nodes_ = present(lookup_.failures);
  }
  if (std::popcount(nodes_) < quorum) volume_.fail(name_, done_, quorum, lookup_.failures);
}

int Change::votes(const State& base, const std::function<bool(const Record&)>& agrees) const {
  return static_cast<int>(std::ranges::count_if(lookup_.copies, [&](const std::optional<Copy>& copy) {
    return copy && copy->record.committed.generation == base.generation && agrees(copy->record);
  }));
}

// Returns what was decided, which may be another writer's state; or nothing, if another got in the way.
std::optional<State> Change::propose(const State& base, const State& own, bool is_first_try) {
  const Spec& spec = volume_.spec();
  const auto accept = [&](std::uint64_t ballot, const State& state, int needed) {
    if (state.change == own.change) proposed_for_ = own.generation;
    exchange(base, [ballot, state](Record& record) {
      if (ballot < record.promised || (ballot == 0 && record.accepted)) return;
      record.promised = record.accepted_at = ballot;
      record.accepted = state;
    });
    return needed <= votes(base, [&](const Record& record) {
             return record.accepted && record.accepted_at == ballot &&
                    record.accepted->change == state.change;
           });
  };
  std::uint64_t highest = 0;
  votes(base, [&](const Record& record) { return (highest = std::max(highest, record.promised)) != 0; });
  if (is_first_try && nodes_ == spec.all() && highest == 0 && !lookup_.is_unsettled())
    return accept(0, own, spec.width()) ? std::optional(own) : std::nullopt;

  const std::uint64_t ballot =
      ((highest >> kRandomBallotBits) + 1) << kRandomBallotBits | random_word() >> (64 - kRandomBallotBits);
  exchange(base, [ballot](Record& record) { record.promised = std::max(record.promised, ballot); });
  std::optional<Record> last;
  const int promises = votes(base, [&](const Record& record) {
    if (record.promised != ballot) return false;
    if (record.accepted && (!last || record.accepted_at > last->accepted_at)) last = record;
    return true;
  });
  if (promises < spec.write_quorum() || latest().generation != base.generation) return std::nullopt;
  // What may have been decided must be seen through.
  const State state = last ? *last->accepted : own;
  return accept(ballot, state, spec.write_quorum()) ? std::optional(state) : std::nullopt;
}

void Change::publish(const State& state) {
  if (state.generation > 0 || std::popcount(nodes_) < volume_.spec().write_quorum()) exchange(state, nullptr);
  published_ = state;
}

// So that `stoker volume status` can ask for a repair.
void Change::leave_notes() {
  const Mask missed = volume_.spec().all() & ~nodes_;
  if (missed == 0) return;
  Volume::Failures ignored(volume_.spec().width());
  ask_each(
      volume_, nodes_, Calls::Kind::kWrite, ignored, [missed, note = random_id()](const Node& node, int) {
        const NodeStore& store = node.store_checked_now();
        for (int number = 0; number < node.spec().width(); ++number) {
          if (!has(missed, number)) continue;
          const std::optional<NodeStore::Small> before = store.fetch(missed_key(number));
          store.replace_if(missed_key(number), before ? std::optional(before->version) : std::nullopt, note);
        }
        return true;
      });
}

}  // namespace stoker::volume
