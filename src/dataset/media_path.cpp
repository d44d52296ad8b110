#include "dataset/media_path.h"

#include <filesystem>

#include "storage/location.h"

namespace stoker {

std::string absolute_root(const std::string& root) {
  if (is_url(root)) return root;
  return root.empty() ? std::filesystem::current_path() : std::filesystem::absolute(root);
}

std::string locate_media(const std::string& root, std::string_view cell) {
  if (cell.empty() || is_url(cell)) return std::string(cell);
  return std::filesystem::path(root) / cell;
}

}  // namespace stoker
