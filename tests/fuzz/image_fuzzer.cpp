// Any bytes are no image, a bad image, or a picture of the size that the probe gave.
#include <cstdlib>

#include "media/image.h"
#include "stoker/errors.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace stoker;
  const auto source = memory_source(std::as_bytes(std::span(data, size)), nullptr);
  try {
    const std::optional<ImageHeader> header = probe_image(source);
    if (!header) return 0;
    const auto [height, width] = header->stored_size;
    if (std::int64_t{height} * width > 1 << 20) return 0;
    const Region lower_half{height / 2, 0, height, width};
    decode_image(
        source, [&](const PictureFormat&) { return lower_half; },
        [&](const Picture& picture) {
          if (picture.format.size != header->stored_size) std::abort();
        });
  } catch (const DataError&) {
    return 0;
  }
  return 0;
}
