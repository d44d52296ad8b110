#include "stoker/storage.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <array>

#include "stoker/errors.h"
#include "storage/location.h"
#include "temp_folder.h"
#include "test_bytes.h"

namespace stoker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kContent = "0123456789";

TEST(Storage, EverySourceReadsRangesAndStopsAtTheEnd) {
  const TempFolder folder;
  for (const auto& source : {default_storage()->open(folder.write("a b%.bin", kContent)),
                             default_storage()->open("file://" + folder.path("a%20b%25.bin")),
                             memory_source(std::as_bytes(std::span(kContent)), nullptr)}) {
    EXPECT_EQ(source->size(), 10);
    EXPECT_EQ(read_back(*source, 2, 3), "234");
    EXPECT_EQ(read_back(*source, 8, 5), "89");
    EXPECT_EQ(read_back(*source, 3, 0), "");
    EXPECT_EQ(read_back(*source, 10, 1), "");
    EXPECT_EQ(read_back(*source, ~std::uint64_t{0}, 4), "");
  }
}

TEST(Storage, WhatIsNotAFileIsNamedAndNeverBlocks) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo(folder.path("pipe").c_str(), 0600), 0);
  std::filesystem::create_symlink("nowhere", folder.path("link"));
  const std::array<std::array<std::string, 2>, 4> cases = {{{"pipe", "not a regular file"},
                                                            {"link", "broken symbolic link"},
                                                            {"absent", "no such file"},
                                                            {"", "a folder"}}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { default_storage()->open(folder.path(entry[0])); },
                ThrowsMessage<DataError>(HasSubstr(entry[1])));
  }
}

TEST(Storage, TheVersionFollowsTheContent) {
  const TempFolder folder;
  const auto before = default_storage()->open(folder.write("a", "one"))->identity();
  const auto after = default_storage()->open(folder.write("a", "three"))->identity();
  EXPECT_EQ(before.location, after.location);
  EXPECT_NE(before.version, after.version);
}

TEST(Location, OnlyASchemeMakesAUrl) {
  EXPECT_TRUE(is_url("s3://bucket/key"));
  for (const char* path : {"take:1.mp4", "C://clips/a.mp4", "a/b://c", "concat:a|b"})
    EXPECT_FALSE(is_url(path));
}

}  // namespace
}  // namespace stoker
