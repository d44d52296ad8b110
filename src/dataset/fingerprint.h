#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "stoker/dataset.h"

namespace stoker {

struct Fingerprint {
  std::uint64_t high = 0;
  std::uint64_t low = 0;
};

/// Saved resume states hold this value, so what is hashed must never change. docs/formats.md specifies it.
Fingerprint fingerprint_of(std::span<const std::string> names, std::span<const Column> columns);

}  // namespace stoker
