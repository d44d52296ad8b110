#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dataset/media_names.h"
#include "stoker/storage.h"

namespace stoker {

/// What a folder holds at any depth. Paths are relative to it, and sorted by their bytes, part by part.
struct FolderContents {
  struct File {
    std::string path;
    MediaKind kind = MediaKind::kNone;
    std::string caption;         ///< The path of the text file with the same stem, if there is one.
    std::string folder_caption;  ///< Likewise of the text file that is named after its folder.
  };
  std::vector<File> media;
  std::vector<std::string> metadata;
  std::vector<std::string> shards;  ///< Tar, Parquet and Arrow files, and those without an extension.
};

/// Follows symbolic links, leaves out hidden files, and opens no file. With `heed_metadata`, a folder that
/// has a metadata file is not looked into further. Nothing if a remote store has no such folder.
std::optional<FolderContents> walk_folder(const std::string& folder, const Storage& storage,
                                          bool heed_metadata);

}  // namespace stoker
