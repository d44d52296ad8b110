// The members of a tar archive, in its v7, ustar, GNU and pax forms.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

struct TarMember {
  std::string name;  ///< Without a leading "./".
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::string content;  ///< If it was asked for.
};

/// Whether a file that starts with these bytes starts with a sound header.
bool is_tar(std::string_view head);

/// The regular files in their order, with links as further names of theirs. Throws DataError.
std::vector<TarMember> read_tar(const ByteSource& source,
                                const std::function<bool(std::string_view name)>& wants_content);

}  // namespace stoker
