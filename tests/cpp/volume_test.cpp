// The threads of volumes under sanitizers, and from C++ alone. tests/python/test_volume*.py have the rest.
#include "stoker/volume.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <thread>

#include "temp_folder.h"

namespace stoker {
namespace {

class VolumeTest : public testing::Test {
 protected:
  VolumeTest() {
    VolumeLayout layout{.parity = 2, .chunk_bytes = 32 << 10};
    for (int node = 0; node < 6; ++node) layout.nodes.push_back(folder.path(std::to_string(node)));
    create_volume(path, layout);
  }

  void write(const std::string& bytes, const WriteOptions& options = {}) const {
    const auto sink = default_storage()->create(url, options);
    sink->write(std::as_bytes(std::span(bytes)));
    sink->commit();
  }

  static std::string read(const ByteSource& source, std::size_t offset, std::size_t size) {
    std::string bytes(size, '\0');
    bytes.resize(source.read_at(offset, std::as_writable_bytes(std::span(bytes))));
    return bytes;
  }

  TempFolder folder;
  std::string path = folder.path("volume.json");
  std::string url = fmt::format("volume://{}/a/b", path);
};

TEST_F(VolumeTest, ThreadsReadRightWhileNodesAreLostAndRebuilt) {
  std::string content(500'001, '\0');
  std::minstd_rand noise(1);
  for (char& c : content) c = static_cast<char>(noise() >> 8);
  write(content);
  const auto source = default_storage()->open(url);
  {
    std::vector<std::jthread> readers;
    readers.reserve(4);
    for (unsigned seed = 1; seed <= 4; ++seed) {
      readers.emplace_back([&, seed] {
        std::minstd_rand random(seed);
        for (int i = 0; i < 40; ++i) {
          const std::size_t offset = random() % content.size();
          const std::size_t size = random() % 200'000;
          EXPECT_TRUE(read(*source, offset, size) == content.substr(offset, size));
        }
      });
    }
    std::filesystem::rename(folder.path("1"), folder.path("lost"));
    std::filesystem::rename(folder.path("4/parts"), folder.path("lost/more"));
    EXPECT_EQ(replace_volume_node(path, 1, folder.path("new")).repaired, 1);
  }
  const ScrubReport report = scrub_volume(path);
  EXPECT_EQ(report.bytes, content.size());
  EXPECT_EQ(report.degraded, 0);
}

TEST_F(VolumeTest, RacingWritersLoseNoUpdate) {
  write(std::string(3000, 'x'));
  const auto append = [&] {
    for (int done = 0; done < 4;) {
      try {
        const auto source = default_storage()->open(url);
        write(read(*source, 0, 4000) + "x", {.if_version = source->identity().version});
        ++done;
      } catch (const WriteConflict&) {  // NOLINT(bugprone-empty-catch): it tries again.
      } catch (const DataError& error) {
        EXPECT_EQ(error.reason(), "changed while it was being read");
      }
    }
  };
  {
    const std::array<std::jthread, 3> writers{std::jthread(append), std::jthread(append),
                                              std::jthread(append)};
  }
  EXPECT_EQ(default_storage()->open(url)->size(), 3012);
  collect_volume_garbage(path, {.older_than = {}});
  EXPECT_EQ(scrub_volume(path).degraded, 0);
}

}  // namespace
}  // namespace stoker
