#include "storage/device_reads.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "base/meter.h"
#include "device/memory.h"
#include "stoker/interrupt.h"
#include "storage/cufile.h"
#include "storage/local_file.h"

namespace stoker {
namespace {

// Below this, registering the file takes longer than a copy.
constexpr std::uint64_t kMinDirectBytes = 1 << 20;
constexpr std::uint64_t kDirectPieceBytes = 64 << 20;
constexpr std::uint64_t kStagedPieceBytes = 8 << 20;

struct CuFile {
  cufile::Library api;
  /// Nothing if every file is to be tried.
  std::optional<unsigned> served;
};

std::optional<CuFile> open_cufile(const Gpu& gpu) {
  const char* variable = std::getenv("STOKER_CUFILE");
  const std::string_view setting = variable != nullptr && *variable != '\0' ? variable : "auto";
  if (setting != "auto" && setting != "always" && setting != "never")
    throw std::invalid_argument(
        fmt::format("STOKER_CUFILE must be auto, always or never, not '{}'", setting));
  // Merely opening it takes a while, and leaves a log in the working directory.
  if (setting == "never" || (setting == "auto" && ::access("/proc/driver/nvidia-fs", F_OK) != 0)) return {};
  const char* path = std::getenv("STOKER_CUFILE_LIBRARY");
  void* library = ::dlopen(path != nullptr && *path != '\0' ? path : "libcufile.so.0", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {};
  CuFile opened;
#define STOKER_FIND(name, ...)                                                            \
  opened.api.name = reinterpret_cast<decltype(opened.api.name)>(::dlsym(library, #name)); \
  if (opened.api.name == nullptr) return {};
  STOKER_CUFILE_FUNCTIONS(STOKER_FIND)
#undef STOKER_FIND
  const Gpu::Scope scope(gpu);
  if (opened.api.cuFileDriverOpen().error != 0) return {};
  if (setting == "always") return opened;
  std::array<cufile::Properties, 4> properties{};  // Later versions may fill in more.
  if (opened.api.cuFileDriverGetProperties(properties.data()).error != 0) return {};
  opened.served = properties[0].kernel_module.served;
  return opened;
}

const std::optional<CuFile>& the_cufile(const Gpu& gpu) {
  static const std::optional<CuFile> opened = open_cufile(gpu);
  return opened;
}

// The ways of which cuFile must serve one, for a file system with this magic number.
unsigned ways_to(std::uint32_t file_system) {
  switch (file_system) {
    case 0xef53:      // ext4
    case 0x58465342:  // XFS
      return 1 << cufile::kNvme | 1 << cufile::kNvmeOf | 1 << cufile::kScsi;
    case 0x0bd00bd0:
      return 1 << cufile::kLustre;
    case 0x18031977:
      return 1 << cufile::kWeka;
    case 0x6969:
      return 1 << cufile::kNfs;
    case 0x47504653:
      return 1 << cufile::kGpfs;
    case 0x19830326:
      return 1 << cufile::kBeeGfs;
    default:
      return 0;
  }
}

// Open only if the source is the whole of a local file, and that has not been replaced.
Descriptor open_for_cufile(const Gpu& gpu, const ByteSource& source, std::uint64_t size) {
  if (size < kMinDirectBytes || !the_cufile(gpu)) return Descriptor();
  const ByteSource::Identity identity = source.identity();
  if (!identity.location.starts_with('/')) return Descriptor();
  Descriptor file(::open(identity.location.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
  struct stat status {};
  struct statfs file_system {};
  if (!file || ::fstat(file.get(), &status) != 0 || ::fstatfs(file.get(), &file_system) != 0)
    return Descriptor();
  const std::optional<unsigned> served = the_cufile(gpu)->served;
  const bool is_served = !served || (*served & ways_to(static_cast<std::uint32_t>(file_system.f_type))) != 0;
  const bool is_same =
      version_of(status) == identity.version && std::cmp_equal(status.st_size, source.size());
  return is_served && is_same ? std::move(file) : Descriptor();
}

// False after any failure. An ordinary read then succeeds, or says what is wrong.
bool read_directly(const Descriptor& file, ByteRange range, std::byte* to, Stream& stream) {
  const cufile::Library& api = the_cufile(stream.gpu())->api;
  // cuFile belongs to no stream, so the memory must be there before it starts.
  stream.use(to);
  stream.wait();
  const ActivityScope reading(Activity::kStorage);
  const Gpu::Scope scope(stream.gpu());
  cufile::File description{.handle = {file.get()}};
  void* handle = nullptr;
  if (api.cuFileHandleRegister(&handle, &description).error != 0) return false;
  const std::unique_ptr<void, void (*)(void*)> registered(handle, api.cuFileHandleDeregister);
  for (std::uint64_t done = 0; done < range.size;) {
    poll_interrupt();
    const ssize_t count = api.cuFileRead(handle, to + done, std::min(range.size - done, kDirectPieceBytes),
                                         static_cast<off_t>(range.offset + done), 0);
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

void read_through_host(const ByteSource& source, ByteRange range, std::byte* to, Stream& stream) {
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    Event copied;
  };
  std::array<Buffer, 2> buffers;
  for (std::uint64_t done = 0, turn = 0; done < range.size; done += kStagedPieceBytes, ++turn) {
    poll_interrupt();
    const std::size_t size = std::min(range.size - done, kStagedPieceBytes);
    Buffer& buffer = buffers[turn % buffers.size()];
    if (!buffer.memory) buffer.memory = stream.gpu().memory().pinned(size);
    {
      const ActivityScope copying(Activity::kTransfer);
      buffer.copied.wait();
    }
    const ByteSource::Read read{range.offset + done, {buffer.memory.get(), size}};
    source.read_many({&read, 1});
    stream.copy(to + done, buffer.memory.get(), size);
    buffer.copied = stream.mark();
  }
  const ActivityScope copying(Activity::kTransfer);
  stream.wait();
}

}  // namespace

bool suits_cufile(const Gpu& gpu, const ByteSource& source, std::uint64_t size) {
  return static_cast<bool>(open_for_cufile(gpu, source, size));
}

DeviceRead read_to_device(const ByteSource& source, ByteRange range, std::byte* to, Stream& stream) {
  const Descriptor file = open_for_cufile(stream.gpu(), source, range.size);
  if (file && read_directly(file, range, to, stream)) {
    count_bytes(Count::kCuFileBytes, range.size);
    count_bytes(Count::kBytesRead, range.size);
    return DeviceRead::kCuFile;
  }
  read_through_host(source, range, to, stream);
  count_bytes(Count::kStagedBytes, range.size);
  return DeviceRead::kStaged;
}

}  // namespace stoker
