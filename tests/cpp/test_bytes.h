// Bytes to store, and to read back, as strings that a failed test can print.
#pragma once

#include <random>
#include <span>
#include <string>

#include "stoker/storage.h"

namespace stoker {

inline std::string noise(std::size_t size) {
  std::minstd_rand random(size);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

inline std::string read_back(const ByteSource& source, std::uint64_t offset, std::size_t size) {
  std::string text(size, '?');
  text.resize(source.read_at(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

}  // namespace stoker
