// A loader over a store with latency, and the reading ahead that it rests on.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <random>
#include <thread>

#include "base/threads.h"
#include "hard_cases.h"
#include "plain_video.h"
#include "stoker/loader.h"
#include "storage/read_ahead.h"
#include "test_bytes.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

class DistantSource final : public ByteSource {
 public:
  using Hook = std::function<void(std::size_t bytes)>;

  DistantSource(std::string content, std::string name, Hook hook)
      : bytes_(source_of(std::move(content))), name_(std::move(name)), hook_(std::move(hook)) {}

  const std::string& name() const override { return name_; }
  std::uint64_t size() const override { return bytes_->size(); }
  bool has_latency() const override { return true; }
  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    hook_(out.size());
    return bytes_->read_at(offset, out);
  }

 private:
  std::shared_ptr<ByteSource> bytes_;
  std::string name_;
  Hook hook_;
};

TEST(ReadAhead, GivesTheRightBytesWhateverItHolds) {
  const std::string content = noise(12'000'000);
  int trips = 0;
  const auto open = [&] {
    return std::make_shared<DistantSource>(content, "a", [&](std::size_t) { ++trips; });
  };
  ReadAhead ahead(open());
  std::minstd_rand random(1);
  const auto any_range = [&] { return ByteRange{random() % 12'100'000, random() % (1U << random() % 24)}; };
  for (int round = 0; round < 40; ++round) {
    if (round == 20) ahead.close(open);
    const std::vector<ByteRange> planned{any_range(), any_range(), any_range()};
    ahead.hold(planned, round % 2 == 0);
    const auto check = [&](ByteRange range) {
      const std::size_t start = std::min(range.offset, content.size());
      ASSERT_TRUE(read_back(ahead, range.offset, range.size) == content.substr(start, range.size));
    };
    check(any_range());
    const int before = trips;
    for (const ByteRange range : planned) check(range);
    EXPECT_EQ(trips, before);
  }
}

TEST(ReadAhead, AScanTakesFewTripsAndLittleMemory) {
  int trips = 0;
  const ReadAhead ahead(
      std::make_shared<DistantSource>(std::string(40 << 20, 'x'), "a", [&](std::size_t) { ++trips; }));
  for (std::uint64_t offset = 0; offset < ahead.size(); offset += 32 << 10) {
    read_back(ahead, offset, 32 << 10);
    ASSERT_LE(ahead.held_bytes(), 8 << 20);
  }
  EXPECT_LE(trips, 14);
}

// Row r is the file "far://r", whose pixels are all r.
class FetchAhead : public testing::Test {
 protected:
  struct Store final : Storage, std::enable_shared_from_this<Store> {
    std::shared_ptr<ByteSource> open(const std::string& location) const override {
      const int row = std::stoi(location.substr(6));
      ++opened;
      return std::make_shared<DistantSource>(
          plain_video(frames, {64, 64}, row), location,
          [self = shared_from_this(), row](std::size_t) { self->wait(row); });
    }

    void wait(int row) const {
      std::unique_lock lock(mutex);
      most_waiting = std::max(most_waiting, ++waiting);
      changed.notify_all();
      wait_interruptibly(changed, lock,
                         [&] { return row != stuck_row && (row == 0 || most_waiting >= crowd); });
      --waiting;
    }

    int frames = 2;
    int crowd = 0;  // Reads wait until there have been this many at once.
    std::atomic<int> stuck_row = -1;
    mutable std::atomic<int> opened = 0;
    mutable std::mutex mutex;
    mutable std::condition_variable changed;
    mutable int waiting = 0;
    mutable int most_waiting = 0;
  };

  Loader make_loader(int rows, const Frames& frames = At{{1}}) {
    std::vector<std::string> paths(rows);
    for (int row = 0; row < rows; ++row) paths[row] = fmt::format("far://{}", row);
    return {Dataset::from_columns({{"path", Column::of_texts(paths)}}),
            {{"video", Video{"path", frames, {Resize{Size{2, 2}}}}}},
            options};
  }

  // The row of the next batch, which must have come with its own pixels.
  static std::int64_t take(Loader& loader) {
    const std::optional<Batch> batch = loader.next();
    if (!batch) return -1;
    const std::int64_t row = batch->rows.values<std::int64_t>()[0];
    EXPECT_EQ(std::get<Array>((*batch)["video"].values).values<std::uint8_t>()[0], row);
    return row;
  }

  std::shared_ptr<Store> store = std::make_shared<Store>();
  LoaderOptions options{.threads = 1, .timeout_seconds = 60, .storage = store};
};

TEST_F(FetchAhead, OneDecodingThreadHasManyReadsInFlight) {
  store->crowd = 12;
  Loader loader = make_loader(40);
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int row = 0; row < 40; ++row) ASSERT_EQ(take(loader), row);
    ASSERT_EQ(take(loader), -1);
  }
}

TEST_F(FetchAhead, FetchedBytesCountAgainstMemory) {
  store->frames = 8;  // 98 kB, all of which is needed, for a sample of 96 bytes.
  const auto opened_ahead = [&](std::uint64_t memory_bytes, int at_least) {
    options.memory_bytes = memory_bytes;
    store->opened = 0;
    Loader loader = make_loader(200, Uniform{8});
    EXPECT_EQ(take(loader), 0);
    for (int waits = 0; waits < 3000 && (waits < 30 || store->opened < at_least); ++waits)
      std::this_thread::sleep_for(10ms);
    return store->opened - 1;
  };
  // Five fit in half of it. Up to four more are decoded, and have let go of their bytes.
  EXPECT_THAT(opened_ahead(1'000'000, 6), testing::AllOf(testing::Ge(5), testing::Le(5 + 4)));
  EXPECT_GE(opened_ahead(100'000'000, 17), 16);
  EXPECT_EQ(opened_ahead(0, 2), 1);
}

TEST_F(FetchAhead, AReadThatHangsIsNamedAndLosesNothing) {
  store->stuck_row = 3;
  options.timeout_seconds = 0.3;
  Loader loader = make_loader(8);
  const auto take_patiently = [&] {
    for (;;) {
      try {
        return take(loader);
      } catch (const TimeoutError&) {  // NOLINT(bugprone-empty-catch): the machine is busy.
      }
    }
  };
  for (int row = 0; row < 3; ++row) ASSERT_EQ(take_patiently(), row);
  EXPECT_THAT([&] { loader.next(); }, ThrowsMessage<TimeoutError>(HasSubstr("far://3 (row 3)")));
  store->stuck_row = -1;
  for (int row = 3; row < 8; ++row) ASSERT_EQ(take_patiently(), row);
}

TEST_F(FetchAhead, ALateSampleChangesPlacesAndAnotherEpochStartsAfresh) {
  store->stuck_row = 1;
  options.in_order = false;
  Loader loader = make_loader(20);
  for (int step = 0; step < 6; ++step) ASSERT_NE(take(loader), 1);
  loader.set_epoch(5);
  store->stuck_row = -1;
  std::int64_t sum = 0;
  for (int step = 0; step < 20; ++step) sum += take(loader);
  EXPECT_EQ(sum, 190);
}

}  // namespace
}  // namespace stoker
