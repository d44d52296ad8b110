#include "mount/errands.h"

#include <fmt/core.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/threads.h"
#include "stoker/errors.h"
#include "storage/descriptor.h"

namespace stoker {

// Threads come as they are needed, and go when they have been idle for a while.
class Errands::Crew : public std::enable_shared_from_this<Crew> {
 public:
  struct Job {
    Id id = 0;
    std::function<void()> work;
    std::shared_ptr<std::atomic<bool>> given_up;
  };
  using Results = std::vector<std::pair<Id, std::exception_ptr>>;

  Crew() : bell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!bell_) throw Error("cannot make an eventfd: " + std::generic_category().message(errno));
  }

  int descriptor() const { return bell_.get(); }

  void add(Job job) {
    std::unique_lock lock(mutex_);
    // While every thread is stuck, what has been given up must not pile up.
    while (threads_ == kMaxThreads && !jobs_.empty() && *jobs_.front().given_up) jobs_.pop_front();
    jobs_.push_back(std::move(job));
    if (jobs_.size() > idle_ && threads_ < kMaxThreads) {
      try {
        start_thread("stoker-mount", [crew = shared_from_this()] { crew->work(); }).detach();
        ++threads_;
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it waits, up to its deadline.
      }
    }
    lock.unlock();
    changed_.notify_one();
  }

  Results take_results() {
    eventfd_t rings = 0;
    ::eventfd_read(bell_.get(), &rings);
    const std::lock_guard lock(mutex_);
    return std::exchange(results_, {});
  }

  void dismiss() {
    const std::lock_guard lock(mutex_);
    dismissed_ = true;
    changed_.notify_all();
  }

 private:
  static constexpr std::size_t kMaxThreads = 256;
  static constexpr std::chrono::seconds kMaxIdle{10};

  static std::exception_ptr attempt(const Job job) {  // NOLINT(performance-unnecessary-value-param): ends it.
    try {
      const InterruptScope scope([&] {
        if (*job.given_up) throw TimeoutError("given up");
      });
      poll_interrupt();
      job.work();
      return nullptr;
    } catch (const std::exception&) {
      return std::current_exception();
    }
  }

  void work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      ++idle_;
      changed_.wait_for(lock, kMaxIdle, [&] { return dismissed_ || !jobs_.empty(); });
      --idle_;
      if (jobs_.empty()) break;
      Job job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      const Id id = job.id;
      std::exception_ptr failure = attempt(std::move(job));
      lock.lock();
      results_.emplace_back(id, std::move(failure));
      if (results_.size() == 1) ::eventfd_write(bell_.get(), 1);
    }
    --threads_;
  }

  const Descriptor bell_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  Results results_;
  std::size_t threads_ = 0;
  std::size_t idle_ = 0;
  bool dismissed_ = false;
};

Errands::Errands(std::chrono::duration<double> timeout)
    : timeout_(std::min(timeout, std::chrono::duration<double>(1e6))), crew_(std::make_shared<Crew>()) {}

Errands::~Errands() {
  while (!pending_.empty()) cancel(pending_.begin()->first);
  crew_->dismiss();
}

Errands::Id Errands::start(std::string subject, std::function<void()> work, Done done) {
  const Id id = ++last_id_;
  auto given_up = std::make_shared<std::atomic<bool>>(false);
  const Clock::time_point deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout_);
  pending_.emplace(id, Pending{std::move(subject), deadline, given_up, std::move(done)});
  crew_->add({id, std::move(work), std::move(given_up)});
  return id;
}

void Errands::cancel(Id id) {
  if (const auto errand = pending_.extract(id)) *errand.mapped().given_up = true;
}

void Errands::drop(std::shared_ptr<const void> object) {
  if (object) crew_->add({0, [last = std::move(object)] {}, std::make_shared<std::atomic<bool>>(false)});
}

int Errands::descriptor() const { return crew_->descriptor(); }

std::optional<Errands::Clock::time_point> Errands::deadline() const {
  return pending_.empty() ? std::nullopt : std::optional(pending_.begin()->second.deadline);
}

void Errands::finish() {
  for (const auto& [id, failure] : crew_->take_results()) end(id, failure);
  for (const auto now = Clock::now(); !pending_.empty() && pending_.begin()->second.deadline <= now;) {
    const auto& [id, errand] = *pending_.begin();
    end(id, std::make_exception_ptr(TimeoutError(fmt::format("{}: the store did not answer within {:g} s",
                                                             errand.subject, timeout_.count()))));
  }
}

void Errands::fail_all(const std::exception_ptr& failure) {
  while (!pending_.empty()) end(pending_.begin()->first, failure);
}

void Errands::end(Id id, const std::exception_ptr& failure) {
  const auto errand = pending_.extract(id);
  if (!errand) return;
  *errand.mapped().given_up = true;
  errand.mapped().done(failure);
}

}  // namespace stoker
