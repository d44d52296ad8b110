#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "loader/verdict.h"
#include "plain_video.h"
#include "stoker/loader.h"
#include "temp_folder.h"
#include "watched_storage.h"

namespace stoker {
namespace {

TEST(Stats, AStorageOfOnesOwnIsMeasuredWhileAnotherThreadLooksOn) {
  const TempFolder folder;
  const std::string path = folder.write("a.y4m", plain_video(4, {16, 16}, 9));
  std::atomic<std::int64_t> asked = 0;
  const auto storage =
      std::make_shared<WatchedStorage>([&](const std::string&, std::uint64_t, std::size_t size) {
        asked += static_cast<std::int64_t>(size);
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      });
  Loader loader(Dataset::from_columns({{"path", Column::of_texts(std::vector<std::string>(12, path))}}),
                {{"v", Video{"path", Clip{2}}}}, {.threads = 2, .storage = storage});
  {
    const std::jthread onlooker([&](const std::stop_token& stop) {
      for (double waited = 0; !stop.stop_requested();) {
        loader.monitor()->start_trace(8);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        EXPECT_LE(loader.monitor()->stop_trace().events.size(), 8U);
        const double now = loader.stats().wait_seconds;
        EXPECT_GE(now, std::exchange(waited, now));
      }
    });
    while (loader.next()) {
    }
  }
  loader.close();
  const Stats stats = loader.stats();
  EXPECT_EQ(stats.verdict, Verdict::kStorage);
  EXPECT_EQ(stats.samples, 12);
  EXPECT_GE(stats.read_bytes, 12 * 2 * 3 * 16 * 16);
  EXPECT_LE(stats.read_bytes, asked);
  EXPECT_GT(stats[Stage::kStorage].asleep_seconds_per_sample, 0.015);
}

// 100 samples in 10 s, for half of which the model waited.
Totals waiting_run() {
  Totals totals;
  totals.pace[Pace::kSamples] = totals.pace[Pace::kTimedSamples] = 100;
  totals.pace[Pace::kModelSeconds] = totals.pace[Pace::kWaitSeconds] = totals.pace[Pace::kBlockedSeconds] = 5;
  return totals;
}

Tally& work_of(Totals& totals, Job job) {
  Tally& tally = totals.work[static_cast<std::size_t>(job)];
  tally.counts[Count::kSamples] = 100;
  return tally;
}

TEST(Verdict, FetchesCountOnlyIfTheyLeaveTheThreadsIdle) {
  Totals totals = waiting_run();
  totals.pace[Pace::kUnplannedSeconds] = 2;
  work_of(totals, Job::kFetch).asleep[Activity::kStorage] = 500;
  work_of(totals, Job::kMake).cpu[Activity::kDecode] = 9.5;
  EXPECT_EQ(summarise(totals, {1, 64, 4}, {}).verdict, Verdict::kDecode);
  EXPECT_EQ(summarise(totals, {2, 64, 4}, {}).verdict, Verdict::kStorage);
  totals.pace[Pace::kUnplannedSeconds] = 0;
  EXPECT_EQ(summarise(totals, {2, 64, 4}, {}).verdict, Verdict::kDecode);
}

TEST(Verdict, WaitingForACoreIsNoStagesFault) {
  Totals totals = waiting_run();
  Tally& making = work_of(totals, Job::kMake);
  making.cpu[Activity::kDecode] = 1;
  making.core_wait[Activity::kDecode] = 7;
  making.cpu[Activity::kTransform] = 2;
  EXPECT_EQ(summarise(totals, {}, {}).verdict, Verdict::kTransform);
}

TEST(Verdict, TimeSpentOnTransfersGivesThatVerdict) {
  Totals totals = waiting_run();
  totals.pace[Pace::kBlockedSeconds] = 0;
  work_of(totals, Job::kDeliver).asleep[Activity::kTransfer] = 5;
  EXPECT_EQ(summarise(totals, {}, {}).verdict, Verdict::kTransfer);
}

}  // namespace
}  // namespace stoker
