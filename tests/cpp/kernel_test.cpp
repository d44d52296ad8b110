#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <iostream>

#include "base/buffer.h"
#include "transform/clip_writer.h"

namespace stoker {
namespace {

// A random picture and request. Its planes have no padding, so that a sanitizer sees any overread.
struct Case {
  explicit Case(std::uint64_t seed, bool extreme) : random(Key(seed)) {
    PictureFormat& format = picture.format;
    format.size = {pick({1, 2, 7, 33, 64, 90}), pick({1, 15, 16, 17, 31, 32, 63, 64, 65, 130, 224})};
    format.colour = {pick({ColourModel::kYuv, ColourModel::kYuv, ColourModel::kGrey, ColourModel::kRgb}),
                     pick({8, 8, 8, 10, 12, 16}), pick({false, true}), 0.2126, 0.0722};
    if (format.colour.model == ColourModel::kYuv) {
      format.chroma_shift_y = pick({0, 1, 1, 2});
      format.chroma_shift_x = pick({0, 1, 1, 2});
    }
    for (int p = 0; p < 3; ++p) fill_plane(p, extreme);

    const Orientation orientation{pick({false, true}), pick({false, true}), pick({false, true})};
    const Resampling resampling{
        pick({Filter::kBilinear, Filter::kBicubic, Filter::kArea, Filter::kLanczos, Filter::kNearest}),
        pick({true, false})};
    std::vector<Op> ops{Flip{}};
    const Size size{pick({16, 17, 33, 64}), pick({15, 16, 31, 32, 33, 64, 100})};
    if (pick({true, true, false}))
      ops.emplace_back(RandomResizedCrop{.size = size, .resampling = resampling});
    Geometry geometry(orientation.upright(format.size));
    if (ops.size() == 1 && pick({true, false})) {
      const auto part = [&](int whole) { return 1 + static_cast<int>(random.below(whole)); };
      const Size whole = geometry.size();
      ops.emplace_back(Crop{{part(whole.height), part(whole.width)}, Position::kRandom});
    }
    for (std::size_t i = 0; i < ops.size(); ++i) apply_op(geometry, ops[i], Key(seed).with(i), "");
    OutputFormat output{.dtype = pick({DType::kUint8, DType::kFloat32, DType::kFloat16, DType::kBFloat16})};
    if (!extreme) output.dtype = DType::kUint8;
    if (output.dtype != DType::kUint8) output = {{}, output.dtype, {0.4, 0.5, 0.6}, {0.2, 0.3, 0.25}};
    plan = plan_kernel(format, orientation, geometry, output);
    plan.encoding.streaming = pick({false, true});
    interleaved = pick({false, true});
  }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random.below(std::ssize(choices))];
  }

  void fill_plane(int p, bool extreme) {
    const PictureFormat& format = picture.format;
    const int height = -(-format.size.height >> (p == 0 ? 0 : format.chroma_shift_y));
    const int width = -(-format.size.width >> (p == 0 ? 0 : format.chroma_shift_x));
    const int bytes = format.colour.bit_depth > 8 ? 2 : 1;
    const std::int64_t levels = 1 << format.colour.bit_depth;
    const bool two_levels = extreme && pick({false, true});
    planes[p].resize(static_cast<std::size_t>(height) * width * bytes);
    for (std::size_t at = 0; at < planes[p].size(); at += bytes) {
      const std::int64_t sample = two_levels ? random.below(2) * (levels - 1) : random.below(levels);
      std::memcpy(&planes[p][at], &sample, bytes);
    }
    picture.planes[p] = {planes[p].data(), width * bytes};
  }

  // With guard bytes on both sides.
  std::vector<std::uint8_t> run(Kernel kernel) const {
    constexpr std::size_t kGuard = 128;
    const std::ptrdiff_t pixels = plan.output_size.height * plan.output_size.width;
    const std::size_t size = 3 * pixels * size_of(plan.encoding.dtype) + 2 * kGuard;
    const auto memory = allocate_bytes(size);
    std::memset(memory.get(), 0xa5, size);
    kernel(plan, picture, {memory.get() + kGuard, interleaved ? 1 : pixels, interleaved ? 3 : 1});
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(memory.get());
    return {bytes, bytes + size};
  }

  Random random;
  std::array<std::vector<std::uint8_t>, 3> planes;
  Picture picture;
  KernelPlan plan;
  bool interleaved = false;
};

void check_current_target() {
  std::cout << "Checking " << simd_target_name() << "\n";
  int unscaled = 0;
  for (int seed = 0; seed < 6000; ++seed) {
    const Case test(seed, /*extreme=*/true);
    if (seed >= 1500 && !test.plan.only_doubles_chroma) continue;
    unscaled += test.plan.only_doubles_chroma ? 1 : 0;
    ASSERT_TRUE(test.run(simd_kernel) == test.run(scalar_kernel)) << simd_target_name() << ", seed " << seed;
  }
  EXPECT_GT(unscaled, 100);
}

TEST(Kernel, EverySimdTargetMatchesTheScalarTwinExactly) {
  const std::string best = simd_target_name();
  ASSERT_TRUE(best != hwy::TargetName(HWY_SCALAR) && best != hwy::TargetName(HWY_EMU128));
  check_current_target();
#ifndef HWY_COMPILE_ONLY_STATIC
  for (std::int64_t rest = hwy::SupportedTargets() & ~(HWY_SCALAR | HWY_EMU128); rest != 0;
       rest &= rest - 1) {
    const std::int64_t target = rest & -rest;
    hwy::SetSupportedTargetsForTest(target);
    // One that was not compiled falls back to another.
    const std::string name = simd_target_name();
    if (name != best && name == hwy::TargetName(target)) check_current_target();
  }
  hwy::SetSupportedTargetsForTest(0);
#endif
}

TEST(Kernel, FixedPointIsWithinOneLevelOfFloats) {
  for (int seed = 0; seed < 1000; ++seed) {
    const Case test(seed, /*extreme=*/false);
    const auto fixed = test.run(scalar_kernel);
    const auto exact = test.run(float_kernel);
    ASSERT_TRUE(std::equal(fixed.begin(), fixed.end(), exact.begin(),
                           [](int a, int b) { return std::abs(a - b) <= 1; }))
        << "seed " << seed;
  }
}

TEST(Half, RoundsToNearestAndHalvesToEven) {
  EXPECT_EQ(pixel::float16_bits(1.0F), 0x3c00);
  EXPECT_EQ(pixel::float16_bits(-2.0F), 0xc000);
  EXPECT_EQ(pixel::float16_bits(1 + 0x1p-11F), 0x3c00);
  EXPECT_EQ(pixel::float16_bits(1 + 0x3p-11F), 0x3c02);
  EXPECT_EQ(pixel::float16_bits(0x1p-24F), 0x0001);
  EXPECT_EQ(pixel::float16_bits(65519.0F), 0x7bff);
  EXPECT_EQ(pixel::float16_bits(65520.0F), 0x7c00);
  EXPECT_EQ(pixel::bfloat16_bits(1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(pixel::bfloat16_bits(1 + 0x3p-8F), 0x3f82);
}

}  // namespace
}  // namespace stoker
