#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <limits>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "base/threads.h"
#include "dataset/rows.h"
#include "stoker/dataset.h"
#include "stoker/errors.h"
#include "stoker/video_reader.h"

namespace stoker {
namespace {

struct Finding {
  std::int64_t frames = 0;
  double fps = std::numeric_limits<double>::quiet_NaN();
  double duration = std::numeric_limits<double>::quiet_NaN();
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::string error;
};

// The threads share this, so that an interrupted call need not wait for one that is stuck on a file.
class Survey : public std::enable_shared_from_this<Survey> {
 public:
  Survey(Dataset data, Column paths, std::vector<std::int64_t> rows)
      : data_(std::move(data)), paths_(std::move(paths)), rows_(std::move(rows)), findings_(rows_.size()) {}

  /// One for each of the rows.
  std::vector<Finding> run(int threads) {
    std::vector<std::thread> workers;
    workers.reserve(std::min<std::size_t>(threads, rows_.size()));
    try {
      while (workers.size() < std::min<std::size_t>(threads, rows_.size())) {
        workers.push_back(start_thread("stoker-probe", [self = shared_from_this()] { self->work(); }));
      }
      while (!wait_for(workers.size())) poll_interrupt();
    } catch (...) {
      stopped_ = true;
      const bool ended = wait_for(workers.size());
      for (std::thread& worker : workers) ended ? worker.join() : worker.detach();
      throw;
    }
    for (std::thread& worker : workers) worker.join();
    if (failure_) std::rethrow_exception(failure_);
    return std::move(findings_);
  }

 private:
  struct Stopped {};

  bool wait_for(std::size_t workers) {
    std::unique_lock lock(mutex_);
    return worker_ended_.wait_for(lock, std::chrono::milliseconds(100), [&] { return ended_ == workers; });
  }

  void work() {
    std::exception_ptr failure;
    try {
      const InterruptScope scope([this] {
        if (stopped_) throw Stopped{};
      });
      for (std::size_t i = next_++; i < rows_.size() && !stopped_; i = next_++)
        findings_[i] = probe(rows_[i]);
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    // Only the first is a cause; the rest follow from stopping.
    if (failure && !stopped_.exchange(true)) failure_ = failure;
    ++ended_;
    worker_ended_.notify_one();
  }

  Finding probe(std::int64_t row) const {
    try {
      const VideoInfo info = VideoReader(data_.locate(paths_, row)).info();
      return {info.frames, info.fps, info.duration, info.size.height, info.size.width};
    } catch (const DataError& error) {
      return {.error = error.reason()};
    }
  }

  const Dataset data_;
  const Column paths_;
  const std::vector<std::int64_t> rows_;
  std::vector<Finding> findings_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::condition_variable worker_ended_;
  std::size_t ended_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

Dataset Dataset::probe(std::string_view column, std::optional<int> threads) const {
  if (threads && *threads < 1) throw std::invalid_argument("threads must be at least 1");
  const Column& paths = this->column(column);

  // Millions of rows may be windows of a few files.
  std::vector<std::int64_t> first_rows;
  std::vector<std::int64_t> file_of_row(size());
  std::vector<std::unordered_map<std::string_view, std::int64_t>> files(roots().size());
  for (std::int64_t row = 0; row < size(); ++row) {
    poll_at(row);
    const std::int64_t next = std::ssize(first_rows);
    const bool is_text = paths.type() == ColumnType::kText;
    file_of_row[row] =
        is_text ? files[source_of(row)].try_emplace(paths.text_at(row), next).first->second : next;
    if (file_of_row[row] == next) first_rows.push_back(row);
  }
  files.clear();

  const std::vector<Finding> findings =
      std::make_shared<Survey>(*this, paths, std::move(first_rows))->run(threads.value_or(usable_cores()));
  const auto gather = [&]<typename T>(T Finding::*member) {
    std::vector<T> values;
    values.reserve(file_of_row.size());
    for (const std::int64_t file : file_of_row) values.push_back(findings[file].*member);
    return values;
  };
  return with_columns({{"frames", Column::of_ints(gather(&Finding::frames))},
                       {"fps", Column::of_floats(gather(&Finding::fps))},
                       {"duration", Column::of_floats(gather(&Finding::duration))},
                       {"height", Column::of_ints(gather(&Finding::height))},
                       {"width", Column::of_ints(gather(&Finding::width))},
                       {"error", Column::of_texts(gather(&Finding::error))}});
}

}  // namespace stoker
