#pragma once

#include "dataset/manifests/dialect.h"
#include "dataset/manifests/text_table.h"
#include "stoker/storage.h"

namespace stoker {

TextTable read_delimited(const ByteSource& source, const Dialect& dialect);

}  // namespace stoker
