// Why a file is not a video, in words that tell its owner what to do.
#pragma once

#include <optional>
#include <string>

#include "stoker/storage.h"

namespace stoker {

/// What the file is instead, if its first bytes or its outline tell.
std::optional<std::string> diagnose_unreadable(const ByteSource& source);

}  // namespace stoker
