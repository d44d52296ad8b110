// Many reads of one file in flight at once, from one thread.
#pragma once

#include <span>
#include <string>

#include "stoker/storage.h"

namespace stoker {

/// Fills every `out` through io_uring, or one by one where the kernel or a container forbids that. With
/// `direct`, the file has O_DIRECT, and what is not aligned goes through buffers that are.
/// False if the file ends too early. Throws StorageError, which calls the file `name`.
bool read_batch(int file, bool direct, std::span<const ByteSource::Read> reads, const std::string& name);

/// Whether read_batch() gets its io_uring in this process.
bool has_io_uring();

}  // namespace stoker
