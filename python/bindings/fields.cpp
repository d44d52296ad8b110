#include "stoker/fields.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace stoker::python {
namespace {

using std::optional;
using Range = std::array<double, 2>;
using Colour = std::array<double, 3>;

// Python builds each spec from its members, in order, and it is checked as it is built.
template <typename Spec, typename... Members>
void bind_spec(nb::module_& module, const char* name) {
  nb::class_<Spec>(module, name).def("__init__", [](Spec* self, Members... members) {
    Spec spec{std::move(members)...};
    if constexpr (requires { validate(spec); }) validate(spec);
    new (self) Spec(std::move(spec));
  });
}

}  // namespace

void bind_fields(nb::module_& module) {
  nb::enum_<Position>(module, "Position")
      .value("random", Position::kRandom)
      .value("start", Position::kStart)
      .value("center", Position::kCenter)
      .value("spread", Position::kSpread)
      .value("three", Position::kThree)
      .value("ten", Position::kTen);
  nb::enum_<Pad>(module, "Pad")
      .value("repeat_last", Pad::kRepeatLast)
      .value("loop", Pad::kLoop)
      .value("zeros", Pad::kZeros)
      .value("error", Pad::kError);
  nb::enum_<Filter>(module, "Filter")
      .value("bilinear", Filter::kBilinear)
      .value("bicubic", Filter::kBicubic)
      .value("area", Filter::kArea)
      .value("lanczos", Filter::kLanczos)
      .value("nearest", Filter::kNearest);
  nb::enum_<Layout>(module, "Layout")
      .value("TCHW", Layout::kTCHW)
      .value("THWC", Layout::kTHWC)
      .value("CTHW", Layout::kCTHW);
  nb::enum_<DType>(module, "DType")
      .value("uint8", DType::kUint8)
      .value("float32", DType::kFloat32)
      .value("float16", DType::kFloat16)
      .value("bfloat16", DType::kBFloat16);
  nb::enum_<VideoDecoder>(module, "VideoDecoder")
      .value("cpu", VideoDecoder::kCpu)
      .value("nvdec", VideoDecoder::kNvdec);
  nb::enum_<Framework>(module, "Framework")
      .value("numpy", Framework::kNumpy)
      .value("torch", Framework::kTorch)
      .value("jax", Framework::kJax);

  bind_spec<Size, int, int>(module, "Size");
  bind_spec<Resampling, Filter, bool>(module, "Resampling");
  bind_spec<Clip, int, int, optional<double>, Position, Pad, int>(module, "Clip");
  bind_spec<Segments, int, Position, Pad>(module, "Segments");
  bind_spec<Uniform, optional<int>, optional<double>, optional<int>, optional<int>, int>(module, "Uniform");
  bind_spec<At, std::vector<std::int64_t>, std::vector<double>, Pad, std::vector<double>, optional<double>,
            optional<int>>(module, "At");
  bind_spec<Resize, optional<Size>, optional<int>, optional<Size>, Resampling>(module, "Resize");
  bind_spec<Crop, Size, Position>(module, "Crop");
  bind_spec<RandomResizedCrop, Size, Range, Range, Resampling>(module, "RandomResizedCrop");
  bind_spec<Flip, double>(module, "Flip");
  bind_spec<OutputFormat, Layout, DType, Colour, Colour>(module, "OutputFormat");
  bind_spec<Box, double, double, double, double>(module, "Box");
  bind_spec<ColorJitter, Range, Range, Range, Range>(module, "ColorJitter");

  using Seconds = optional<double>;
  using Name = optional<std::string>;
  using Variables = std::vector<Variable>;
  bind_spec<Video, std::string, optional<Frames>, std::vector<Op>, OutputFormat, Variables, Seconds, Seconds,
            int, Name, double, Name, VideoDecoder>(module, "Video");
  bind_spec<Image, std::string, std::vector<Op>, OutputFormat, Variables, int, Name>(module, "Image");
  bind_spec<Audio, std::string, optional<int>, optional<int>, Seconds, Seconds, Seconds, Name, Variables>(
      module, "Audio");
  bind_spec<Tensor, std::string, Name>(module, "Tensor");
}

}  // namespace stoker::python
