// Handing a GPU's memory over through DLPack.
#include "stoker/gpu.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <cstdint>

#include "bindings.h"
#include "device/memory.h"
#include "dlpack.h"

namespace stoker::python {
namespace {

constexpr const char* kUnconsumed = "dltensor";
constexpr std::int64_t kUnknownStream = -1;

// DLManagedTensor, and what it keeps. Unlike nanobind's own, its deleter needs no GIL.
struct Export {
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Export*) = [](Export* self) { delete self; };
  Array array;
  Shape strides;
};

cuda::Stream stream_of(std::uintptr_t handle) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has it as a number.
  return reinterpret_cast<cuda::Stream>(handle == 0 ? cuda::kLegacyStream : handle);
}

nb::object export_to(const GpuArray& self, std::optional<std::int64_t> stream, const nb::kwargs&) {
  if (stream != kUnknownStream)
    without_gil([&] { record_stream(self.array, stream_of(stream.value_or(0))); });
  auto exported = std::make_unique<Export>(Export{.array = self.array});
  Array& array = exported->array;
  exported->strides.assign(array.shape.size(), 1);
  for (std::size_t axis = array.shape.size(); axis > 1; --axis)
    exported->strides[axis - 2] =
        exported->strides[axis - 1] * std::max<std::int64_t>(array.shape[axis - 1], 1);
  exported->tensor = {.data = array.data.get(),
                      .device = {nb::device::cuda::value, array.gpu.value_or(0)},
                      .ndim = static_cast<std::int32_t>(array.shape.size()),
                      .dtype = dlpack_type(array.dtype),
                      .shape = array.shape.data(),
                      .strides = exported->strides.data()};
  // A consumer renames the capsule, and then calls the deleter itself.
  PyObject* capsule = PyCapsule_New(exported.get(), kUnconsumed, [](PyObject* gone) {
    if (PyCapsule_IsValid(gone, kUnconsumed) != 0)
      delete static_cast<Export*>(PyCapsule_GetPointer(gone, kUnconsumed));
  });
  if (capsule == nullptr) throw nb::python_error();
  exported.release();  // NOLINT(bugprone-unused-return-value): the capsule has it.
  return nb::steal(capsule);
}

// The stream that takes it waits for the copy, and the host does not.
GpuArray upload(const nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>& bytes,
                int gpu) {
  return released([&] {
    Stream stream(Gpu::get(gpu));
    GpuMemory& memory = stream.gpu().memory();
    Array array = memory.allocate(DType::kUint8, {static_cast<std::int64_t>(bytes.size())});
    stream.use(array.data.get());  // With no bytes to copy, the mark would come before the allocation.
    stream.upload(array.data.get(), bytes.data(), bytes.size());
    // The caller may change the bytes as soon as this returns, and those in a batch's own slot are not
    // staged.
    if (memory.owns(bytes.data())) stream.wait();
    memory.publish(array.data.get(), stream.mark());
    return GpuArray{std::move(array)};
  });
}

}  // namespace

void bind_gpu(nb::module_& module) {
  nb::class_<GpuArray>(module, "GpuArray")
      .def("__dlpack__", export_to, nb::kw_only(), nb::arg("stream") = nb::none(), nb::arg("options"),
           nb::sig("def __dlpack__(self, *, stream: int | None = None, **options: object) -> object"))
      .def("__dlpack_device__", [](const GpuArray& self) {
        return std::pair(nb::device::cuda::value, self.array.gpu.value_or(0));
      });
  module.def("current_gpu", [] { return released(Gpu::current_number); });
  module.def("upload", upload);
  module.def("record_stream", [](int gpu, std::uintptr_t address, std::uintptr_t stream) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): as above.
    const auto* memory = reinterpret_cast<const void*>(address);
    return released([&] { return Gpu::get(gpu).memory().record_stream(memory, stream_of(stream)); });
  });
}

}  // namespace stoker::python
