// Telling Delta, Iceberg and Hudi tables from plain folders of Parquet files.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

bool is_iceberg_metadata(std::string_view name);

/// As in TableSource. Empty if the folder is no such table.
std::string table_format_of(const std::string& folder, const Storage& storage);

/// Throws DataError if any lies in such a table, since only its log knows which of its files are current.
void refuse_files_of_tables(const std::vector<std::string>& files,
                            const std::shared_ptr<const Storage>& storage);

}  // namespace stoker
