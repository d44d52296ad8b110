// Times the fused kernel alone, beside its scalar twin, on the requests of docs/benchmarks.md.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>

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

void measure(const Request& request) {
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
  const double simd = best_microseconds(simd_kernel, plan, picture, slot);
  fmt::print("| {} | {:.0f} | {:.0f}× |\n", request.name, simd,
             best_microseconds(scalar_kernel, plan, picture, slot) / simd);
}

}  // namespace
}  // namespace stoker

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace stoker;
  fmt::print("| Request | {}, µs a frame | Over scalar |\n|---|---|---|\n", simd_target_name());
  measure({"320p", {320, 568}, {280, 320}, {224, 224}, DType::kFloat32});
  measure({"720p", {720, 1280}, {630, 720}, {224, 224}, DType::kFloat32});
  measure({"uniform", {720, 1280}, {720, 1280}, {224, 224}, DType::kFloat32});
  measure({"dense", {720, 1280}, {720, 1280}, {480, 832}, DType::kFloat32});
  measure({"robot", {480, 640}, {480, 640}, {480, 640}, DType::kUint8});
}
