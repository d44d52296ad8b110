#include <cxxabi.h>
#include <nanobind/ndarray.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "bindings.h"
#include "stoker/interrupt.h"

namespace stoker::python {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kSignalInterval{100};

// Set while this thread is inside without_gil().
thread_local PyThreadState* released_thread = nullptr;

// Ctrl-C and its like. It is no std::exception, so nothing on its way keeps it for later.
struct Urgent {
  std::exception_ptr error;
};

// Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack, which would
// release Python objects without the GIL. Such a thread waits here for the process to end instead.
[[noreturn]] void wait_for_exit() {
  for (;;) ::pause();
}

void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  }
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = Code::Float;
  if (dtype == DType::kUint8) code = Code::UInt;
  if (dtype == DType::kInt64) code = Code::Int;
  if (dtype == DType::kBool) code = Code::Bool;
  if (dtype == DType::kBFloat16) code = Code::Bfloat;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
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

void without_gil(const std::function<void()>& work) {
  released_thread = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    std::optional<InterruptScope> scope;
    if (::syscall(SYS_gettid) == ::getpid()) {
      scope.emplace([due = Clock::now() + kSignalInterval]() mutable {
        // A system call that a signal has just ended may be about to block again.
        if (std::exchange(errno, 0) != EINTR && Clock::now() < due) return;
        with_gil([] {
          if (PyErr_CheckSignals() != 0) throw Urgent{std::make_exception_ptr(nb::python_error())};
        });
        due = Clock::now() + kSignalInterval;
      });
    }
    work();
  } catch (const Urgent& urgent) {
    failure = urgent.error;
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(std::exchange(released_thread, nullptr));
  if (failure) std::rethrow_exception(failure);
}

void with_gil(const std::function<void()>& work) {
  if (released_thread == nullptr) return work();
  take_gil(std::exchange(released_thread, nullptr));
  std::exception_ptr failure;
  try {
    work();
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  } catch (const nb::python_error& error) {
    failure = std::current_exception();
    if (!error.matches(PyExc_Exception)) failure = std::make_exception_ptr(Urgent{failure});
  } catch (...) {
    failure = std::current_exception();
  }
  released_thread = PyEval_SaveThread();
  if (failure) std::rethrow_exception(failure);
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
  return framework == Framework::kTorch ? share<nb::pytorch>(array) : share<nb::numpy>(array);
}

}  // namespace stoker::python
