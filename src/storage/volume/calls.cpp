#include "storage/volume/calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "base/meter.h"
#include "base/threads.h"
#include "storage/local_file.h"
#include "storage/location.h"

namespace stoker::volume {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr std::size_t kMaxThreadsPerLane = 16;
constexpr std::chrono::seconds kIdleThreadLife{5};
constexpr double kCheckSeconds = 0.05;
constexpr double kMinPatienceSeconds = 0.05;
constexpr double kPatienceFactor = 3;
// How long a node is avoided after it was slow or failed. Then it gets another chance.
constexpr double kMemorySeconds = 3;
// What a new call gets on a lane that has been silent past the timeout, where one call alone may be stuck.
constexpr double kLastChanceSeconds = 1;
constexpr std::size_t kWriteBytesInFlight = 24 << 20;
constexpr std::size_t kMaxVolumeFileBytes = 1 << 20;

std::string no_answer(double timeout) { return fmt::format("no answer for {:g} s", timeout); }

}  // namespace

struct Calls::Inbox {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::shared_ptr<Call>> ended;
};

struct Calls::Call {
  int number = 0;
  Kind kind = Kind::kRead;
  std::size_t tag = 0;
  std::shared_ptr<const Node> node;
  std::function<void(const Node&)> work;
  std::weak_ptr<Inbox> inbox;
  double asked_at = steady_seconds();
  std::atomic<double> stirred_at = 0;  // 0 while it is in the queue.

  // For the caller alone.
  std::optional<std::list<std::shared_ptr<Call>>::iterator> place;
  // For the lane, until the call is in the inbox.
  std::string failure;
  std::exception_ptr foreign;  // No fault of the node's, such as an exception in a user's function.
};

// It lives as long as the process, as its threads may.
class Lane {
 public:
  using Call = Calls::Call;

  void submit(std::shared_ptr<Call> call) {
    const std::lock_guard lock(mutex_);
    if (queue_.size() + running_ >= threads_ && threads_ < kMaxThreadsPerLane) {
      start_thread("stoker-node", [this] { serve(); }).detach();
      ++threads_;
    }
    if (queue_.empty() && running_ == 0) silent_since_ = call->asked_at;
    queue_.push_back(std::move(call));
    has_work_.notify_one();
  }

  void withdraw(const std::shared_ptr<Call>& call) {
    std::function<void(const Node&)> work;  // Its buffers are freed after the lock is released.
    const std::lock_guard lock(mutex_);
    if (std::erase(queue_, call) != 0) work = std::exchange(call->work, nullptr);
    if (queue_.empty() && running_ == 0) silent_since_ = 0;
  }

  double silence(double now) const { return elapsed(silent_since_, now); }
  // A frozen file system still answers reads.
  double write_silence(double now) const { return elapsed(writes_silent_since_, now); }
  double lag(double now) const { return std::max(silence(now), usual_seconds(now)); }
  bool failed_lately(double now) const { return now < failed_until_; }
  Budget& writes() { return writes_; }

 private:
  static double elapsed(double since, double now) { return since == 0 ? 0 : now - since; }

  double usual_seconds(double now) const {
    const double seconds = read_seconds_;
    return now - read_at_ < kMemorySeconds + seconds ? seconds : 0;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (has_work_.wait_for(lock, kIdleThreadLife, [&] { return !queue_.empty(); })) {
      std::shared_ptr<Call> call = std::move(queue_.front());
      queue_.pop_front();
      ++running_;
      if (call->kind == Calls::Kind::kWrite && running_writes_++ == 0)
        writes_silent_since_ = steady_seconds();
      lock.unlock();
      run(*call);
      lock.lock();
      --running_;
      note(*call);
      lock.unlock();
      deliver(std::move(call));
      lock.lock();
    }
    --threads_;
  }

  static void run(Call& call) {
    call.stirred_at = steady_seconds();
    try {
      const InterruptScope pulse([&] {
        if (call.kind == Calls::Kind::kLong) call.stirred_at = steady_seconds();
      });
      std::exchange(call.work, nullptr)(*call.node);
    } catch (const Error& error) {
      call.failure = error.what();
    } catch (...) {
      call.foreign = std::current_exception();
    }
  }

  void note(const Call& call) {
    const double now = steady_seconds();
    silent_since_ = queue_.empty() && running_ == 0 ? 0 : now;
    if (call.kind == Calls::Kind::kWrite) writes_silent_since_ = --running_writes_ == 0 ? 0 : now;
    if (call.kind != Calls::Kind::kRead) return;
    failed_until_ = call.failure.empty() ? 0 : now + kMemorySeconds;
    // One long wait must not keep a node that is back out of use for as long again.
    const double seconds = std::min(now - call.asked_at, kMemorySeconds);
    const double usual = usual_seconds(now);
    read_seconds_ = usual == 0 ? seconds : 0.75 * usual + 0.25 * seconds;
    read_at_ = now;
  }

