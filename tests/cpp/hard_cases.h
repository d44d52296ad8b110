#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

/// `name` is "ok/..." or "bad/...". The files are made when they are first asked for.
inline std::string hard_case(const std::string& name) {
  static const std::string folder = [] {
    const std::unique_ptr<FILE, int (*)(FILE*)> script(
        popen("'" STOKER_MEDIA_TOOLS "/ensure_hard_cases.sh'", "r"), pclose);
    std::array<char, 4096> line{};
    if (!script || std::fgets(line.data(), line.size(), script.get()) == nullptr) {
      throw std::runtime_error("the hard cases could not be made");
    }
    const std::string text = line.data();
    return text.substr(0, text.size() - 1);
  }();
  return folder + "/" + name;
}

inline std::vector<std::string> hard_cases(const std::string& kind) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(hard_case(kind)))
    paths.push_back(entry.path());
  std::sort(paths.begin(), paths.end());
  return paths;
}

inline std::string content_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::shared_ptr<ByteSource> source_of(std::string content) {
  const auto owner = std::make_shared<std::string>(std::move(content));
  return memory_source(std::as_bytes(std::span(*owner)), owner);
}

}  // namespace stoker
