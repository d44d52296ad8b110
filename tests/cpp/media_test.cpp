#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "base/random.h"
#include "hard_cases.h"
#include "media/frame_reader.h"
#include "media/index_builder.h"
#include "media/index_format.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"
#include "stoker/video_reader.h"
#include "storage/cache/disk_cache.h"
#include "temp_folder.h"
#include "watched_storage.h"

namespace stoker {
namespace {

std::string frame_bytes(VideoReader& reader, std::int64_t frame) {
  const Array clip = reader.read({&frame, 1});
  return {reinterpret_cast<const char*>(clip.data.get()), clip.size_bytes()};
}

VideoIndex index_of_case(const std::string& name) {
  return build_index(default_storage()->open(hard_case(name)));
}

TEST(Media, FramesAreTheSameInAnyOrder) {
  for (const std::string& path : hard_cases("ok")) {
    VideoReader reader(path);
    std::vector<std::string> in_order(reader.info().frames);
    for (std::int64_t i = 0; i < reader.info().frames; ++i) in_order[i] = frame_bytes(reader, i);
    Random random(Key(0).with(in_order.size()));
    for (int turn = 0; turn < 10; ++turn) {
      const std::int64_t frame = random.below(reader.info().frames);
      ASSERT_TRUE(frame_bytes(reader, frame) == in_order[frame]) << path << ", frame " << frame;
    }
  }
}

// Under the sanitizers, this is what looks for overreads in our own parsing of packets.
TEST(Media, MangledFilesGiveFramesOrDataErrors) {
  int frames = 0;
  int errors = 0;
  for (const std::string& path : hard_cases("ok")) {
    const std::string whole = content_of(path);
    Random random(Key(0).with(std::filesystem::path(path).filename().string()));
    for (int turn = 0; turn < 8; ++turn) {
      std::string mangled = whole;
      const std::int64_t reach =
          turn % 2 == 0 ? std::min<std::int64_t>(std::ssize(whole), 1500) : std::ssize(whole);
      for (int i = 0; i < 4 * turn + 1; ++i) mangled[random.below(reach)] = static_cast<char>(random.next());
      try {
        VideoReader reader(source_of(mangled));
        const Op small = Resize{Size{8, 8}};
        for (int i = 0; i < 3; ++i, ++frames)
          reader.read(std::array{random.below(reader.info().frames)}, {&small, 1});
      } catch (const DataError&) {
        ++errors;
      }
    }
  }
  EXPECT_GT(frames, 100);
  EXPECT_GT(errors, 50);
}

TEST(Index, OnlyWhatCannotBeTrustedIsDecoded) {
  for (const char* name :
       {"h264_b_pyramid.mp4", "h264_open_gop.mkv", "h264_open_gop.ts", "hevc_cra_rasl.mp4", "hevc_radl.mp4",
        "av1_gop2.mp4", "av1_hidden_frames.mp4", "vp8_altref.webm", "vp9_superframes.webm",
        "edit_list_cut.mp4", "edit_list_cut_hevc.mp4", "fragmented.mp4", "negative_cts.mp4", "vfr.mp4",
        "mjpeg_422.avi", "prores_alpha.mov", "tail_cut.mp4", "h264_interlaced.mp4"}) {
    EXPECT_EQ(index_of_case(std::string("ok/") + name).trust, Trust::kContainer) << name;
  }
  for (const char* name :
       {"h264_no_pts.avi", "h264_intra_refresh.mp4", "duplicate_pts.mkv", "ts_clock_reset.ts"}) {
    EXPECT_EQ(index_of_case(std::string("ok/") + name).trust, Trust::kChecksums) << name;
  }
}

class Reads : public testing::Test {
 protected:
  std::shared_ptr<ByteSource> open(const std::string& name) { return storage_.open(hard_case(name)); }

