#pragma once

#include <string>

#include "dataset/folder_walk.h"
#include "stoker/dataset.h"

namespace stoker {

/// A row for each media file below `folder`, or the rows of its metadata files. Opens no media file.
/// The options must have a storage.
NamedColumns read_folder(const std::string& folder, FolderContents contents, const OpenOptions& options);

/// Through OpenOptions::table_reader. Throws DataError if there is none.
Dataset read_table(const TableSource& source, const OpenOptions& options);

}  // namespace stoker
