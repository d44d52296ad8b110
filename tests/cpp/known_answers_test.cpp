// Saved states depend on every number here, so none may ever change. They come from the second implementation
// in tests/python/reference_orders.py, and not from the code that they test.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "base/random.h"
#include "loader/weighted_draws.h"
#include "plain_video.h"
#include "stoker/loader.h"
#include "temp_folder.h"

namespace stoker {
namespace {

using testing::ElementsAre;
using Rows = std::vector<std::int64_t>;

template <typename T>
std::vector<T> to_vector(const Array& array) {
  return {array.values<T>().begin(), array.values<T>().end()};
}

Dataset of_kinds(Rows kinds) { return Dataset::from_columns({{"kind", Column::of_ints(std::move(kinds))}}); }

std::vector<Rows> third_epoch(const Dataset& data, Order order) {
  Loader loader(data, {{"kind", "kind"}}, {.batch_size = 100, .order = std::move(order), .seed = 7});
  loader.set_epoch(3);
  std::vector<Rows> batches;
  while (const auto batch = loader.next()) batches.push_back(to_vector<std::int64_t>(batch->rows));
  return batches;
}

TEST(KnownAnswers, Keys) {
  EXPECT_EQ(Key(0).bits(), 0xe220a8397b1dcdaf);  // Also SplitMix64's first output for the seed 0.
  EXPECT_EQ(Key(UINT64_MAX).bits(), 0xe4d971771b652c20);
  EXPECT_EQ(Key(1).with(2).with(3).bits(), 0xe118d24f946fd4ff);
  EXPECT_EQ(Key(1).with("video").bits(), 0x2823a2ab910d394c);
  EXPECT_EQ(Key(1).with("vidéo").bits(), 0x8cf7442bc18de0eb);  // Whether or not char is signed.
}

TEST(KnownAnswers, Distributions) {
  Random random(Key(42));
  EXPECT_EQ(random.next(), 0x57e1faba65107204);
  EXPECT_EQ(random.next(), 0xf4abd143feb24055);
  for (const int expected : {802, 696, 881, 623}) EXPECT_EQ(random.below(1000), expected);
  // With this bound, a quarter of the numbers are thrown away.
  for (const std::int64_t expected :
       {6635671235332695950, 6317336492425484360, 4908220602517173058, 4862565301670541244}) {
    EXPECT_EQ(random.below(std::int64_t{3} << 61), expected);
  }
  EXPECT_EQ(random.unit(), 0x1.cc0d03d74e976p-1);
  EXPECT_EQ(random.between(-1, 3), 0x1.0a02c65751478p+1);
}

TEST(KnownAnswers, Permutations) {
  const Permutation small(10, Key(42));
  for (int position = 0; const int value : {5, 3, 8, 0, 6, 9, 2, 7, 1, 4}) {
    EXPECT_EQ(small.position_of(value), position);
    EXPECT_EQ(small[position++], value);
  }
  const Permutation large(1'000'000'000, Key(42));
  EXPECT_THAT((Rows{large[0], large[1], large[999'999'999]}), ElementsAre(649641743, 354645186, 253080998));
  constexpr std::int64_t kLast = std::int64_t{1} << 52;
  const Permutation vast(kLast + 1, Key(42));
  EXPECT_THAT((Rows{vast[0], vast[kLast]}), ElementsAre(1441611969153693, 635392272933856));
  EXPECT_EQ(vast.position_of(635392272933856), kLast);
}

TEST(KnownAnswers, WeightedDraws) {
  const WeightedDraws draws(std::vector<double>{1, 0, 2.5, 0.5, 4});
  const Rows items{4, 4, 2, 2, 0, 4, 0, 2, 4, 2, 4, 4, 2, 2, 0, 4, 4, 4, 2, 2,
                   4, 4, 4, 4, 4, 0, 2, 2, 4, 4, 4, 4, 3, 0, 2, 4, 4, 2, 4, 3};
  std::map<std::int64_t, std::int64_t> seen;
  for (int position = 0; position < 40; ++position) {
    const auto [item, occurrence] = draws.at(position, 40, Key(42));
    EXPECT_EQ(item, items[position]);
    EXPECT_EQ(occurrence, seen[item]++);
  }
}

TEST(KnownAnswers, Orders) {
  const Dataset data = Dataset::concat(std::vector{of_kinds({0, 1, 0}), of_kinds({0, 1, 2, 0, 1, 0, 0})});
  EXPECT_THAT(third_epoch(data, Shuffle{}), ElementsAre(Rows{9, 3, 0, 1, 2, 7, 8, 4, 6, 5}));
  EXPECT_THAT(third_epoch(data, Shuffle{.epoch_size = 14, .block = 4}),
              ElementsAre(Rows{8, 9, 7, 4, 5, 6, 0, 3, 1, 2, 9, 8, 7, 5}));
  EXPECT_THAT(third_epoch(data, Shuffle{.weights = {3, 1}, .epoch_size = 12}),
              ElementsAre(Rows{0, 1, 2, 1, 2, 0, 0, 3, 1, 9, 4, 2}));
  const auto size_of_bucket = [](const NamedColumns& bucket) {
    return Rows{2, 3, 1}[bucket[0].second.int_at(0)];
  };
  EXPECT_THAT(third_epoch(data, Buckets{std::vector<std::string>{"kind"}, size_of_bucket}),
              ElementsAre(Rows{8, 9}, Rows{1, 7, 4}, Rows{6, 3}, Rows{5}, Rows{2, 0}));
}

TEST(KnownAnswers, FramesCropAndFlip) {
  const TempFolder folder;
  const std::string path = folder.write("plain.y4m", plain_video(/*frames=*/40, {48, 64}, /*luma=*/100));
  Loader loader(Dataset::from_columns({{"path", Column::of_texts({path})}}),
                {{"video", Video{"path", Clip{4, 3}, {RandomResizedCrop{{8, 8}}, Flip{}}}}},
                {.batch_size = 3, .order = Shuffle{.epoch_size = 3}, .seed = 7});
  loader.set_epoch(3);
  const auto info = loader.next().value()["video"].info;
  EXPECT_THAT(to_vector<std::int64_t>(std::get<Array>(info.at("frames"))),
              ElementsAre(8, 11, 14, 17, 7, 10, 13, 16, 12, 15, 18, 21));
  EXPECT_THAT(to_vector<double>(std::get<Array>(info.at("box"))),
              ElementsAre(13, 21, 35, 32, 8, 23, 19, 18, 0, 4, 48, 58));
  EXPECT_THAT(to_vector<bool>(std::get<Array>(info.at("flipped"))), ElementsAre(false, true, true));
}

}  // namespace
}  // namespace stoker
