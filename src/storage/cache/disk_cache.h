// Small records under the user's cache folder, shared between processes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace stoker {

/// $STOKER_CACHE_DIR, $XDG_CACHE_HOME/stoker or ~/.cache/stoker. Empty if none of them is set.
std::string cache_folder();

/// Any thread may use it. Nothing here fails: a full, read-only or damaged folder only loses records.
/// A record may come back cut short or altered, so it must carry a checksum of its own.
class DiskCache {
 public:
  /// The records written longest ago make way when they take more than about `max_bytes` in all.
  DiskCache(std::string folder, std::uint64_t max_bytes);

  std::optional<std::string> load(std::string_view name) const;
  void store(std::string_view name, std::string_view record) const;

 private:
  std::string path_of(std::string_view name) const;

  std::string folder_;
  std::uint64_t max_bytes_;
};

}  // namespace stoker
