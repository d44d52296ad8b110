#pragma once

#include "stoker/dataset.h"
#include "stoker/storage.h"

namespace stoker {

/// The columns of a text manifest in any of its formats. Reads nothing but `source`.
NamedColumns read_manifest(const ByteSource& source, const OpenOptions& options);

/// Whether a file that starts like this is gzip, zstd, xz or bzip2.
bool is_compressed(std::string_view head);

/// `file_name` is Hugging Face's name for the path.
void offer_file_name_as_path(NamedColumns& columns);

/// Throws std::invalid_argument if an option for delimited text is set. `why` says what the source is
/// instead.
void refuse_table_options(const OpenOptions& options, std::string_view why);

}  // namespace stoker
