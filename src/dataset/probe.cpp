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
#include "dataset/text_cells.h"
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

struct Place {
  std::int64_t row = 0;
  std::int64_t item = 0;  // Within the row's list.
};

// The threads share this, so that an interrupted call need not wait for one that is stuck on a file.
class Survey : public std::enable_shared_from_this<Survey> {
 public:
  Survey(Dataset data, Column cells, std::vector<Place> places)
      : data_(std::move(data)),
        cells_(std::move(cells)),
        places_(std::move(places)),
        findings_(places_.size()) {}

  /// One for each of the places.
  std::vector<Finding> run(int threads) {
    std::vector<std::thread> workers;
    workers.reserve(std::min<std::size_t>(threads, places_.size()));
    try {
      while (workers.size() < std::min<std::size_t>(threads, places_.size())) {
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
      for (std::size_t i = next_++; i < places_.size() && !stopped_; i = next_++)
        findings_[i] = probe(places_[i]);
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    // Only the first is a cause; the rest follow from stopping.
    if (failure && !stopped_.exchange(true)) failure_ = failure;
    ++ended_;
    worker_ended_.notify_one();
  }

  Finding probe(const Place& place) const {
    try {
      const Media media = data_.media(cells_, place.row)[place.item];
      const VideoInfo info = VideoReader(media.open(*data_.storage())).info();
      return {info.frames, info.fps, info.duration, info.size.height, info.size.width};
    } catch (const DataError& error) {
      return {.error = error.reason()};
    }
  }

  const Dataset data_;
  const Column cells_;
  const std::vector<Place> places_;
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
  const Column& cells = this->column(column);
  const Column& items = cells.items();

  // Millions of rows may be windows of a few files.
  std::vector<Place> first_places;
  std::vector<std::int64_t> file_of_item(items.size());
  std::vector<std::unordered_map<std::string_view, std::int64_t>> files(roots().size());
  std::unordered_map<std::int64_t, std::int64_t> blobs;
  for (std::int64_t row = 0; row < size(); ++row) {
    poll_at(row);
    const auto [first, end] = cells.items_of(row);
    for (std::int64_t item = first; item < end; ++item) {
      const std::int64_t next = std::ssize(first_places);
      std::int64_t& file = file_of_item[item] = next;
      if (items.type() == ColumnType::kText) {
        file = files[source_of(row)].try_emplace(items.text_at(item), next).first->second;
      } else if (items.type() == ColumnType::kBytes) {
        file = blobs.try_emplace(items.blob_indices()[item], next).first->second;
      }
      if (file == next) first_places.push_back({row, item - first});
    }
  }
  files.clear();

  const std::vector<Finding> findings =
      std::make_shared<Survey>(*this, cells, std::move(first_places))->run(threads.value_or(usable_cores()));
  const auto gather = [&]<typename T>(T Finding::*member) {
    std::vector<T> values;
    values.reserve(file_of_item.size());
    for (const std::int64_t file : file_of_item) values.push_back(findings[file].*member);
    return values;
  };
  TextCells errors;
  for (std::int64_t row = 0; row < size(); ++row) {
    std::string_view error;
    for (auto [item, end] = cells.items_of(row); item < end && error.empty(); ++item)
      error = findings[file_of_item[item]].error;
    errors.add(error);
  }
  return with_columns({{"frames", cells.with_items(Column::of_ints(gather(&Finding::frames)))},
                       {"fps", cells.with_items(Column::of_floats(gather(&Finding::fps)))},
                       {"duration", cells.with_items(Column::of_floats(gather(&Finding::duration)))},
                       {"height", cells.with_items(Column::of_ints(gather(&Finding::height)))},
                       {"width", cells.with_items(Column::of_ints(gather(&Finding::width)))},
                       {"error", std::move(errors).finish()}});
}

}  // namespace stoker
