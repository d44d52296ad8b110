#include "stoker/dataset.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <xxhash.h>

#include <array>
#include <cmath>
#include <thread>

#include "stoker/arrow.h"
#include "temp_folder.h"

namespace stoker {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Dataset of_paths(const std::vector<std::string>& paths, const std::string& root) {
  return Dataset::from_columns({{"path", Column::of_texts(paths)}}, root);
}

TEST(Column, RefusesOtherRowsAndTypes) {
  const Column ints = Column::of_ints({4, 5});
  EXPECT_EQ(ints.float_at(1), 5.0);
  EXPECT_THROW(ints.int_at(2), std::out_of_range);
  EXPECT_THROW(ints.int_at(-1), std::out_of_range);
  EXPECT_THROW(ints.text_at(0), std::invalid_argument);
  EXPECT_THROW(Column::of_floats({1.5}).int_at(0), std::invalid_argument);
  EXPECT_THROW(Column::of_texts("abc", {0, 4}), std::invalid_argument);
  EXPECT_THROW(Column::of_texts("abc", {0, 5, 3}), std::invalid_argument);
}

TEST(Dataset, ComesBackFromArrowAndOutlivesItsSource) {
  std::string fingerprint;
  ArrowArrayStream stream{};
  {
    const Column either =
        Column::concat(std::array{Column::of_bytes("abc", {0, 1, 3}), Column::of_texts({"x.mp4"})}, "");
    const Dataset data =
        Dataset::from_columns({{"flag", Column::of_bools({1, 0})},
                               {"times", Column::of_lists(Column::of_floats({0.5, 2}), {0, 0, 2})},
                               {"clips", Column::of_lists(either, {0, 3, 3})}});
    fingerprint = data.fingerprint();
    data.to_arrow(&stream);
  }
  std::vector<Media> clips;
  {
    const Dataset copy = Dataset::from_arrow(&stream, "/data");
    EXPECT_EQ(stream.release, nullptr);
    EXPECT_EQ(copy.fingerprint(), fingerprint);
    EXPECT_THAT(copy.column("times").numbers_at(1), ElementsAre(0.5, 2));
    clips = copy.media(copy.column("clips"), 0);
  }
  ASSERT_EQ(clips.size(), 3);
  EXPECT_EQ(clips[2].location, "/data/x.mp4");
  const auto held = clips[1].open(*default_storage());
  std::array<char, 2> bytes{};
  EXPECT_EQ(held->read_at(0, std::as_writable_bytes(std::span(bytes))), 2);
  EXPECT_THAT(bytes, ElementsAre('b', 'c'));
  EXPECT_EQ(held->name(), "<column 'clips', row 0, item 1>");
}

TEST(Dataset, LeavesTablesToAReader) {
  const TempFolder folder;
  const std::string file = folder.write("t.parquet", "PAR1\x15");
  EXPECT_THAT([&] { Dataset::open(file); }, ThrowsMessage<DataError>(HasSubstr("table_reader")));
  const auto list_files = [](const TableSource& table) { return of_paths(table.files, table.root); };
  EXPECT_EQ(Dataset::open(folder.path(), {.table_reader = list_files}).column("path").text_at(0), file);
}

TEST(Dataset, OpensAFolder) {
  const TempFolder folder;
  folder.write("dog/b.mp4", "");
  folder.write("cat/a.MKV", "");
  folder.write("cat/a.txt", "A cat\r\n");
  const Dataset data = Dataset::open(folder.path(), {.classes = {{"dog", "ant", "cat"}}});
  EXPECT_THAT(data.column_names(), ElementsAre("path", "label", "class", "caption"));
  EXPECT_THAT(data.column("label").ints(), ElementsAre(2, 0));
  EXPECT_EQ(data.column("caption").text_at(0), "A cat");
  EXPECT_EQ(data.locate(data.column("path"), 1), folder.path("dog/b.mp4"));
}

TEST(Dataset, FindsPathsFromOtherSystems) {
  const TempFolder folder;
  const std::string file = folder.write("cat/ne\u0301.mp4", "");
  const Dataset data = of_paths({"cat\\n\u00e9.mp4", R"(E:\pets\cat\né.mp4)"}, folder.path());
  EXPECT_EQ(data.locate(data.column("path"), 0), file);
  EXPECT_EQ(data.locate(data.column("path"), 1), file);
}

TEST(Dataset, KnowsTheRowsOfEachSourceAfterTake) {
  const std::array parts{of_paths({"a", "b"}, "/one"), of_paths({"c", "d"}, "/two")};
  const Dataset data = Dataset::concat(parts).take(std::array<std::int64_t, 3>{3, 0, 2});
  EXPECT_THAT(data.sources(), ElementsAre(1, 0, 1));
  EXPECT_EQ(data.source_size(1), 2);
  EXPECT_EQ(data.source_row(1, 1), 2);
  EXPECT_EQ(data.locate(data.column("path"), 0), "/two/d");
  EXPECT_THROW(data.source_row(0, 1), std::out_of_range);
  EXPECT_THROW(data.source_size(2), std::out_of_range);
  EXPECT_THAT(
      [&] {
        Dataset::from_sources(data.columns(), {"/one"}, {0, 1, 0});
      },
      ThrowsMessage<std::invalid_argument>(HasSubstr("every source a root")));
}

TEST(Dataset, ProbeKeepsEachFindingWithItsRow) {
  const TempFolder folder;
  std::vector<std::string> paths;
  paths.reserve(200);
  for (int row = 0; row < 200; ++row) paths.push_back(fmt::format("{}.mp4", row));
  folder.write(paths[77], "");
  const Column errors = of_paths(paths, folder.path()).probe("path", 4).column("error");
  for (int row = 0; row < 200; ++row)
    EXPECT_THAT(errors.text_at(row), HasSubstr(row == 77 ? "empty" : "no such file"));
}

// Saved resume states hold fingerprints, so this builds the bytes as the manual gives them.
TEST(Dataset, FingerprintIsTheDocumentedHashOnEveryThread) {
  std::string bytes;
  const auto add = [&](std::initializer_list<std::uint64_t> numbers) {
    for (const std::uint64_t number : numbers) {
      for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(number >> shift);
    }
  };
  const auto add_name = [&](std::string_view name) {
    add({name.size()});
    bytes += name;
  };
  add_name("end");
  add({2, 'f', 0x3ff8'0000'0000'0000, 0x7ff8'0000'0000'0000});
  add_name("good");
  add({2, 'b'});
  bytes.append("\1\0", 2);
  add_name("label");
  add({2, 'i', 7, 3});
  add_name("path");
  add({2, 't', 0, 1, 3});
  bytes += "abc";
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  const std::string expected = fmt::format("{:016x}{:016x}", hash.high64, hash.low64);

  const Dataset data = of_paths({"a", "bc"}, "/")
                           .with_columns({{"Label", Column::of_ints({7, 3})},
                                          {"good", Column::of_bools({9, 0})},
                                          {"end", Column::of_floats({1.5, -std::nan("5")})}});
  std::thread other([&] { EXPECT_EQ(data.fingerprint(), expected); });
  EXPECT_EQ(data.fingerprint(), expected);
  other.join();
}

}  // namespace
}  // namespace stoker
