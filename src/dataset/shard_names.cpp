#include "dataset/shard_names.h"

#include <algorithm>

#include "base/text.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"

namespace stoker {

std::vector<std::string> shards_among(const std::vector<std::string>& names, std::string_view format,
                                      bool takes_bare_names) {
  const auto base_of = [](std::string_view name) { return name.substr(name.rfind('/') + 1); };
  std::vector<std::string> shards;
  for (const std::string& name : names) {
    // Spark keeps its unfinished work under such names.
    const bool is_private = name.starts_with('_') || name.find("/_") != std::string::npos;
    const bool is_bare = takes_bare_names && extension_of(name).empty() && !name.ends_with("$folder$") &&
                         !is_one_of(base_of(name), {"readme", "license", "notice"});
    if ((is_bare || shard_format_of(name) == format) && (format == "tar" || !is_private))
      shards.push_back(name);
  }
  // Hugging Face leaves the results of map() and shuffle() beside the data.
  const auto is_cache = [&](const std::string& name) { return base_of(name).starts_with("cache-"); };
  if (format == "arrow" && !std::all_of(shards.begin(), shards.end(), is_cache))
    std::erase_if(shards, is_cache);
  return shards;
}

bool may_illustrate(const std::vector<FolderContents::File>& media, std::string_view format,
                    std::size_t shards) {
  constexpr std::size_t kFew = 16;
  const auto is_picture = [](const FolderContents::File& file) {
    return file.kind == MediaKind::kImage || file.kind == MediaKind::kGif;
  };
  return media.size() <= std::max(shards, kFew) &&
         (format == "tar" || std::all_of(media.begin(), media.end(), is_picture));
}

std::string_view split_of(std::string_view path) {
  for (std::size_t start = 0;; ++start) {
    const std::string_view word = path.substr(start, path.find_first_of("/-_.", start) - start);
    if (names_split(word)) return word;
    if ((start = path.find_first_of("/-_.", start)) == std::string_view::npos) return {};
  }
}

std::string common_folder(const std::vector<std::string>& files) {
  std::string folder = folder_of(files.front());
  for (const std::string& file : files) {
    while (!file.starts_with(folder + '/') && folder != folder_of(folder)) folder = folder_of(folder);
  }
  return folder;
}

std::string home_of(const std::vector<std::string>& files, const std::string& opened) {
  std::string home = common_folder(files);
  while (home.size() > opened.size() && home.find('=', home.rfind('/') + 1) != std::string::npos)
    home = folder_of(home);
  return home.size() > opened.size() ? home : opened;
}

}  // namespace stoker
