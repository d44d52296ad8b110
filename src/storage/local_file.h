// Reading one local file.
#pragma once

#include <sys/stat.h>

#include <memory>
#include <string>

#include "stoker/stores.h"
#include "storage/descriptor.h"

namespace stoker {

/// What LocalReads::kBulk counts as long.
constexpr std::size_t kBulkBytes = 1 << 20;

std::shared_ptr<ByteSource> open_local_file(std::string path, LocalReads reads);

/// The regular file that `file` is open on, read through the page cache.
std::shared_ptr<ByteSource> adopt_local_file(Descriptor file, std::string name);

std::string version_of(const struct stat& status);

}  // namespace stoker
