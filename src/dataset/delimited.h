#pragma once

#include "dataset/dialect.h"
#include "dataset/text_table.h"
#include "stoker/storage.h"

namespace stoker {

TextTable read_delimited(const ByteSource& source, const Dialect& dialect);

}  // namespace stoker