  std::uint64_t lowest_ = UINT64_MAX;
  std::uint64_t highest_ = 0;
  int fail_after_ = INT32_MAX;
  WatchedStorage storage_{[this](const std::string&, std::uint64_t offset, std::size_t size) {
    if (fail_after_-- <= 0) throw StorageError("the disk is gone");
    lowest_ = std::min(lowest_, offset);
    highest_ = std::max(highest_, offset + size);
  }};
};

TEST_F(Reads, AClipReadsOnlyItsOwnPackets) {
  const auto index = std::make_shared<VideoIndex>(index_of_case("ok/h264_b_pyramid.mp4"));
  int delivered = 0;
  FrameReader::create(open("ok/h264_b_pyramid.mp4"), index)
      ->read(std::array<std::int64_t, 2>{26, 28}, [&](auto, auto&) { ++delivered; });
  const Packet& last = index->packets[std::max(index->frames[26].packet, index->frames[28].packet)];
  EXPECT_EQ(delivered, 2);
  EXPECT_EQ(lowest_, index->packets[24].offset);
  EXPECT_LE(highest_, last.offset + last.size + 8);
}

TEST_F(Reads, ASoundMp4IsIndexedFromItsHeadAndLastKey) {
  std::string content = content_of(hard_case("ok/h264_b_pyramid.mp4"));
  const VideoIndex index = build_index(source_of(content));
  for (int i = 13; i < index.packet_count(); ++i) {
    if (i != 48) std::fill_n(content.begin() + index.packets[i].offset, index.packets[i].size, '\xff');
  }
  EXPECT_EQ(build_index(source_of(content)), index);
}

TEST_F(Reads, AFailingStoreIsNeverTakenForABadFile) {
  for (const char* name : {"ok/vfr.mp4", "ok/h264_open_gop.ts", "ok/mpeg4_b_frames.avi"}) {
    const VideoIndex expected = index_of_case(name);
    for (int reads = 0;; ++reads) {
      fail_after_ = reads;
      try {
        ASSERT_EQ(build_index(open(name)), expected) << name << " after " << reads;
        ASSERT_GE(fail_after_, 0) << name;
        break;
      } catch (const StorageError&) {
        ASSERT_LT(fail_after_, 0);
      }
    }
  }
}

TEST(Media, AReaderSurvivesAnInterruptAnywhere) {
  for (const char* name : {"ok/h264_open_gop.mp4", "ok/mpeg2_open_gop.ts"}) {
    VideoReader reader(hard_case(name));
    const std::string expected = frame_bytes(reader, 33);
    for (int polls = 0; polls < 8; ++polls) {
      const InterruptScope scope([left = polls]() mutable {
        if (left-- == 0) throw std::logic_error("interrupted");
      });
      EXPECT_THROW(reader.read(std::array<std::int64_t, 3>{9, 21, 32}), std::logic_error);
      ASSERT_TRUE(frame_bytes(reader, 33) == expected) << name << " after " << polls;
    }
  }
}

TEST(IndexFormat, EveryIndexComesBackWhole) {
  for (const std::string& path : hard_cases("ok")) {
    const VideoIndex index = build_index(default_storage()->open(path));
    EXPECT_TRUE(decode_index(encode_index(index, "key"), "key") == index) << path;
  }
}

TEST(IndexFormat, RefusesAnotherKeyAndAnyChange) {
  const std::string bytes = encode_index(index_of_case("ok/mpeg2_open_gop.ts"), "key");
  EXPECT_FALSE(decode_index(bytes, "ke"));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 1;
    ASSERT_FALSE(decode_index(changed, "key") || decode_index(bytes.substr(0, at), "key")) << at;
  }
}

TEST(DiskCache, StaysNearItsSizeAndKeepsTheLatest) {
  const TempFolder folder;
  constexpr int kRoom = 1024;
  const DiskCache cache(folder.path(), kRoom * 4096);
  for (int i = 0; i < 4 * kRoom; ++i) cache.store(std::to_string(i), std::to_string(-i));
  int kept = 0;
  for (int i = 0; i < 4 * kRoom; ++i) kept += cache.load(std::to_string(i)) == std::to_string(-i) ? 1 : 0;
  EXPECT_THAT(kept, testing::AllOf(testing::Gt(kRoom * 9 / 10), testing::Lt(kRoom * 5 / 4)));
  EXPECT_EQ(cache.load("4095"), "-4095");
}

}  // namespace
}  // namespace stoker
