// DLPack's description of an array.
#pragma once

#include <nanobind/ndarray.h>

#include "stoker/array.h"

namespace stoker::python {

nanobind::dlpack::dtype dlpack_type(DType dtype);

/// `_core.GpuArray`, which any consumer of DLPack can take.
struct GpuArray {
  Array array;
};

}  // namespace stoker::python
