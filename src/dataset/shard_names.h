// What the names of tar, Parquet and Arrow files tell: which hold rows, of which split, and where.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dataset/folder_walk.h"

namespace stoker {

/// Those of a folder's files that hold its rows in this format. Hive and Athena write no extensions.
std::vector<std::string> shards_among(const std::vector<std::string>& names, std::string_view format,
                                      bool takes_bare_names);

/// Whether the media beside shards are so few that they may only illustrate them.
bool may_illustrate(const std::vector<FolderContents::File>& media, std::string_view format,
                    std::size_t shards);

/// From "train/0.tar" or "data/imagenet-train-00000.parquet". Empty if it names none.
std::string_view split_of(std::string_view path);

/// The deepest folder that holds them all.
std::string common_folder(const std::vector<std::string>& files);
/// The folder that holds all the files of a table, or the one above its partitions.
std::string home_of(const std::vector<std::string>& files, const std::string& opened);

}  // namespace stoker
