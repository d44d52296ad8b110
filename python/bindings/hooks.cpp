// Python's functions within fields, and what they are shown.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <utility>

#include "bindings.h"
#include "stoker/context.h"

namespace stoker::python {
namespace {

// Getting the GIL back may take longer than a smaller copy does.
constexpr std::size_t kWorthReleasingBytes = std::size_t{4} << 20;

// `function` returns float64 of at most two axes.
Hook hook_of(const nb::object& function) {
  return [held = Held(function)](const Context& context) {
    return held.use([&](const nb::object& call) {
      keep_thread_state();
      const auto result =
          nb::cast<nb::ndarray<const double, nb::c_contig, nb::device::cpu>>(call(Context(context)));
      return Numbers{{result.data(), result.data() + result.size()},
                     result.ndim() == 2 ? std::optional(static_cast<int>(result.shape(0))) : std::nullopt};
    });
  };
}

// What the function returns may be its own to keep, so later stages get a copy.
Map map_of(const nb::object& function) {
  return {[held = Held(function)](const Array& pixels, const Context& context) {
    return held.use([&](const nb::object& call) {
      keep_thread_state();
      const auto result = nb::cast<nb::ndarray<const std::uint8_t, nb::c_contig, nb::device::cpu>>(
          call(to_python(pixels), Context(context)));
      Shape shape(result.shape_ptr(), result.shape_ptr() + result.ndim());
      if (static_cast<const void*>(result.data()) == pixels.data.get())
        return Array{DType::kUint8, shape, pixels.data};
      Array copy = Array::allocate(DType::kUint8, std::move(shape));
      const auto fill = [&] { std::memcpy(copy.data.get(), result.data(), copy.size_bytes()); };
      copy.size_bytes() < kWorthReleasingBytes ? fill() : without_gil(fill);
      return copy;
    });
  }};
}

}  // namespace

void bind_hooks(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<AudioInfo>(module, "AudioInfo")
      .def_ro("samples", &AudioInfo::samples)
      .def_ro("duration", &AudioInfo::duration)
      .def_ro("rate", &AudioInfo::rate)
      .def_ro("channels", &AudioInfo::channels)
      .def_ro("codec", &AudioInfo::codec);

  nb::class_<Context>(module, "Context")
      .def_ro("row", &Context::row)
      .def_ro("epoch", &Context::epoch)
      .def_prop_ro(
          "bucket", [](const Context& self) { return self.bucket; }, nb::rv_policy::copy)
      .def_ro("seed", &Context::seed)
      .def_prop_ro("location", [](const Context& self) { return to_python(self.location); })
      .def_ro("item", &Context::item)
      .def_ro("video", &Context::video)
      .def_ro("audio", &Context::audio)
      .def_ro("first_frame", &Context::first_frame)
      .def_ro("frame_count", &Context::frame_count)
      .def_ro("frames", &Context::frames)
      .def_prop_ro("size",
                   [](const Context& self) {
                     return self.size ? std::optional(std::pair(self.size->height, self.size->width))
                                      : std::nullopt;
                   })
      .def_ro("view", &Context::view);

  nb::class_<Variable>(module, "Variable")
      .def(
          "__init__",
          [](Variable* self, const nb::object& source, std::optional<int> op, std::string parameter) {
            Variable variable{{}, op, std::move(parameter)};
            if (nb::isinstance<nb::str>(source)) {
              variable.source = from_python(nb::str(source));
            } else {
              variable.source = hook_of(source);
            }
            new (self) Variable(std::move(variable));
          },
          "source"_a, "op"_a, "parameter"_a);

  nb::class_<Map>(module, "Map").def("__init__", [](Map* self, const nb::object& function) {
    new (self) Map(map_of(function));
  });
}

}  // namespace stoker::python
