// The order of work on the GPU, against a driver that runs it as late and as mixed as the rules allow.
#include "stoker/gpu.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <future>
#include <numeric>
#include <thread>

#include "../driver/controls.h"
#include "device/memory.h"
#include "hard_cases.h"
#include "media/nvdec.h"
#include "stoker/loader.h"
#include "storage/device_reads.h"
#include "temp_folder.h"

namespace stoker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class OnGpu : public testing::Test {
  void SetUp() override {
    setenv("STOKER_CUFILE", "always", 1);
    for (const char* name : {"libnvcuvid.so.1", "libnvidia-ml.so.1", "libcufile.so.0"})
      ASSERT_NE(dlopen((std::string(STOKER_DRIVER_DOUBLE "/") + name).c_str(), RTLD_NOW), nullptr)
          << dlerror();
  }
  void TearDown() override {
    for (const char* setting : {"hold_all", "capturing", "cufile_fails"}) double_set(setting, 0);
    EXPECT_STREQ(double_complaints(), "");
  }
};

const Array& values_of(const Batch& batch) { return std::get<Array>(batch["v"].values); }

// What a model would read there right now, on a stream that has waited for nothing.
std::string bytes_of(const Array& array) {
  const void* bytes = array.gpu ? double_host_address(array.data.get()) : array.data.get();
  return bytes == nullptr ? "" : std::string(static_cast<const char*>(bytes), array.size_bytes());
}

Dataset rows_of(const std::vector<std::string>& paths, int times) {
  std::vector<std::string> rows;
  while (times-- > 0) rows.insert(rows.end(), paths.begin(), paths.end());
  return Dataset::from_columns({{"path", Column::of_texts(rows)}});
}

// Long enough for a host that does not wait to get ahead. The result's end waits for the release.
[[nodiscard]] std::future<void> hold_for_a_while(const char* setting) {
  double_set(setting, 1);
  return std::async(std::launch::async, [setting] {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    double_set(setting, 0);
  });
}

Loader loader_of(int times, LoaderOptions options, VideoDecoder decoder = VideoDecoder::kCpu,
                 const char* file = "ok/h264_b_pyramid.mp4") {
  const Video video{.column = "path",
                    .frames = Clip{3, 2},
                    .ops = {RandomResizedCrop{{24, 20}}, Flip{}},
                    .output = {Layout::kTCHW, DType::kFloat32, {0.4, 0.5, 0.6}, {0.2, 0.3, 0.25}},
                    .decoder = decoder};
  options.batch_size = 3;
  options.threads = 3;
  return {rows_of({hard_case(file)}, times), {{"v", video}}, std::move(options)};
}

std::vector<std::string> gpu_epoch_of(Loader loader) {
  std::vector<std::string> batches;
  while (const auto batch = loader.next()) batches.push_back(bytes_of(values_of(*batch)));
  return batches;
}

TEST_F(OnGpu, BatchesAreWholeWhenTheyAreHandedOver) {
  const std::int64_t synchronisations = double_count("device_synchronisations");
  EXPECT_TRUE(gpu_epoch_of(loader_of(40, {.gpu = 0})) == gpu_epoch_of(loader_of(40, {})));
  EXPECT_EQ(double_count("device_synchronisations"), synchronisations);
}

TEST_F(OnGpu, NvdecsClipsAreWholeWhenTheyAreHandedOver) {
  double_learn_video(hard_case("ok/h264_b_pyramid.mp4").c_str());
  const std::vector<std::string> expected = gpu_epoch_of(loader_of(20, {}));
  for (const std::optional<int> gpu : {std::optional(0), std::optional<int>()}) {
    for (const bool in_order : {true, false}) {
      Loader loader = loader_of(20, {.in_order = in_order, .gpu = gpu}, VideoDecoder::kNvdec);
      const std::shared_ptr<Monitor> monitor = loader.monitor();
      const std::vector<std::string> batches = gpu_epoch_of(std::move(loader));
      EXPECT_TRUE(in_order ? batches == expected : batches.size() == expected.size());
      EXPECT_EQ(monitor->stats().gpu->nvdec_fallback_reason, "");
    }
  }
}

TEST_F(OnGpu, ABatchWaitsForASlowDecoder) {
  // Not H.264, for which an old FFmpeg frees decoders, and so synchronises the device.
  const char* file = "ok/vp8_altref.webm";
  double_learn_video(hard_case(file).c_str());
  const std::vector<std::string> expected = gpu_epoch_of(loader_of(3, {}, VideoDecoder::kCpu, file));
  Loader loader = loader_of(3, {.gpu = 0}, VideoDecoder::kNvdec, file);
  [[maybe_unused]] const std::future<void> held = hold_for_a_while("hold_decoding");
  EXPECT_TRUE(bytes_of(values_of(loader.next().value())) == expected[0]);
  EXPECT_EQ(loader.monitor()->stats().gpu->nvdec_fallback_reason, "");
}

TEST_F(OnGpu, ALaneIsWaitedForAsLongAsTheQueueMoves) {
  const std::shared_ptr<Nvdec> nvdec = Nvdec::create(Gpu::get(0));
  std::vector<std::shared_ptr<NvdecLane>> held;
  while (std::shared_ptr<NvdecLane> lane = nvdec->lease({}, /*patience_seconds=*/0.01))
    held.push_back(std::move(lane));
  ASSERT_EQ(held.size(), 8);
  held.pop_back();
  const auto take_a_turn = [&] {
    const std::shared_ptr<NvdecLane> lane = nvdec->lease({}, /*patience_seconds=*/1);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return lane != nullptr;
  };
  std::vector<std::future<bool>> served(30);
  for (std::future<bool>& one : served) one = std::async(std::launch::async, take_a_turn);
  for (std::future<bool>& one : served) EXPECT_TRUE(one.get());
}

