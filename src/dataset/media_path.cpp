#include "dataset/media_path.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "base/text.h"
#include "dataset/manifests/encoding.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

using Parts = std::span<const std::string_view>;

bool exists(const std::string& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0;
}

std::string path_in(const std::string& folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", name);
}

bool has_drive(std::string_view cell) {
  return cell.size() > 2 && to_lower(cell[0]) >= 'a' && to_lower(cell[0]) <= 'z' && cell[1] == ':' &&
         (cell[2] == '\\' || cell[2] == '/');
}

bool is_windows_absolute(std::string_view cell) { return has_drive(cell) || cell.starts_with('\\'); }

std::vector<std::string_view> parts_of(std::string_view path) {
  std::vector<std::string_view> parts;
  while (!path.empty()) {
    const std::size_t end = std::min(path.find_first_of("/\\"), path.size());
    if (end > 0 && path.substr(0, end) != ".") parts.push_back(path.substr(0, end));
    path.remove_prefix(std::min(end + 1, path.size()));
  }
  return parts;
}

// Tries spellings instead of listing the folder, which may hold a million files.
std::optional<std::string> find_child(const std::string& folder, std::string_view name) {
  if (std::string path = path_in(folder, name); exists(path)) return path;
  if (is_ascii(name)) return std::nullopt;
  const std::string whole_letters = composed(name);
  std::vector<std::string> spellings{whole_letters, decomposed(name)};
  // A listing of names that are Windows-1252 on disk was turned into UTF-8 when it was read.
  std::string_view rest = whole_letters;
  if (std::string legacy; Transcoder("UTF-8", "CP1252").convert(rest, legacy) && rest.empty())
    spellings.push_back(legacy);
  for (const std::string& spelling : spellings) {
    if (std::string path = path_in(folder, spelling); exists(path)) return path;
  }
  return std::nullopt;
}

std::optional<std::string> find_below(std::string folder, Parts parts) {
  for (const std::string_view part : parts) {
    std::optional<std::string> child = find_child(folder, part);
    if (!child) return std::nullopt;
    folder = std::move(*child);
  }
  return folder;
}

// The files were copied here from some folder along the path. The first part that the root holds says
// from which; to try later parts as well could put a namesake in place of a missing file.
std::optional<std::string> find_windows_path(const std::string& root, std::string_view cell) {
  const std::vector<std::string_view> all = parts_of(cell);
  const Parts parts = Parts(all).subspan(has_drive(cell) ? 1 : 0);
  for (std::size_t first = 0; first < parts.size(); ++first) {
    if (!find_child(root, parts[first])) continue;
    if (auto found = find_below(root, parts.subspan(first))) return found;
    // Unless the part only names the root itself, as in data/data.
    if (!root.ends_with(path_in("", parts[first]))) break;
  }
  // Where the Windows Subsystem for Linux mounts drives.
  return has_drive(cell) ? find_below(std::string("/mnt/") + to_lower(cell[0]), parts) : std::nullopt;
}

// Object stores know neither "." nor "..", and there is no trying other spellings.
std::string locate_remote(std::string root, std::string_view cell) {
  std::string path;
  for (const std::string_view part : parts_of(cell)) {
    if (part != "..") {
      path = path.empty() ? std::string(part) : path_in(path, part);
    } else if (path.empty()) {
      root = folder_of(root);
    } else {
      path.resize(path.rfind('/') == std::string::npos ? 0 : path.rfind('/'));
    }
  }
  return join_location(root, path);
}

}  // namespace

std::string_view path_of(std::string_view location) {
  return scheme_of(location).starts_with("http") ? location.substr(0, location.find('?')) : location;
}

std::string folder_of(std::string_view location) {
  if (!is_remote(location)) return std::filesystem::path(location).parent_path();
  const std::string_view path = path_of(location);
  const std::size_t slash = path.rfind('/');
  return std::string(slash < path.find("://") + 3 ? path : path.substr(0, slash));
}

std::string absolute_root(const std::string& root) {
  if (is_remote(root))
    return root.ends_with('/') && !root.ends_with("//") ? root.substr(0, root.size() - 1) : root;
  if (root.empty()) return std::filesystem::current_path();
  // ".." stays, since it may follow a symbolic link.
  std::filesystem::path tidy;
  for (const auto& part : std::filesystem::absolute(local_path(root))) {
    if (!part.empty() && part != ".") tidy /= part;
  }
  return tidy;
}

bool is_relative(std::string_view cell) {
  return !cell.empty() && !cell.starts_with('/') && !is_url(cell) && !is_windows_absolute(cell);
}

std::string locate_media(const std::string& root, std::string_view cell) {
  if (cell.empty() || is_url(cell)) return std::string(cell);
  if (is_remote(root) && is_relative(cell)) return locate_remote(root, cell);
  std::string plain = cell.starts_with('/') ? std::string(cell) : path_in(root, cell);
  const bool has_one_spelling =
      is_ascii(cell) && cell.find('\\') == std::string_view::npos && !has_drive(cell);
  if (has_one_spelling || exists(plain)) return plain;
  if (!is_windows_absolute(cell))
    return find_below(cell.starts_with('/') ? "/" : root, parts_of(cell)).value_or(plain);
  if (auto found = find_windows_path(root, cell)) return *found;
  throw DataError(
      std::string(cell),
      fmt::format("no such file: it is a Windows path, and its end is not found in {}; pass root= with the "
                  "folder that the files were copied to",
                  without_secrets(root)));
}

}  // namespace stoker
