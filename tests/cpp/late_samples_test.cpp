// What a loader does while a file does not answer. A gate in the storage makes it late for just that long.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <thread>

#include "base/random.h"
#include "plain_video.h"
#include "stoker/loader.h"

namespace stoker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using testing::UnorderedElementsAreArray;
using Rows = std::vector<std::int64_t>;

// Row r is the file "/r", whose pixels are all r.
class GatedStorage final : public Storage {
 public:
  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    const int row = std::stoi(location.substr(1));
    std::unique_lock lock(mutex_);
    opened_.insert(row);
    released_.wait(lock, [&] { return !held_.contains(row); });
    if (outages_.erase(row) > 0) throw StorageError("the store is down");
    const auto bytes = std::make_shared<std::string>(plain_video(2, {8, 8}, row));
    return memory_source(std::as_bytes(std::span(*bytes)), bytes, location);
  }

  void hold(std::set<int> rows) {
    const std::lock_guard lock(mutex_);
    held_ = std::move(rows);
    released_.notify_all();
  }
  void fail_once(int row) {
    const std::lock_guard lock(mutex_);
    outages_.insert(row);
  }
  std::size_t rows_opened() const {
    const std::lock_guard lock(mutex_);
    return opened_.size();
  }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable released_;
  mutable std::set<int> opened_;
  mutable std::set<int> outages_;
  std::set<int> held_;
};

Rows first_rows(int count) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

class LateSamples : public testing::Test {
 protected:
  void TearDown() override { storage->hold({}); }

  Loader make_loader(int rows) const {
    std::vector<std::string> paths;
    Rows parities;
    for (int row = 0; row < rows; ++row) {
      paths.push_back(fmt::format("/{}", row));
      parities.push_back(row % 2);
    }
    return {Dataset::from_columns({{"path", Column::of_texts(paths)}, {"odd", Column::of_ints(parities)}}),
            {{"video", Video{"path", At{{1}}}}},
            options};
  }

  // Adds the next batch's rows to `delivered`, and checks that each came with its own pixels.
  bool take(Loader& loader) {
    const std::optional<Batch> batch = loader.next();
    if (!batch) return false;
    const auto pixels = std::get<Array>((*batch)["video"].values).values<std::uint8_t>();
    for (std::size_t clip = 0; const std::int64_t row : batch->rows.values<std::int64_t>()) {
      EXPECT_EQ(std::ranges::count(pixels.subspan(clip++ * 192, 192), row), 192) << "row " << row;
      if (!batch->bucket.empty()) {
        EXPECT_EQ(row % 2, batch->bucket[0].second.int_at(0));
      }
      delivered.push_back(row);
    }
    return true;
  }
  void take_all(Loader& loader) {
    while (take(loader)) {
    }
  }

  std::shared_ptr<GatedStorage> storage = std::make_shared<GatedStorage>();
  LoaderOptions options{
      .batch_size = 2, .threads = 3, .in_order = false, .timeout_seconds = 2, .storage = storage};
  Rows delivered;
};

TEST_F(LateSamples, InOrderTheBatchWaitsAndLosesNothing) {
  options.in_order = true;
  options.timeout_seconds = 0.5;
  storage->hold({1});
  Loader loader = make_loader(20);
  EXPECT_THAT([&] { take(loader); }, ThrowsMessage<TimeoutError>(HasSubstr("opening /1 (row 1)")));
  storage->hold({});
  take_all(loader);
  EXPECT_EQ(delivered, first_rows(20));
}

TEST_F(LateSamples, OutOfOrderOthersPassForABoundedTime) {
  storage->hold({1});
  Loader loader = make_loader(200);
  EXPECT_THAT([&] { take_all(loader); }, ThrowsMessage<TimeoutError>(HasSubstr("(row 1)")));
  EXPECT_EQ(delivered.size(), 32 * 2);
  storage->hold({});
  take_all(loader);
  EXPECT_THAT(delivered, UnorderedElementsAreArray(first_rows(200)));
}

TEST_F(LateSamples, ALateSampleStaysInItsEpochAndBucket) {
  options.order = Buckets{.by = std::vector<std::string>{"odd"}, .shuffle = false};
  storage->hold({0});
  Loader loader = make_loader(16);
  EXPECT_THROW(take_all(loader), TimeoutError);
  EXPECT_EQ(delivered.size(), 12);  // All before the last batch of even rows.
  storage->hold({});
  take_all(loader);
  EXPECT_THAT(delivered, UnorderedElementsAreArray(first_rows(16)));
}

TEST_F(LateSamples, EveryResumeKeepsTheLateDrawsAndSkipsTheEarlyOnes) {
  for (int seed = 0; seed < 20; ++seed) {
    Random random{Key(seed)};
    options.batch_size = 1 + random.below(3);
    options.threads = 3 + random.below(3);
    options.memory_bytes = std::uint64_t{2} << 30;
    delivered.clear();
    storage->hold({0, static_cast<int>(1 + random.below(10))});
    Loader first = make_loader(100);
    for (auto steps = 1 + random.below(8); steps > 0; --steps) take(first);
    std::string state = first.state();
    ASSERT_THAT(state, testing::Not(HasSubstr(R"("moved":[])")));
    storage->hold({});

    // Windows too short for the moved draws must carry them on to the next state.
    for (bool more = true; more;) {
      options.threads = 1 + random.below(3);
      options.memory_bytes = random.below(2) == 0 ? 1 : 1 << 20;
      Loader loader = make_loader(100);
      loader.load_state(state);
      loader.set_epoch(0);
      for (auto steps = random.below(6); more && steps > 0; --steps) more = take(loader);
      if (random.below(2) == 0) loader.close();
      state = loader.state();
    }
    EXPECT_THAT(delivered, UnorderedElementsAreArray(first_rows(100))) << "seed " << seed;
  }
}

TEST_F(LateSamples, AnOutageLosesNoDrawThatHadMoved) {
  storage->hold({0});
  storage->fail_once(0);
  Loader loader = make_loader(60);
  for (int step = 0; step < 5; ++step) take(loader);
  storage->hold({});
  EXPECT_THROW(take_all(loader), StorageError);
  take_all(loader);
  EXPECT_THAT(delivered, UnorderedElementsAreArray(first_rows(60)));
}

// For each of the loader's threads, how often it has left a CPU; -1 if it is not asleep.
std::map<std::string, long> switches_of_loader_threads() {
  std::map<std::string, long> switches;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::map<std::string, std::string> status;
    std::ifstream file(task.path() / "status");
    for (std::string name, value; file >> name && std::getline(file >> std::ws, value);) status[name] = value;
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name != "stoker-loader") continue;
    switches[task.path()] =
        status["State:"].starts_with("S") ? std::stol(status["voluntary_ctxt_switches:"]) : -1;
  }
  return switches;
}

TEST_F(LateSamples, ThreadsSleepOnceTheWindowIsFull) {
  Loader loader = make_loader(250);
  take(loader);
  bool asleep = false;
  for (int tries = 0; !asleep && tries < 20; ++tries) {
    const auto before = switches_of_loader_threads();
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    asleep = before.size() >= 3 && before == switches_of_loader_threads() &&
             std::ranges::none_of(before, [](const auto& thread) { return thread.second < 0; });
  }
  EXPECT_TRUE(asleep);
  EXPECT_LT(storage->rows_opened(), 50);
}

}  // namespace
}  // namespace stoker