TEST_F(OnGpu, ADroppedBatchLastsUntilItsStreamsHaveReadIt) {
  const std::vector<std::string> expected = gpu_epoch_of(loader_of(30, {}));
  Loader loader = loader_of(30, {.gpu = 0});
  const std::array streams{double_model_stream(), double_model_stream()};
  std::vector<std::string> read(2 * expected.size(), std::string(expected[0].size(), '\0'));
  for (auto place = read.begin(); const auto batch = loader.next();) {
    for (void* stream : streams) {
      record_stream(values_of(*batch), stream);
      double_read_later(stream, place++->data(), values_of(*batch).data.get(), expected[0].size());
    }
    double_run(streams[0]);
  }
  double_run(streams[1]);
  for (std::size_t i = 0; i < read.size(); ++i) EXPECT_TRUE(read[i] == expected[i / 2]) << i;
}

TEST_F(OnGpu, AHostThatRunsAheadOfTheModelIsHeldBack) {
  Loader loader = loader_of(60, {.memory_bytes = 1, .timeout_seconds = 2, .gpu = 0});
  const std::vector<std::string> expected = gpu_epoch_of(loader_of(60, {}));
  void* stream = double_model_stream();
  std::string sink = expected[0];
  std::size_t taken = 0;
  const auto take_all = [&] {
    for (; const auto batch = loader.next(); ++taken) {
      record_stream(values_of(*batch), stream);
      double_read_later(stream, sink.data(), values_of(*batch).data.get(), sink.size());
    }
  };
  EXPECT_THAT(take_all, ThrowsMessage<TimeoutError>(HasSubstr("the model's work on earlier batches")));
  EXPECT_EQ(taken, 3);
  double_run(stream);
  EXPECT_TRUE(bytes_of(values_of(loader.next().value())) == expected[3]);
}

TEST_F(OnGpu, PinnedMemoryIsNotReusedBeforeItHasBeenCopied) {
  Stream stream(Gpu::get(0));
  double_set("hold_all", 1);
  std::vector<Array> uploaded;
  for (std::uint8_t i = 0; i < 20; ++i) {
    const Array host = Array::allocate(DType::kUint8, {5000});
    std::ranges::fill(host.values<std::uint8_t>(), i);
    uploaded.push_back(stream.upload(host));
  }
  double_set("hold_all", 0);
  stream.wait();
  for (char i = 0; i < 20; ++i) EXPECT_TRUE(bytes_of(uploaded[i]) == std::string(5000, i)) << +i;
}

TEST_F(OnGpu, PinnedMemoryStaysBoundedWhileSizesVary) {
  GpuMemory& memory = Gpu::get(1).memory();
  std::deque<std::shared_ptr<std::byte>> held;
  for (std::size_t i = 0; i < 2000; ++i) {
    held.push_back(memory.pinned((i * 7919 % 20 + 1) << 20));
    if (held.size() > 4) held.pop_front();
  }
  EXPECT_LE(memory.usage().pinned_bytes, 2 * 5 * (20 << 20));
}

TEST_F(OnGpu, ReadsArriveWholeByEitherWay) {
  std::string content((25 << 20) + 13, '\0');
  std::iota(reinterpret_cast<std::uint32_t*>(content.data()),
            reinterpret_cast<std::uint32_t*>(&content[25 << 20]), 0);
  const TempFolder folder;
  const auto file = default_storage()->open(folder.write("tensor", content));
  const ByteRange range{77, content.size() - 80};
  const auto read = [&](const ByteSource& source, DeviceRead expected_way) {
    Stream stream(Gpu::get(0));
    const Array array =
        stream.gpu().memory().allocate(DType::kUint8, {static_cast<std::int64_t>(range.size)});
    EXPECT_EQ(read_to_device(source, range, array.data.get(), stream), expected_way);
    EXPECT_TRUE(bytes_of(array) == std::string_view(content).substr(range.offset, range.size));
  };
  {
    [[maybe_unused]] const std::future<void> held = hold_for_a_while("hold_all");
    read(*file, DeviceRead::kCuFile);
  }
  read(*slice_source(file, {0, content.size()}, "member"), DeviceRead::kStaged);
  double_set("cufile_fails", 1);
  read(*file, DeviceRead::kStaged);
}

TEST_F(OnGpu, AStuckCopyTimesOutAndLosesNothing) {
  const std::vector<std::string> expected = gpu_epoch_of(loader_of(9, {}));
  Loader loader = loader_of(9, {.timeout_seconds = 2, .gpu = 0});
  double_set("hold_all", 1);
  EXPECT_THAT([&] { loader.next(); }, ThrowsMessage<TimeoutError>(HasSubstr("still being copied")));
  double_set("hold_all", 0);
  EXPECT_TRUE(gpu_epoch_of(std::move(loader)) == expected);
}

TEST_F(OnGpu, AGraphThatIsBeingCapturedIsLeftAlone) {
  Loader loader = loader_of(12, {.gpu = 0});
  void* stream = double_model_stream();
  std::optional<Batch> batch = loader.next();
  const void* address = values_of(*batch).data.get();
  record_stream(values_of(*batch), stream);
  double_set("capturing", reinterpret_cast<std::intptr_t>(stream));
  batch.reset();
  EXPECT_EQ(gpu_epoch_of(std::move(loader)).size(), 3);
  EXPECT_NE(double_host_address(address), nullptr);
}

}  // namespace
}  // namespace stoker
