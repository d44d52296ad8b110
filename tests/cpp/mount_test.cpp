// What lies behind a mount, without the kernel. tests/python/test_mount.py has real mounts.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <future>
#include <random>

#include "mount/open_file.h"

namespace stoker {
namespace {

using testing::HasSubstr;
using namespace std::chrono_literals;

constexpr std::uint64_t kMiB = 1 << 20;

std::byte byte_at(std::uint64_t offset) { return static_cast<std::byte>(offset * 0x9E3779B97F4A7C15 >> 56); }

// The files "file" and "damaged", in a store with only open() and list().
class FakeStore final : public Storage, public std::enable_shared_from_this<FakeStore> {
 public:
  static constexpr std::uint64_t kSize = 12 * kMiB + 77;

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    if (location != "fake://root/file") throw DataError(location, "cannot be opened");
    return std::make_shared<Source>(shared_from_this());
  }
  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    if (location != "fake://root/") return std::nullopt;
    return std::vector<Entry>{{"file"}, {"damaged"}};
  }

  std::function<void(ByteRange)> before_read = [](ByteRange) {};

 private:
  class Source final : public ByteSource {
   public:
    explicit Source(std::shared_ptr<const FakeStore> store) : store_(std::move(store)) {}
    const std::string& name() const override { return name_; }
    std::uint64_t size() const override { return kSize; }
    std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
      store_->before_read({offset, out.size()});
      for (std::byte& byte : out) byte = byte_at(offset++);
      return out.size();
    }

   private:
    std::shared_ptr<const FakeStore> store_;
    std::string name_ = "file";
  };
};

class Reading {
 public:
  Reading(const std::shared_ptr<FakeStore>& store, std::uint64_t memory,
          std::chrono::duration<double> timeout = 60s)
      : tree_(std::make_shared<Tree>(store, "fake://root/")),
        errands_(timeout),
        ahead_(tree_, errands_, memory) {}

  std::unique_ptr<MountedFile> open() {
    const Prefetcher::Buffer start = ahead_.buffer_for_start(FakeStore::kSize);
    return std::make_unique<MountedFile>(
        ahead_, tree_->open(*tree_->find("", "file"), {start.memory.get(), start.size}), start);
  }

  void ask(MountedFile& file, ByteRange range) {
    ++waiting_;
    file.read(range, [this, range](std::span<const iovec> parts, const std::exception_ptr& failure) {
      --waiting_;
      if (failure) return failures_.push_back(failure);
      std::uint64_t offset = range.offset;
      std::size_t wrong = 0;
      for (const iovec& part : parts) {
        for (const std::byte byte : std::span(static_cast<std::byte*>(part.iov_base), part.iov_len))
          wrong += byte != byte_at(offset++) ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0) << "at " << range.offset;
      EXPECT_EQ(offset, std::max(range.offset, std::min(range.end(), FakeStore::kSize)));
    });
  }

  // Throws the first failure.
  void wait() {
    while (waiting_ > 0) {
      pollfd news{errands_.descriptor(), POLLIN};
      ::poll(&news, 1, 10);
      errands_.finish();
    }
    if (!failures_.empty()) std::rethrow_exception(std::exchange(failures_, {})[0]);
  }

  std::uint64_t fetched_bytes() const { return ahead_.fetched_bytes(); }

 private:
  std::shared_ptr<const Tree> tree_;
  Errands errands_;
  Prefetcher ahead_;
  int waiting_ = 0;
  std::vector<std::exception_ptr> failures_;
};

TEST(Mount, RunsThatCrossJumpAndEndEarlyGetRightBytes) {
  for (const std::uint64_t memory : {0 * kMiB, kMiB, 64 * kMiB}) {
    Reading reading(std::make_shared<FakeStore>(), memory);
    std::mt19937_64 chance(memory);
    std::array files{reading.open(), reading.open()};
    std::array<std::uint64_t, 5> places{};
    for (int step = 0; step < 300; ++step) {
      const std::size_t reader = chance() % places.size();
      if (chance() % 30 == 0) places.at(reader) = chance() % (FakeStore::kSize + 9);
      const ByteRange range{places.at(reader), chance() % 200'000};
      reading.ask(*files.at(reader % 2), range);
      places.at(reader) = range.end() + (chance() % 8 == 0 ? chance() % 100'000 : 0);
      if (chance() % 3 == 0) reading.wait();
      if (chance() % 100 == 0) files[0] = reading.open();
    }
    reading.wait();
  }
}

TEST(Mount, ReadingAheadKeepsToItsMemoryAndFetchesEachByteOnce) {
  const auto store = std::make_shared<FakeStore>();
  std::atomic<std::uint64_t> asked = 0;
  std::atomic<int> requests = 0;
  store->before_read = [&](ByteRange range) {
    ++requests;
    EXPECT_LE(range.end(), std::max(asked.load(), kMiB) + 4 * kMiB);
  };
  Reading reading(store, 8 * kMiB);
  const auto file = reading.open();
  while (asked < FakeStore::kSize) {
    reading.ask(*file, {asked.fetch_add(kMiB / 8), kMiB / 8});
    reading.wait();
  }
  EXPECT_EQ(reading.fetched_bytes(), FakeStore::kSize);
  EXPECT_LT(requests, 20);
}

TEST(Mount, AReadThatCannotBeInterruptedFailsOnTimeAndHoldsUpNoOther) {
  std::promise<void> thaw;
  const auto store = std::make_shared<FakeStore>();
  store->before_read = [thawed = thaw.get_future().share()](ByteRange range) {
    if (range.offset == 5 * kMiB) thawed.wait();
  };
  {
    Reading reading(store, 0, 500ms);
    const auto file = reading.open();
    reading.ask(*file, {5 * kMiB, 100});
    EXPECT_THAT([&] { reading.wait(); },
                testing::ThrowsMessage<TimeoutError>(HasSubstr("file: the store did not answer")));
    reading.ask(*file, {6 * kMiB, 100});
    reading.wait();
  }
  thaw.set_value();  // It now writes into a buffer that only it owns.
  while (store.use_count() > 1) std::this_thread::sleep_for(1ms);
}

TEST(Mount, AFileThatCannotBeOpenedDoesNotPassForAMissingOne) {
  const Tree tree(std::make_shared<FakeStore>(), "fake://root/");
  EXPECT_EQ(tree.find("", "file")->file->size, FakeStore::kSize);
  EXPECT_FALSE(tree.find("", "missing"));
  EXPECT_THROW(tree.find("", "damaged"), DataError);
}

}  // namespace
}  // namespace stoker
