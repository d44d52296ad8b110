#include "pack/transcoder.h"

#include <gtest/gtest.h>

#include <future>
#include <numeric>

#include "decoded_pictures.h"
#include "hard_cases.h"
#include "media/child_process.h"
#include "media/frame_reader.h"

namespace stoker {
namespace {

struct Transcoded {
  Transcoded(const std::string& name, const PackSettings& settings) {
    const auto storage = default_storage();
    Fetcher fetcher(*storage);
    const auto footage = Footage::open({hard_case("ok/" + name)}, fetcher, Fetcher::Share::kPart, {25, ""},
                                       [](const std::string&, const char*) {});
    Spool spool;
    TranscodedVideo video =
        transcode(*footage, *storage, settings, spool, [&](std::size_t count, auto& work) {
          stretches = count;
          std::vector<std::future<void>> threads(count);
          for (std::size_t i = 0; i < count; ++i) threads[i] = std::async(std::launch::async, work, i);
          for (auto& thread : threads) thread.get();
        });
    std::string bytes;
    for (Packet& packet : video.index.packets) {
      const auto offset = std::exchange(packet.offset, std::ssize(bytes));
      bytes.resize(bytes.size() + packet.size);
      spool.read(offset, std::as_writable_bytes(std::span(bytes).last(packet.size)));
    }
    source = source_of(std::move(bytes));
    index = std::make_shared<VideoIndex>(std::move(video.index));
    reader = FrameReader::create(source, index);
  }

  // Returns how many pictures were decoded for them.
  int read(const std::vector<std::int64_t>& frames) const {
    const int before = decoded_pictures;
    std::vector<std::int64_t> delivered;
    reader->read(frames, [&](std::int64_t frame, const Picture& picture) {
      EXPECT_EQ(picture.format.size, index->stored_size);
      delivered.push_back(frame);
    });
    std::ranges::sort(delivered);
    EXPECT_EQ(delivered, frames);
    return decoded_pictures - before;
  }

  std::size_t stretches = 0;
  std::shared_ptr<ByteSource> source;
  std::shared_ptr<const VideoIndex> index;
  std::unique_ptr<FrameReader> reader;
};

std::vector<std::int64_t> clip(std::int64_t start, std::int64_t count, std::int64_t stride) {
  std::vector<std::int64_t> frames(count);
  for (std::int64_t i = 0; i < count; ++i) frames[i] = start + i * stride;
  return frames;
}

TEST(Transcoder, AClipAtThePacksStrideIsOneRangeAndDecodesLittleElse) {
  Transcoded video("h264_long_gop.mp4", {.short_side = 32, .stride = 4});
  for (std::int64_t start = 0; start < 240; ++start) {
    const std::vector<std::int64_t> frames = clip(start, 16, 4);
    video.reader = FrameReader::create(video.source, video.index);
    EXPECT_EQ(video.read(frames), 16 + start / 4 % 8);
    EXPECT_EQ(byte_ranges(*video.index, frames).size(), 1);
    EXPECT_LT(decode_cost(*video.index, frames), 0.7 * decode_cost(*video.index, clip(start, 16, 3)));
  }
}

TEST(Transcoder, ReadingFrameByFrameDoesNotStartEachGroupAgain) {
  for (const int stride : {1, 4, 7}) {
    const Transcoded video("h264_long_gop.mp4", {.short_side = 32, .stride = stride});
    int decoded = 0;
    for (std::int64_t frame = 0; frame < 300; ++frame) decoded += video.read({frame});
    EXPECT_GE(decoded, 300);
    EXPECT_LT(decoded, 350) << "at stride " << stride;
  }
}

TEST(Transcoder, AnExpectedSequelGoesOnInEveryStream) {
  const Transcoded video("h264_long_gop.mp4", {.short_side = 32, .stride = 4});
  video.reader->expect_sequel(true);
  EXPECT_EQ(video.read({8, 9}), 6);
  EXPECT_EQ(video.read({12, 13}), 2);
}

TEST(Transcoder, AVideoIsCutOnlyWhereThatCostsLittleDecoding) {
  EXPECT_EQ(Transcoded("h264_long_gop.mp4", {.short_side = 16}).stretches, 1);
}

TEST(Transcoder, AwkwardPicturesComeBackAtTheirSize) {
  for (const char* name : {"odd_size.webm", "tiny.mp4", "rotate_90.mp4", "size_change.ts", "gray16.mkv",
                           "patches.gif", "hevc_hdr10.mp4", "mjpeg_422.avi", "h264_one_frame.mp4"}) {
    for (const PackSettings& settings :
         {PackSettings{}, {.short_side = 37, .stride = 3}, {.as = PackAs::kFrames, .short_side = 37}}) {
      SCOPED_TRACE(name);
      const Transcoded video(name, settings);
      video.read(clip(0, video.index->frame_count(), 1));
    }
  }
}

TEST(RunProgram, MovesMoreThanAnyBufferHoldsInBothDirections) {
  Bytes input(8 << 20);
  std::iota(input.begin(), input.end(), 0);
  const std::array<ByteView, 3> pieces{input, {}, input};
  const ProgramResult result = run_program({"cat"}, pieces);
  EXPECT_EQ(result.failure, "");
  EXPECT_TRUE(result.output == std::string(as_text(input)).append(as_text(input)));
  // Were SIGPIPE raised for the input that it leaves unread, this process would end.
  EXPECT_EQ(run_program({"false"}, pieces).failure, "ended with status 1");
}

}  // namespace
}  // namespace stoker
