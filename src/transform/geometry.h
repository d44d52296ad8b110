// Ops with their random choices made.
#pragma once

#include <span>
#include <vector>

#include "base/random.h"
#include "stoker/fields.h"
#include "transform/taps.h"

namespace stoker {

/// A part of the upright source, in pixels.
struct Box {
  double top = 0;
  double left = 0;
  double height = 0;
  double width = 0;
};

/// A sequence of crops, resizes and flips of an upright picture.
class Geometry {
 public:
  Geometry() = default;
  explicit Geometry(Size source);

  void crop(int top, int left, Size size);
  void resize(Size size, Resampling resampling);
  void flip();

  Size size() const { return size_; }
  /// What the result shows of the source.
  const Box& box() const { return box_; }
  bool flipped() const { return flipped_; }

  Taps row_taps() const;
  Taps column_taps() const;

 private:
  struct Step {
    enum { kCrop, kResize, kReverse } kind;
    int size = 0;
    int offset = 0;
    Resampling resampling;
  };
  static Taps taps_of(int source_size, const std::vector<Step>& steps);

  Size source_;
  Size size_;
  Box box_;
  bool flipped_ = false;
  std::vector<Step> row_steps_;
  std::vector<Step> column_steps_;
};

/// Makes the choices of `ops`, each from a stream of its own. `name` is the file's, for the DataError that
/// a picture too small for a crop gives.
Geometry draw_geometry(Size source, std::span<const Op> ops, Key key, const std::string& name);

}  // namespace stoker
