// A view's ops, with their choices made.
//
// Note: stages. Crops, resizes and flips fuse into one pass. ColorJitter and Map need the pixels as they are
// at that point, so each ends a pass, and the next starts from its bytes. A Map may change the size, so the
// ops after it are drawn only once it has run.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "sample/variables.h"
#include "transform/colour_jitter.h"
#include "transform/geometry.h"

namespace stoker {

struct Treatment {
  /// All crops, resizes and flips so far.
  Geometry geometry;
  Key key;
  int clip = 0;
  /// Counts the clips and their copies.
  int draw = 0;
  /// If the geometry is another field's, the key that it was drawn with. The view's own crops, resizes and
  /// flips are then passed over.
  std::optional<Key> leaders_key;
  /// Each with the geometry as it was by then.
  std::vector<std::pair<Geometry, Jitter>> jitters;
  /// A Map, or the end.
  std::size_t next_op = 0;

  /// What the pass from the decoder's picture does.
  const Geometry& first_pass() const { return jitters.empty() ? geometry : jitters[0].first; }
};

/// Draws the ops from `view.next_op` up to a Map, and adds the one, three or ten views that come of them.
void draw_ops(Treatment view, std::span<const Op> ops, Variables& variables, std::vector<Treatment>& views);

/// What `ops` make of a picture of size `source` if it is to show what `leader` shows of its own.
Geometry follow(const Geometry& leader, Size source, Key leaders_key, int crop, std::span<const Op> ops,
                Variables& variables);

/// The size that the ops from `first` on give a picture of size `input`, as far as that can be told without
/// drawing them. Where it cannot, it stays as it was.
Size likely_size(std::span<const Op> ops, std::size_t first, Size input, const Variables& variables);

/// The views that the ops make of one draw.
int crop_count(std::span<const Op> ops);
bool has_map(std::span<const Op> ops);
/// Whether a box is settled only once the pixels are there.
bool has_geometry_after_map(std::span<const Op> ops);

}  // namespace stoker
