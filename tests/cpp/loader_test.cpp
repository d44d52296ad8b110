#include "stoker/loader.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <thread>

#include "hard_cases.h"
#include "stoker/video_reader.h"
#include "temp_folder.h"
#include "watched_storage.h"

namespace stoker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Dataset dataset_of(const std::vector<std::string>& paths) {
  return Dataset::from_columns({{"path", Column::of_texts(paths)}});
}

NamedFields clip_field() { return {{"v", Video{"path", Clip{3, 5}, {RandomResizedCrop{{24, 24}}, Flip{}}}}}; }

std::string bytes_of_batch(const Batch& batch) {
  const auto& clips = std::get<Array>(batch["v"].values);
  return {reinterpret_cast<const char*>(clips.data.get()), clips.size_bytes()};
}

std::vector<std::string> epoch_of(Loader& loader) {
  std::vector<std::string> batches;
  while (const auto batch = loader.next()) batches.push_back(bytes_of_batch(*batch));
  return batches;
}

std::vector<std::string> good_and_bad() {
  std::vector<std::string> paths = hard_cases("ok");
  for (const std::string& path : hard_cases("bad")) paths.push_back(path);
  return paths;
}

TEST(Loader, ThreadsChangeNoByte) {
  for (const OnError policy : {OnError::kSkip, OnError::kReplace}) {
    const auto run = [&](int threads) {
      Loader loader(
          dataset_of(good_and_bad()), clip_field(),
          {.batch_size = 7, .order = Shuffle{}, .threads = threads, .on_error = policy, .max_errors = 1});
      return std::pair{epoch_of(loader), epoch_of(loader)};
    };
    const auto [first, second] = run(6);
    EXPECT_EQ(first.size(), 13);
    EXPECT_TRUE(first != second && run(1) == std::pair(first, second));
  }
}

TEST(Loader, CanBeRedirectedAndDroppedWhileItWorks) {
  const LoaderOptions options{.batch_size = 3, .order = Shuffle{}, .threads = 4};
  Loader steady(dataset_of(hard_cases("ok")), clip_field(), options);
  const std::string first = epoch_of(steady)[0];
  for (int turn = 0; turn < 10; ++turn) {
    Loader loader(dataset_of(hard_cases("ok")), clip_field(), options);
    loader.set_epoch(turn + 1);
    loader.next();
    std::jthread watcher([&] { EXPECT_THAT(loader.state(), HasSubstr("stoker.loader")); });
    loader.set_epoch(0);
    ASSERT_TRUE(bytes_of_batch(loader.next().value()) == first);
  }
}

TEST(Loader, AFailingStoreRisesThroughAnyPolicyAndLosesNothing) {
  const Dataset data = dataset_of(std::vector(6, hard_case("ok/vfr.mp4")));
  const auto down = std::make_shared<std::atomic<bool>>(true);
  const auto storage = std::make_shared<WatchedStorage>([down](auto&&...) {
    if (*down) throw StorageError("the disk is gone");
  });
  Loader loader(data, clip_field(),
                {.batch_size = 2, .threads = 2, .on_error = OnError::kSkip, .storage = storage});
  EXPECT_THROW(loader.next(), StorageError);
  *down = false;
  Loader sound(data, clip_field(), {.batch_size = 2});
  EXPECT_TRUE(epoch_of(loader) == epoch_of(sound));
  EXPECT_TRUE(loader.errors().empty());
}

TEST(Loader, AStuckThreadIsLeftBehindWithItsBuffers) {
  const std::string path = hard_case("ok/vfr.mp4");
  const VideoReader indexed(path);
  std::promise<void> release;
  std::promise<void> gone;
  {
    const std::shared_ptr<void> last_owner(nullptr, [&](void*) { gone.set_value(); });
    auto storage = std::make_shared<WatchedStorage>(
        [stuck = release.get_future().share(), last_owner](auto&&...) { stuck.wait(); });
    Loader loader(dataset_of({path}), clip_field(),
                  {.threads = 1, .timeout_seconds = 1, .storage = std::move(storage)});
    EXPECT_THAT([&] { loader.next(); },
                ThrowsMessage<TimeoutError>(HasSubstr("decoding " + path + " (row 0)")));
  }
  release.set_value();
  gone.get_future().wait();
}

// How many batches' files have been read once the threads have run out of work.
std::size_t batches_started(std::uint64_t memory_bytes) {
  const TempFolder folder;
  std::vector<std::string> paths;
  for (int i = 0; i < 12; ++i) {
    paths.push_back(folder.write(std::to_string(i), content_of(hard_case("ok/tiny.mp4"))));
    const VideoReader indexed(paths.back());
  }
  std::mutex mutex;
  std::set<std::string> read;
  const auto storage = std::make_shared<WatchedStorage>([&](const std::string& name, auto...) {
    const std::lock_guard lock(mutex);
    read.insert(name);
  });
  Loader loader(dataset_of(paths), clip_field(),
                {.threads = 4, .memory_bytes = memory_bytes, .storage = storage});
  loader.next();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  loader.close();
  const std::lock_guard lock(mutex);
  return read.size();
}

TEST(Loader, MemoryBoundsTheWorkInFlightButAdmitsOneBatch) {
  constexpr std::uint64_t kBatchBytes = 3 * 3 * 24 * 24;
  EXPECT_LE(batches_started(0), 1 + 1);
  EXPECT_LE(batches_started(3 * kBatchBytes), 1 + 3);
}

TEST(Loader, SamplesOfOneStretchShareItsDecoding) {
  const std::string path = hard_case("ok/h264_long_gop.mp4");
  const VideoReader indexed(path);
  const auto reads = std::make_shared<std::atomic<int>>(0);
  const auto storage = std::make_shared<WatchedStorage>([reads](auto&&...) { ++*reads; });
  const auto first_batch = [&](std::int64_t batch_size) {
    Loader loader(dataset_of(std::vector(8, path)), clip_field(),
                  {.batch_size = batch_size, .threads = 1, .memory_bytes = 0, .storage = storage});
    return bytes_of_batch(loader.next().value());
  };
  const std::string together = first_batch(8);
  EXPECT_LT(*reads, 8);
  EXPECT_TRUE(together.starts_with(first_batch(1)));
}

}  // namespace
}  // namespace stoker
