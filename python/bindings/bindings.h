// What the binding files share.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/array.h"

namespace stoker {
class Storage;
struct StorageOptions;
}  // namespace stoker

namespace stoker::python {

namespace nb = nanobind;

/// `_core.Storage`.
struct StorageHandle {
  std::shared_ptr<const Storage> storage;
  std::shared_ptr<const StorageOptions> options;
};

void bind_storage(nb::module_& module);
void bind_volume(nb::module_& module);
void bind_dataset(nb::module_& module);
void bind_hooks(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_scan(nb::module_& module);
void bind_fields(nb::module_& module);
void bind_video_reader(nb::module_& module);
void bind_gpu(nb::module_& module);
void bind_stats(nb::module_& module);
void bind_loader(nb::module_& module);
void bind_pack(nb::module_& module);
void bind_checkpoint(nb::module_& module);
void bind_doctor(nb::module_& module);
void bind_mount(nb::module_& module);

/// Runs `work` with the GIL released. On the main thread, Ctrl-C interrupts it.
void without_gil(const std::function<void()>& work);

/// What `work` returns, computed with the GIL released.
template <typename Work>
auto released(const Work& work) {
  decltype(work()) result{};
  without_gil([&] { result = work(); });
  return result;
}

/// Runs `work` with the GIL held, on any thread. One that gets here while Python is ending never returns.
/// A Python exception leaves as a C++ one that any thread may drop, and is raised again in Python.
void with_gil(const std::function<void()>& work);

/// A Python object that any thread may copy, call and drop, without the GIL.
class Held {
 public:
  explicit Held(nb::object object);

  /// Needs the GIL.
  const nb::object& get() const { return *object_; }

  /// What `use(object)` returns, computed with the GIL held.
  template <typename Use>
  auto use(Use use) const {
    std::optional<decltype(use(*object_))> result;
    with_gil([&] { result.emplace(use(*object_)); });
    return std::move(*result);
  }

 private:
  std::shared_ptr<nb::object> object_;
};

/// A Python exception on its way through C++.
struct PythonFailure : std::exception {
  explicit PythonFailure(Held raised) : exception(std::move(raised)) {}
  const char* what() const noexcept override { return "a Python function raised an exception"; }

  Held exception;
};

/// Within with_gil(), makes this thread's `threading.local` values last until it ends. It then needs the GIL
/// to end, so it must not be joined by a thread that holds the GIL.
void keep_thread_state();

/// Makes the threads that Stoker started stay out of Python once it begins to end.
void watch_for_exit();

/// Text and file names cross as UTF-8, and bytes that are not UTF-8 survive the round trip.
nb::str to_python(std::string_view text);
std::string from_python(const nb::str& text);
inline std::string text_of(nb::handle value) { return from_python(nb::cast<nb::str>(value)); }

/// JAX is given NumPy arrays, with the bfloat16 that it brings along.
enum class Framework { kNumpy, kTorch, kJax };

/// Shares the array's memory. One on a GPU becomes torch's, and is recorded for torch's current stream.
nb::object to_python(const Array& array, Framework framework = Framework::kNumpy);

}  // namespace stoker::python
