// Arrays in a GPU's memory. NVIDIA's driver is loaded when one is first asked for.
//
// Note: stream rules. A batch is whole on the device when next() returns it, so any stream may read it. Its
// memory is reused once the last copy of its Array has gone and the streams that were recorded for it have
// done the work that they had by then.
#pragma once

#include "stoker/array.h"

namespace stoker {

/// Says that `stream`, a CUstream or cudaStream_t, has or will have work on the array. The stream must
/// outlive the array, and cannot be the per-thread default one. Does nothing for an array on the host.
void record_stream(const Array& array, void* stream);

}  // namespace stoker
