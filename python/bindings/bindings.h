// What the binding files share.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <string>
#include <string_view>

#include "stoker/array.h"

namespace stoker::python {

namespace nb = nanobind;

void bind_dataset(nb::module_& module);
void bind_fields(nb::module_& module);
void bind_video_reader(nb::module_& module);
void bind_loader(nb::module_& module);

/// Runs `work` with the GIL released. On the main thread, Ctrl-C interrupts it.
void without_gil(const std::function<void()>& work);

/// Runs `work` with the GIL held, on a thread that has it or is inside without_gil().
void with_gil(const std::function<void()>& work);

/// Text and file names cross as UTF-8, and bytes that are not UTF-8 survive the round trip.
nb::str to_python(std::string_view text);
std::string from_python(const nb::str& text);

enum class Framework { kNumpy, kTorch };

/// Shares the array's memory.
nb::object to_python(const Array& array, Framework framework = Framework::kNumpy);

}  // namespace stoker::python
