// What a volume's names stand for: looking them up, listing them, and changing them.
//
// Note: agreement. Every node keeps a record of every name, and can replace it only if it is unchanged. That
// makes a node an acceptor in Paxos, with the client doing its thinking, and each generation of a name is one
// decision. A writer has its state accepted, and then marks it as committed on a write quorum. Readers take
// the latest committed state that they find, so they see no proposal that might yet lose, and never write.
//
// Ballot 0 is open to anyone without a promise, and decides only if every node accepts the same. So a write
// that meets no other takes two steps, and one that does, or finds a node away, takes three.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/volume/calls.h"

namespace stoker::volume {

/// What one node holds for a name. Where it holds nothing sound, the record is that of a name never used.
struct Copy {
  Record record;
  std::optional<std::string> version;  ///< Nothing if there is no object.
  bool is_damaged = false;
};

struct Lookup {
  std::vector<std::optional<Copy>> copies;  ///< By node, from those that answered.
  Volume::Failures failures;

  /// Whether enough nodes answered for latest() to be right.
  bool is_certain(const Spec& spec) const;
  const State& latest() const;
  /// Whether a change after latest() is under way, or was left half done.
  bool is_unsettled() const;
};

enum class Asking { kEnough, kEveryNode };

/// Nodes that have a failure in `absent` are not asked.
std::vector<Lookup> look_up(const Volume& volume, std::span<const std::string> names, Asking asking,
                            const Volume::Failures& absent);
/// Throws StorageError if too few nodes answer.
State state_of(const Volume& volume, const std::string& name);

/// What has a record directly in a folder. Some of it may have been removed.
struct Listing {
  std::vector<std::string> names;    ///< Whole, from the volume's top.
  std::vector<std::string> folders;  ///< Likewise, each ending in a slash.
};
/// `folders` are empty, or end in a slash. Throws StorageError if too few nodes answer.
Listing list_records(const Volume& volume, std::span<const std::string> folders, Asking asking,
                     const Volume::Failures& absent);
/// Visits every name that has a record below `folder`, a page at a time, for as long as `visit` says true.
void walk_records(const Volume& volume, const std::string& folder, Asking asking,
                  const Volume::Failures& absent,
                  const std::function<bool(std::span<const std::string>)>& visit);

/// Brings a node's record up to a committed state, if it is behind or damaged. For a lane's thread.
void catch_up(const Node& node, const std::string& name, const State& committed);

/// One change to one name.
class Change {
 public:
  /// Nodes that have a failure in `absent` are left out.
  Change(const Volume& volume, std::string name, Volume::Failures absent);

  /// Given the latest state, returns the next with its `change` set, or nothing to leave it.
  using Decide = std::function<std::optional<State>(const State& latest, bool is_unsettled)>;
  enum class Outcome {
    kMade,
    kDeclined,
    kOvertaken,  ///< So many changes have followed that it is not known whether this one came before them.
  };
  /// Afterwards published() is on a write quorum, and the parts that it replaced are gone.
  /// Throws StorageError, which says that the name cannot be `done`.
  Outcome make(const char* done, const Decide& decide);

  /// Not always the latest: a later state may have been seen on too few nodes to rely on.
  const State& published() const { return published_; }
  /// After make() has thrown: whether the change may have been made, or may yet be.
  bool is_in_doubt() const { return proposed_for_ != 0; }

 private:
  const State& latest() const { return lookup_.latest(); }
  void exchange(const State& committed, const std::function<void(Record&)>& edit);
  int votes(const State& base, const std::function<bool(const Record&)>& agrees) const;
  std::optional<State> propose(const State& base, const State& own, bool is_first_try);
  void publish(const State& state);
  void leave_notes();

  const Volume& volume_;
  std::string name_;
  const char* done_ = "";
  Lookup lookup_;
  State published_;
  Mask nodes_ = 0;
  std::uint64_t proposed_for_ = 0;  // A generation.
};

}  // namespace stoker::volume
