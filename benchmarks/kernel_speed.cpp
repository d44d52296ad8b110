// Times the fused kernel alone, in each instruction set and as its scalar twin, on the requests of
// docs/benchmarks.md.
#include <fmt/core.h>
#include <hwy/targets.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "transform/clip_writer.h"

namespace stoker {
namespace {

struct Request {
  const char* name;
  Size source;
  Size crop;
  Size output;
  DType dtype;
};

double best_microseconds(Kernel kernel, const KernelPlan& plan, const Picture& picture,
                         const FrameSlot& slot) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double, std::micro> best = std::chrono::hours(1);
  for (const auto end = Clock::now() + std::chrono::milliseconds(300); Clock::now() < end;) {
    const auto start = Clock::now();
    kernel(plan, picture, slot);
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return best.count();
}

// Those that this processor has and the kernel is built for, the best first.
std::vector<std::int64_t> simd_targets() {
  std::vector<std::int64_t> targets;
  for (std::int64_t rest = hwy::SupportedTargets() & ~(HWY_SCALAR | HWY_EMU128); rest != 0;
       rest &= rest - 1) {
    const std::int64_t target = rest & -rest;
    hwy::SetSupportedTargetsForTest(target);
    if (std::string_view(simd_target_name()) == hwy::TargetName(target)) targets.push_back(target);
  }
  return targets;
}

void measure(const Request& request, const std::vector<std::int64_t>& targets) {
  const std::ptrdiff_t width = request.source.width;
  std::vector<std::uint8_t> samples(3 * request.source.height * width);
  std::generate(samples.begin(), samples.end(),
                [random = Random(Key(0))]() mutable { return random.next(); });
  Picture picture{{request.source, 1, 1}};
  for (int p = 0; p < 3; ++p)
    picture.planes[p] = {&samples[p * samples.size() / 3], p == 0 ? width : width / 2};

  Geometry geometry(request.source);
  geometry.crop(0, 0, request.crop);
  geometry.resize(request.output, {});
  const KernelPlan plan = plan_kernel(picture.format, {}, geometry, {.dtype = request.dtype});
  const Array frame = Array::allocate(request.dtype, clip_shape(1, request.output, Layout::kTCHW));
  const FrameSlot slot{frame.data.get(), request.output.height * request.output.width, 1};
  fmt::print("| {} |", request.name);
  for (const std::int64_t target : targets) {
    hwy::SetSupportedTargetsForTest(target);
    fmt::print(" {:.0f} |", best_microseconds(simd_kernel, plan, picture, slot));
  }
  fmt::print(" {:.0f} |\n", best_microseconds(scalar_kernel, plan, picture, slot));
}

}  // namespace
}  // namespace stoker

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace stoker;
  const std::vector<std::int64_t> targets = simd_targets();
  fmt::print("| µs a frame |");
  for (const std::int64_t target : targets) fmt::print(" {} |", hwy::TargetName(target));
  fmt::print(" Scalar |\n");
  measure({"320p", {320, 568}, {280, 320}, {224, 224}, DType::kFloat32}, targets);
  measure({"720p", {720, 1280}, {630, 720}, {224, 224}, DType::kFloat32}, targets);
  measure({"uniform", {720, 1280}, {720, 1280}, {224, 224}, DType::kFloat32}, targets);
  measure({"dense", {720, 1280}, {720, 1280}, {480, 832}, DType::kFloat32}, targets);
  measure({"robot", {480, 640}, {480, 640}, {480, 640}, DType::kUint8}, targets);
}