  static void deliver(std::shared_ptr<Call> call) {
    const std::shared_ptr<Calls::Inbox> inbox = call->inbox.lock();
    if (!inbox) return;
    const std::lock_guard lock(inbox->mutex);
    inbox->ended.push_back(std::move(call));
    inbox->changed.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::shared_ptr<Call>> queue_;
  std::size_t threads_ = 0;
  std::size_t running_ = 0;
  std::size_t running_writes_ = 0;
  Budget writes_;
  // Written with the lock held.
  std::atomic<double> silent_since_ = 0;  // 0 while there is nothing to answer.
  std::atomic<double> writes_silent_since_ = 0;
  std::atomic<double> read_seconds_ = 0;
  std::atomic<double> read_at_ = 0;
  std::atomic<double> failed_until_ = 0;
};

namespace {

// Every Storage of a process shares a node's lane, and so its limits and what is known of it.
class AllLanes {
 public:
  Lane& of(const std::string& node) {
    const std::lock_guard lock(mutex_);
    return lanes_[node];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Lane> lanes_;
};

}  // namespace

Budget::Lease Budget::take(std::size_t bytes, std::size_t capacity, double wait_seconds) {
  std::unique_lock lock(mutex_);
  const auto fits = [&] { return used_ == 0 || used_ + bytes <= capacity; };
  if (wait_seconds == 0 && (waiting_ > 0 || !fits())) return nullptr;  // Those who have nothing go first.
  ++waiting_;
  const bool taken = freed_.wait_for(lock, Seconds(wait_seconds), fits);
  --waiting_;
  if (!taken) return nullptr;
  used_ += bytes;
  lock.unlock();
  return {this, [bytes](Budget* budget) {
            const std::lock_guard relock(budget->mutex_);
            budget->used_ -= bytes;
            budget->freed_.notify_all();
          }};
}

Volume::Volume(std::string path, Spec spec, const StorageOptions& options)
    : path_(std::move(path)),
      spec_(std::make_shared<const Spec>(std::move(spec))),
      timeout_(options.http.timeout.count()) {
  for (int number = 0; number < spec_->width(); ++number) {
    std::string location = spec_->nodes[number].location;
    if (!is_url(location)) location = std::filesystem::path(path_).parent_path() / location;
    nodes_.push_back(std::make_shared<const Node>(spec_, number, std::move(location), options));
  }
}

std::shared_ptr<const Volume> Volume::open(const std::string& path, const StorageOptions& options) {
  const std::shared_ptr<ByteSource> file = open_local_file(path, LocalReads::kBuffered);
  if (file->size() > kMaxVolumeFileBytes) throw DataError(path, "is not a volume file: it is too large");
  std::string text(file->size(), '\0');
  text.resize(file->read_at(0, std::as_writable_bytes(std::span(text))));
  try {
    return std::make_shared<const Volume>(std::filesystem::absolute(path), parse_spec(text, path), options);
  } catch (const std::invalid_argument& error) {
    throw DataError(path, error.what());
  }
}

std::string Volume::url_of(std::string_view name) const { return fmt::format("volume://{}/{}", path_, name); }

std::string Volume::describe(const Failures& failures) const {
  std::string text;
  for (int number = 0; number < spec_->width(); ++number) {
    if (failures[number].empty()) continue;
    text += fmt::format("{}node {} ({}): {}", text.empty() ? "" : "; ", number, node(number).location(),
                        failures[number]);
  }
  return text;
}

void Volume::fail(std::string_view name, std::string_view done, int needed, const Failures& failures) const {
  throw StorageError(fmt::format("{}: cannot be {}, which takes {} of the {} nodes: {}", url_of(name), done,
                                 needed, spec_->width(), describe(failures)));
}

Mask present(const Volume::Failures& failures) {
  Mask nodes = 0;
  for (int node = 0; node < std::ssize(failures); ++node) nodes |= failures[node].empty() ? bit(node) : 0;
  return nodes;
}

Calls::Calls(const Volume& volume)
    : volume_(volume), lanes_(volume.lanes_.get().by_node), inbox_(std::make_shared<Inbox>()) {
  Volume::Lanes& lanes = volume.lanes_.get();
  std::call_once(lanes.found, [&] {
    for (int number = 0; number < volume.spec().width(); ++number) {
      const std::string name = volume.spec().nodes[number].id + volume.node(number).location();
      lanes.by_node.push_back(&process_wide<AllLanes>().of(name));
    }
  });
}

Calls::~Calls() {
  for (const std::shared_ptr<Call>& call : pending_) lanes_[call->number]->withdraw(call);
}

void Calls::start(int node, Kind kind, std::size_t tag, std::function<void(const Node&)> work) {
  const auto call = std::make_shared<Call>();
  call->number = node;
  call->kind = kind;
  call->tag = tag;
  call->node = volume_.nodes_[node];
  call->work = std::move(work);
  call->inbox = inbox_;
  lanes_[node]->submit(call);
  call->place = pending_.insert(pending_.end(), call);
  count(Count::kRequests);
}

std::optional<Calls::Done> Calls::next(double wait_seconds) {
  for (const double end = steady_seconds() + wait_seconds;;) {
    poll_interrupt();
    std::unique_lock lock(inbox_->mutex);
    const double wait = std::clamp(end - steady_seconds(), 0.0, kCheckSeconds);
    if (wait > 0) inbox_->changed.wait_for(lock, Seconds(wait), [&] { return !inbox_->ended.empty(); });
    if (!inbox_->ended.empty()) {
      const std::shared_ptr<Call> call = std::move(inbox_->ended.front());
      inbox_->ended.pop_front();
      lock.unlock();
      if (!call->place) continue;
      pending_.erase(*call->place);
      if (call->foreign) std::rethrow_exception(call->foreign);
      return Done{call->number, call->tag, call->failure};
    }
    lock.unlock();
    const double now = steady_seconds();
    if (std::optional<Done> overdue = take_overdue(now)) return overdue;
    if (now >= end) return std::nullopt;
  }
}

std::optional<Calls::Done> Calls::take_overdue(double now) {
  if (now < next_check_) return std::nullopt;
  const auto overdue = std::ranges::find_if(pending_, [&](const std::shared_ptr<Call>& call) {
    const double stirred_at = call->stirred_at;
    if (lanes_[call->number]->silence(now) > volume_.timeout_)
      return now - std::max(stirred_at, call->asked_at) > std::min(kLastChanceSeconds, volume_.timeout_);
    return stirred_at != 0 && now - stirred_at > volume_.timeout_;
  });
  if (overdue == pending_.end()) {
    next_check_ = now + kCheckSeconds;
    return std::nullopt;
  }
  Done done{(*overdue)->number, (*overdue)->tag, no_answer(volume_.timeout_)};
  abandon_if([given_up = overdue->get()](const Call& call) { return &call == given_up; });
  return done;
}

void Calls::finish(Volume::Failures& failures) {
  while (pending() > 0) {
    const std::optional<Done> done = next(1);
    if (!done || done->failure.empty()) continue;
    if (failures[done->node].empty()) failures[done->node] = done->failure;
    abandon_node(done->node);
  }
}

void Calls::abandon_if(const std::function<bool(const Call&)>& is_unwanted) {
  pending_.remove_if([&](const std::shared_ptr<Call>& call) {
    if (!is_unwanted(*call)) return false;
    call->place.reset();
    lanes_[call->number]->withdraw(call);
    return true;
  });
}

void Calls::abandon_tag(std::size_t tag) {
  abandon_if([&](const Call& call) { return call.tag == tag; });
}

void Calls::abandon_node(int node) {
  abandon_if([&](const Call& call) { return call.number == node; });
}

Calls::Health Calls::health() const {
  Health health{steady_seconds()};
  const int width = volume_.spec().width();
  std::array<double, kMaxNodes> lags{};
  for (int number = 0; number < width; ++number) lags[number] = lanes_[number]->lag(health.now);
  auto sorted = lags;
  const auto enough = sorted.begin() + volume_.spec().data() - 1;
  std::nth_element(sorted.begin(), enough, sorted.begin() + width);
  health.patience = kMinPatienceSeconds + kPatienceFactor * *enough;
  for (int number = 0; number < width; ++number) {
    if (lags[number] > health.patience || lanes_[number]->failed_lately(health.now))
      health.avoided |= bit(number);
  }
  return health;
}

Budget::Lease Calls::room_to_write(int node, std::size_t bytes) {
  return lanes_[node]->writes().take(bytes, kWriteBytesInFlight / lanes_.size(), kCheckSeconds);
}

std::string Calls::silence_of(int node) const {
  const double now = steady_seconds();
  const double silence = std::max(lanes_[node]->silence(now), lanes_[node]->write_silence(now));
  return silence > volume_.timeout_ ? no_answer(volume_.timeout_) : "";
}

}  // namespace stoker::volume
