// An object that is read by ranged GETs, from S3 or any web server.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "storage/http/http_calls.h"

namespace stoker {

/// Learns the object's size and version while it reads its start into `first`. `location` is for its
/// Identity. With `try_head`, no byte is fetched when `first` is empty.
std::shared_ptr<ByteSource> open_http_source(std::shared_ptr<const HttpTarget> target, std::string location,
                                             std::span<std::byte> first, bool try_head);

/// An ETag as a version: the same from a header and from a listing.
std::string version_of_etag(std::string_view etag);

}  // namespace stoker
