#include "media/audio.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/random.h"
#include "hard_cases.h"
#include "media/index_format.h"
#include "stoker/errors.h"
#include "temp_folder.h"
#include "watched_storage.h"

namespace stoker {
namespace {

struct Format {
  const char* suffix;
  const char* options;
  int repeats = 200;  ///< For a file of some megabytes.
};

class AudioFile : public testing::TestWithParam<Format> {
 protected:
  std::string two_seconds() const {
    return make("short", fmt::format("-f lavfi -i anoisesrc=d=2:r=32000:seed=1 {}", GetParam().options));
  }

  std::string long_file() const {
    const bool numbers_its_frames = std::string(GetParam().suffix) == "flac";
    return make("long", fmt::format("-stream_loop {} -i '{}' {}", GetParam().repeats - 1, two_seconds(),
                                    numbers_its_frames ? "" : "-c copy"));
  }

 private:
  std::string make(const std::string& name, const std::string& arguments) const {
    std::string path = folder_.path(name + "." + GetParam().suffix);
    const std::string command = fmt::format("ffmpeg -nostdin -v error {} '{}'", arguments, path);
    if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
    return path;
  }

  TempFolder folder_;
};

std::vector<float> read(const std::shared_ptr<ByteSource>& source, const AudioIndex& index,
                        const AudioWindow& window) {
  std::vector<float> samples(window.channels * window.count);
  read_audio(source, index, window, samples.data());
  return samples;
}

TEST_P(AudioFile, LateWindowsReadOnlyALittle) {
  std::uint64_t bytes = 0;
  const WatchedStorage storage([&](const std::string&, std::uint64_t, std::size_t size) { bytes += size; });
  const auto source = storage.open(long_file());
  const AudioIndex index = build_audio_index(source);
  if (const std::string suffix = GetParam().suffix; suffix == "m4a" || suffix == "wav") {
    EXPECT_LT(bytes, source->size() / 10) << "the header is enough for an index";
  }
  EXPECT_TRUE(decode_index<AudioIndex>(encode_index(index, "key"), "key") == index);
  const std::int64_t total = sample_count(index, 16000);
  ASSERT_NEAR(total / 32000.0 / GetParam().repeats, 1, 0.05);
  for (std::int64_t first = total * 9 / 10; first < total - 16000; first += 50'001) {
    bytes = 0;
    const std::vector<float> samples = read(source, index, {16000, 1, first, 16000});
    EXPECT_GT(*std::max_element(samples.begin(), samples.end()), 0.2F);
    EXPECT_LT(bytes, source->size() / 10) << "from sample " << first;
  }
}

// Under the sanitizers, this is what looks for overreads in our own parsing and cutting.
TEST_P(AudioFile, MangledFilesGiveSamplesOrDataErrors) {
  const std::string whole = content_of(two_seconds());
  Random random(Key(0).with(GetParam().suffix));
  int windows = 0;
  for (int turn = 0; turn < 24; ++turn) {
    std::string mangled = whole.substr(0, turn % 4 == 3 ? random.below(std::ssize(whole)) + 1 : whole.size());
    const std::int64_t reach =
        turn % 2 == 0 ? std::min<std::int64_t>(std::ssize(mangled), 600) : std::ssize(mangled);
    for (int i = 0; i < turn; ++i) mangled[random.below(reach)] = static_cast<char>(random.next());
    try {
      const auto source = source_of(mangled);
      const AudioIndex index = build_audio_index(source);
      EXPECT_TRUE(decode_index<AudioIndex>(encode_index(index, ""), "") == index) << "turn " << turn;
      for (int i = 0; i < 3; ++i, ++windows) {
        read(source, index, {22050, 2, random.below(sample_count(index, 22050)) - 500, 1000});
      }
    } catch (const DataError& error) {
      EXPECT_EQ(error.path(), "<bytes>");
    }
  }
  EXPECT_GT(windows, 3);
}

INSTANTIATE_TEST_SUITE_P(Media, AudioFile,
                         testing::Values(Format{"wav", "", 50}, Format{"flac", "", 20},
                                         Format{"mp3", "-q:a 2"}, Format{"m4a", "-b:a 96k"},
                                         Format{"aac", "-b:a 96k"}, Format{"ogg", "-c:a libvorbis -q:a 7"},
                                         Format{"webm", "-c:a libopus"}, Format{"avi", "-c:a ac3"},
                                         Format{"ts", "-c:a mp2 -b:a 96k"},
                                         Format{"mpg", "-c:a mp2 -b:a 96k"}),
                         [](const auto& test) { return std::string(test.param.suffix); });

}  // namespace
}  // namespace stoker
