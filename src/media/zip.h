// The members of a ZIP archive, stored or deflated, in few reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

/// A range of a file, which may be deflated.
struct StoredBytes {
  std::uint64_t offset = 0;
  std::uint64_t packed_size = 0;
  std::uint64_t size = 0;
  bool deflated = false;
  std::optional<std::uint32_t> crc;
};

struct ZipMember {
  std::string name;
  StoredBytes bytes;  ///< At the offset of its local header, until it is opened.
  int method = 0;
  bool encrypted = false;
};

/// From the central directory. `head` is the start of the file, which saves a read in a small one.
/// Throws DataError, as do the others.
std::vector<ZipMember> list_zip(const ByteSource& source, std::string_view head);

/// Where the member's data is. Its sizes are checked against what the file can hold.
StoredBytes open_zip_member(const ByteSource& source, const ZipMember& member, std::string_view head);

/// The first `size` unpacked bytes, or all if there are fewer.
std::string peek(const ByteSource& source, const StoredBytes& bytes, std::uint64_t size,
                 std::string_view head);

/// Fills `out` with the unpacked bytes after the first `skip`, whose CRC is `skipped_crc`. Checks the CRC of
/// the whole, if it has one; `out` must then reach to the end.
void unpack(const ByteSource& source, const StoredBytes& bytes, std::uint64_t skip, std::uint32_t skipped_crc,
            std::span<std::byte> out);

std::uint32_t crc_of(std::span<const std::byte> bytes, std::uint32_t before = 0);

}  // namespace stoker
