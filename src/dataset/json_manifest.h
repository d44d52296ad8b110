#pragma once

#include "dataset/text_table.h"
#include "stoker/storage.h"

namespace stoker {

/// JSON Lines or a JSON array, of objects or of paths. A nested value becomes a cell of JSON text.
TextTable read_json(const ByteSource& source);

}  // namespace stoker
