// Reading into a GPU's memory.
//
// Note: direct reads. cuFile lets a drive or a network card write there without passing through the host.
// Where it cannot, it quietly copies through host memory instead, so it is used only if its kernel module is
// loaded and says that it serves the file's kind of file system. STOKER_CUFILE=always or =never overrides
// that.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/gpu.h"
#include "stoker/storage.h"

namespace stoker {

enum class DeviceRead {
  kCuFile,
  kStaged,  ///< Into one pinned buffer while the other is being copied.
};

/// Whether read_to_device() will try cuFile for so many bytes of this source.
bool suits_cufile(const Gpu& gpu, const ByteSource& source, std::uint64_t size);

/// Fills device memory with a range that lies within the source, and returns once the bytes are there.
/// Throws as ByteSource::read_many(), and DeviceError.
DeviceRead read_to_device(const ByteSource& source, ByteRange range, std::byte* to, Stream& stream);

}  // namespace stoker
