// Why a file is not what it should be, in words that tell its owner what to do.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "stoker/errors.h"
#include "stoker/storage.h"

namespace stoker {

/// What the file is instead, if its first bytes or its outline tell. `wanted` is a noun, such as "image".
std::optional<std::string> diagnose_unreadable(const ByteSource& source, std::string_view wanted = "video");

/// How the reason begins when a file that was opened for its pictures has only sound.
constexpr std::string_view kAudioOnly = "is audio only";
inline bool is_audio_only(const DataError& error) { return error.reason().starts_with(kAudioOnly); }

}  // namespace stoker
