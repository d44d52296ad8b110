// Asking a volume's nodes, all at once, without ever depending on one of them to answer.
//
// Note: lanes. A call to a hung mount never returns, so no caller makes one itself. Each node has a lane: a
// queue, and a few threads that come when there is work and go when there is none. A call owns all that it
// touches, so its caller can leave it behind. A hung node thus costs the threads of its own lane and no more,
// and nothing waits for them at exit.
//
// Note: patience. A lane's lag is how long its reads have taken lately, or how long it has now been silent.
// The K-th smallest lag, for K data nodes, is about what reading around a node would take. A read that takes
// several times that is late, and a node with such a lag is avoided. When all are slow, none is late.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "storage/per_process.h"
#include "storage/volume/node.h"

namespace stoker::volume {

/// Bounds memory. It must outlive its leases. Any thread may use it.
class Budget {
 public:
  using Lease = std::shared_ptr<void>;
  /// Null unless `bytes` fit within `capacity` in time. One lease always fits.
  Lease take(std::size_t bytes, std::size_t capacity, double wait_seconds = 0);

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  std::size_t used_ = 0;
  int waiting_ = 0;
};

class Lane;

/// Any number of threads may use it, on both sides of a fork().
class Volume {
 public:
  /// `path` is the volume file's. Nodes with relative paths lie beside it.
  Volume(std::string path, Spec spec, const StorageOptions& options);
  /// Throws DataError.
  static std::shared_ptr<const Volume> open(const std::string& path, const StorageOptions& options);

  const std::string& path() const { return path_; }
  const Spec& spec() const { return *spec_; }
  const Node& node(int number) const { return *nodes_[number]; }
  std::string url_of(std::string_view name) const;

  /// What went wrong on each node, by its number.
  using Failures = std::vector<std::string>;
  std::string describe(const Failures& failures) const;
  /// Throws StorageError: `name` cannot be `done`, for lack of `needed` nodes.
  [[noreturn]] void fail(std::string_view name, std::string_view done, int needed,
                         const Failures& failures) const;

 private:
  friend class Calls;
  struct Lanes {
    std::once_flag found;
    std::vector<Lane*> by_node;
  };

  std::string path_;
  std::shared_ptr<const Spec> spec_;
  double timeout_;
  std::vector<std::shared_ptr<const Node>> nodes_;
  PerProcess<Lanes> lanes_;
};

/// The nodes that have no failure.
Mask present(const Volume::Failures& failures);

/// Calls in flight, for one thread at a time. Destroying it abandons them.
class Calls {
 public:
  /// `volume` must outlive it.
  explicit Calls(const Volume& volume);
  ~Calls();
  Calls(const Calls&) = delete;
  Calls& operator=(const Calls&) = delete;

  enum class Kind {
    kRead,
    kWrite,
    kLong,  ///< It has not timed out for as long as it polls for interrupts.
  };
  /// `work` runs on another thread, and must own all that it touches.
  void start(int node, Kind kind, std::size_t tag, std::function<void(const Node&)> work);
  std::size_t pending() const { return pending_.size(); }

  struct Done {
    int node = 0;
    std::size_t tag = 0;
    std::string failure;  ///< If this is not empty, `work` may still be running.
  };
  /// A call that has ended or timed out; or nothing, after `wait_seconds`.
  std::optional<Done> next(double wait_seconds);
  /// Waits for all, and notes the first failure of each node.
  void finish(Volume::Failures& failures);

  void abandon_tag(std::size_t tag);
  void abandon_node(int node);

  /// See "Note: patience".
  struct Health {
    double now = 0;
    double patience = 0;
    Mask avoided = 0;
  };
  Health health() const;

  /// Room for a write among those that wait for a node, or null after a short while.
  Budget::Lease room_to_write(int node, std::size_t bytes);
  /// Why the node is given up, if it has long been silent, or has long ended no write.
  std::string silence_of(int node) const;

  struct Call;
  struct Inbox;

 private:
  std::optional<Done> take_overdue(double now);
  void abandon_if(const std::function<bool(const Call&)>& is_unwanted);

  const Volume& volume_;
  const std::vector<Lane*>& lanes_;
  std::shared_ptr<Inbox> inbox_;
  std::list<std::shared_ptr<Call>> pending_;
  double next_check_ = 0;
};

/// How often one who might read around a node looks at the clock.
constexpr double kTickSeconds = 0.01;

/// Runs `work(node)` on each of `nodes`. A node that gives no answer has a failure instead.
template <typename Work>
auto ask_each(const Volume& volume, Mask nodes, Calls::Kind kind, Volume::Failures& failures,
              const Work& work) {
  using Answer = std::optional<decltype(work(volume.node(0), 0))>;
  const auto given = std::make_shared<std::vector<Answer>>(volume.spec().width());
  Calls calls(volume);
  for (int number = 0; number < volume.spec().width(); ++number) {
    if (has(nodes, number))
      calls.start(number, kind, 0, [=](const Node& node) { (*given)[number] = work(node, number); });
  }
  std::vector<Answer> answers(given->size());
  while (calls.pending() > 0) {
    const std::optional<Calls::Done> done = calls.next(1);
    if (done && done->failure.empty()) answers[done->node] = std::move((*given)[done->node]);
    if (done && !done->failure.empty()) failures[done->node] = done->failure;
  }
  return answers;
}

}  // namespace stoker::volume
