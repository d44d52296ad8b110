// Making all the clips that come from one piece of footage, with whichever decoder and in whichever memory.
#pragma once

#include <span>

#include "sample/clip_maker.h"

namespace stoker {

class Nvdec;

/// The plans share their footage and their decoder. With `nvdec`, the targets' values may be on its GPU, and
/// are whole there on return. What the card cannot decode goes to the CPU, which also has the last word on
/// damage.
void make_clips(std::span<const ClipTarget> targets, const Storage& storage, Nvdec* nvdec,
                const Report& report);

}  // namespace stoker
