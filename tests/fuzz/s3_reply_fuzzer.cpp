// Whatever a server answers must be refused, or read as something that the client can act on.
#include <algorithm>
#include <cstdlib>

#include "storage/s3/s3_replies.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace stoker;
  const std::string_view xml(reinterpret_cast<const char*>(data), size);
  const S3Error error = parse_s3_error(xml);
  const std::string shown = error.code + error.message + error.region;
  if (std::any_of(shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; })) std::abort();
  if (const auto listing = parse_s3_listing(xml)) {
    for (const Storage::Object& object : listing->objects) {
      if (object.name.empty() || !shown.empty()) std::abort();
    }
  }
  parse_s3_field(xml, "InitiateMultipartUploadResult", "UploadId");
  return 0;
}
