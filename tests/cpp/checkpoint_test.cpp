#include "stoker/checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <stdexcept>
#include <thread>

#include "temp_folder.h"

namespace stoker {
namespace {

// Each element is its own place, plus `first`.
NamedTensor counting(std::string name, const Shape& shape, std::int32_t first = 0) {
  const Array array = Array::allocate(DType::kInt32, shape);
  const auto values = array.values<std::int32_t>();
  std::iota(values.begin(), values.end(), first);
  return {std::move(name), "I32", shape, array.data};
}

std::vector<std::int32_t> integers_of(const NamedTensor& tensor) {
  const auto* first = reinterpret_cast<const std::int32_t*>(tensor.data.get());
  return {first, first + tensor.size_bytes() / 4};
}

TEST(Checkpoint, SlicesOfStridedTensorsComeBack) {
  const TempFolder folder;
  NamedTensor transposed = counting("transposed", {3, 2});
  transposed.strides = {4, 12};
  const std::vector tensors{counting("large", {1500, 1001}), transposed};
  TensorSaver()
      .save(folder.path("model"), tensors, {.metadata = {{"step", "7"}}, .shard_bytes = 1000})
      .wait();

  TensorReader reader(folder.path("model"));
  EXPECT_THAT(reader.names(), testing::ElementsAre("large", "transposed"));
  EXPECT_EQ(reader.metadata().at("step"), "7");
  const NamedTensor room = counting("", {4});
  const auto loaded = reader.load(std::vector<TensorRequest>{
      {"large"}, {"transposed"}, {"large", {{1, 2, 1498}, {999, 2}}, room.data}, {"large", {{1500, 0}}}});
  EXPECT_TRUE(integers_of(loaded[0]) == integers_of(tensors[0]));
  EXPECT_THAT(integers_of(loaded[1]), testing::ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(integers_of(room), testing::ElementsAre(2000, 2001, 1501498, 1501499));
  EXPECT_EQ(loaded[3].shape, (Shape{0, 1001}));
  for (const TensorRequest::Axis axis : {TensorRequest::Axis{1500, 1}, {-1, 1}, {1, 2, 1499}, {0, 1, 0}})
    EXPECT_THROW(reader.load(std::vector<TensorRequest>{{"large", {axis}}}), std::out_of_range);
}

TEST(Checkpoint, ThreadsShareASaverWhoseEndWaits) {
  constexpr int kThreads = 3, kSaves = 6;
  const TempFolder folder;
  {
    TensorSaver saver;
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int number = 0; number < kThreads; ++number) {
      threads.emplace_back([&, number] {
        for (int step = 1; step <= kSaves; ++step)
          saver.save(folder.path(std::to_string(number)), std::vector{counting("a", {2}, step)});
      });
    }
  }
  for (int number = 0; number < kThreads; ++number) {
    const auto loaded =
        TensorReader(folder.path(std::to_string(number))).load(std::vector<TensorRequest>{{"a"}});
    EXPECT_THAT(integers_of(loaded[0]), testing::ElementsAre(kSaves, kSaves + 1));
  }
}

TEST(Checkpoint, TiedTensorsShareOneCopy) {
  NamedTensor head = counting("head", {4}), embedding = head;
  embedding.name = "embedding";
  const auto copies = TensorSaver().snapshot(std::vector{head, embedding});
  EXPECT_EQ(copies[0].data, copies[1].data);
  EXPECT_NE(copies[0].data, head.data);
  EXPECT_EQ(integers_of(copies[0]), integers_of(head));
}

TEST(Checkpoint, AFailureIsPrintedAndThrown) {
  const TempFolder folder;
  testing::internal::CaptureStderr();
  const Saving saving =
      TensorSaver().save(folder.write("file", "") + "/model", std::vector{counting("a", {2})});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("file/model failed"));
  EXPECT_TRUE(saving.has_ended());
  EXPECT_THROW(saving.wait(), StorageError);
}

}  // namespace
}  // namespace stoker
