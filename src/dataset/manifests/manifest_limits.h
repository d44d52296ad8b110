// What a manifest may hold. Each limit is far above real use, and stops a wrong file from filling memory.
#pragma once

#include <cstddef>

namespace stoker {

/// One line, one row that spans lines, one JSON object or one caption.
constexpr std::size_t kMaxRowBytes = 16 << 20;
constexpr std::size_t kMaxColumns = 4096;
constexpr int kMaxJsonDepth = 64;
/// Keys that JSON rows lack: so many in all, and beyond that so many for each key that they have.
constexpr std::size_t kMaxGaps = 1 << 22;
constexpr std::size_t kMaxGapsPerValue = 64;

}  // namespace stoker
