#include <nanobind/ndarray.h>

#include <stdexcept>
#include <vector>

#include "bindings.h"
#include "dlpack.h"

namespace stoker::python {
namespace {

nb::dlpack::dtype_code dlpack_code(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  switch (dtype) {
    case DType::kUint8:
    case DType::kUint16:
    case DType::kUint32:
    case DType::kUint64:
      return Code::UInt;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kInt32:
    case DType::kInt64:
      return Code::Int;
    case DType::kComplex64:
    case DType::kComplex128:
      return Code::Complex;
    case DType::kBool:
      return Code::Bool;
    case DType::kBFloat16:
      return Code::Bfloat;
    case DType::kFloat16:
    case DType::kFloat32:
    case DType::kFloat64:
      break;
  }
  return Code::Float;
}

template <typename Kind>
nb::object share(const Array& array) {
  using Memory = std::shared_ptr<std::byte>;
  const nb::capsule owner(new Memory(array.data),
                          [](void* held) noexcept { delete static_cast<Memory*>(held); });
  const std::vector<std::size_t> shape(array.shape.begin(), array.shape.end());
  return nb::ndarray<Kind>(array.data.get(), shape.size(), shape.data(), owner, nullptr,
                           dlpack_type(array.dtype), nb::device::cpu::value)
      .cast();
}

}  // namespace

nb::dlpack::dtype dlpack_type(DType dtype) {
  return {static_cast<std::uint8_t>(dlpack_code(dtype)), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

nb::str to_python(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string from_python(const nb::str& text) {
  PyObject* encoded = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
  if (encoded == nullptr) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

nb::object to_python(const Array& array, Framework framework) {
  if (array.gpu) return nb::module_::import_("torch").attr("from_dlpack")(GpuArray{array});
  if (framework == Framework::kTorch) return share<nb::pytorch>(array);
  if (array.dtype != DType::kBFloat16) return share<nb::numpy>(array);
  if (framework == Framework::kNumpy)
    throw std::invalid_argument("NumPy has no bfloat16: pass framework='torch' or 'jax'");
  const nb::object bits = share<nb::numpy>({DType::kUint16, array.shape, array.data});
  return bits.attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
}

}  // namespace stoker::python
