#include "stoker/pack.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <random>

#include "pack/spool.h"
#include "pack/workshop.h"
#include "plain_video.h"
#include "stoker/video_reader.h"
#include "storage/shard.h"
#include "temp_folder.h"
#include "test_bytes.h"

namespace stoker {
namespace {

TEST(Shard, GivesAnyRangeOfMembersThatEndAnywhereInABlock) {
  const TempFolder folder;
  const std::string name(32, 'a');
  // The first ends the first block exactly, and the last takes more than one step to read.
  const std::vector<std::size_t> sizes{4072, 0, 1, 4087, 4088, 4089, 20'000, (16 << 20) + 5};
  ShardWriter writer(*default_storage(), folder.path(), name);
  for (const std::size_t size : sizes) {
    const std::string bytes = noise(size);
    writer.write(std::as_bytes(std::span(bytes)));
    writer.end_member(std::to_string(size), "");
  }
  writer.finish();

  std::mt19937 random(1);
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    const std::string bytes = noise(sizes[number]);
    const auto member =
        default_storage()->open(member_location(shard_location(folder.path(), name), number, "x"));
    EXPECT_EQ(member->annex(), std::to_string(bytes.size()));
    EXPECT_TRUE(read_range(*member, {0, member->size()}) == bytes);
    for (int turn = 0; turn < 50; ++turn) {
      const std::size_t offset = random() % (bytes.size() + 1);
      std::string part(random() % 9000, '\0');
      part.resize(member->read_at(offset, std::as_writable_bytes(std::span(part))));
      EXPECT_TRUE(part == bytes.substr(offset, part.size()));
    }
  }
}

TEST(Spool, ReadsAcrossTheEndOfItsMemory) {
  Spool spool;
  const std::string step = noise(5 << 20);
  for (std::uint64_t i = 0; i < 8; ++i)
    EXPECT_EQ(spool.append(std::as_bytes(std::span(step))), i * step.size());
  std::string read(step.size(), '\0');
  for (std::uint64_t i = 0; i < 7; ++i) {
    spool.read(i * step.size() + 100, std::as_writable_bytes(std::span(read)));
    EXPECT_TRUE(read == step.substr(100) + step.substr(0, 100));
  }
}

TEST(Workshop, AThreadWithoutAFileHelpsWithAnothers) {
  Workshop workshop(2, 2);
  std::promise<void> begun;
  std::promise<void> helped;
  std::atomic<bool> taken = false;
  auto owner = std::async(std::launch::async, [&] {
    workshop.attend([&] {
      if (taken.exchange(true)) return false;
      begun.set_value();
      // The first part cannot end until another thread does the second.
      workshop.on_core([&] {
        workshop.spread(
            2, [&](std::size_t part) { part == 0 ? helped.get_future().get() : helped.set_value(); });
      });
      return true;
    });
  });
  begun.get_future().get();
  workshop.attend([] { return false; });
  EXPECT_NO_THROW(owner.get());
}

class Pack : public testing::Test {
 protected:
  static constexpr int kVideos = 12;

  Pack() {
    for (int video = 0; video < kVideos; ++video)
      folder_.write(fmt::format("source/{:02}.y4m", video), plain_video(3 + video, {32, 48}, 20 * video));
  }

  Dataset source() const { return Dataset::open(folder_.path("source")); }
  std::string dest() const { return folder_.path("pack"); }

  void expect_whole() const {
    const Dataset data = Dataset::open(dest());
    ASSERT_EQ(data.fingerprint(), source().fingerprint());
    for (int row = 0; row < kVideos; ++row) {
      VideoReader reader(data.locate(data.column("path"), row));
      EXPECT_EQ(reader.info().frames, 3 + row);
      EXPECT_NEAR(reader.read(std::array<std::int64_t, 1>{-1}).values<std::uint8_t>()[0], 20 * row, 3);
    }
  }

 private:
  TempFolder folder_;
};

TEST_F(Pack, ManyThreadsMakeOnePack) {
  const PackResult result =
      pack(source(), dest(), {.short_side = 16, .stride = 2, .shards = {.threads = 4, .shard_bytes = 2000}});
  EXPECT_EQ(result.files_scaled, kVideos);
  expect_whole();
}

TEST_F(Pack, TasksThatRunTwiceAtOnceOrAgainLeaveNoShardUnused) {
  Packing packing(source(), dest(), {.as = PackAs::kCopy});
  packing.begin();
  const auto run = [&] {
    return write_shards(source(), packing.tasks(), dest(), OnBadFile::kRaise,
                        {.threads = 2, .shard_bytes = 1});
  };
  auto twin = std::async(std::launch::async, run);
  const std::string receipt = run();
  EXPECT_EQ(twin.get(), receipt);
  EXPECT_EQ(run(), receipt);
  EXPECT_EQ(default_storage()->list(shards_folder(dest())).value_or(std::vector<Storage::Entry>{}).size(),
            kVideos);
  packing.record(receipt);
  packing.record(receipt);
  EXPECT_EQ(packing.commit().rows, kVideos);
  expect_whole();
}

TEST_F(Pack, NoVersionAppearsWhileTasksAreMissing) {
  Packing packing(source(), dest(), {.as = PackAs::kCopy});
  packing.begin();
  packing.record(write_shards(source(), packing.tasks().first(5), dest(), OnBadFile::kRaise));
  EXPECT_THROW(packing.commit(), Error);
  EXPECT_THROW(Dataset::open(dest()), DataError);
}

}  // namespace
}  // namespace stoker
