// Ops with their random choices made.
#pragma once

#include <string>
#include <vector>

#include "base/random.h"
#include "stoker/fields.h"
#include "transform/taps.h"

namespace stoker {

/// A part of the upright source, in pixels.
struct Rect {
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

  /// Shows the same share of another source, flipped alike, at `size`.
  Geometry moved_to(Size source, Size size, Resampling resampling) const;
  /// The steps that were added since it was `earlier`.
  Geometry since(const Geometry& earlier) const;

  bool has_steps() const { return !column_steps_.empty(); }
  bool crops_or_resizes() const { return !row_steps_.empty(); }
  /// That of the last resize.
  Resampling resampling() const;
  Size source() const { return source_; }
  Size size() const { return size_; }
  /// What the result shows of the source.
  const Rect& box() const { return box_; }
  bool flipped() const { return flipped_; }

  Taps row_taps() const;
  Taps column_taps() const;
  /// Appends bytes that are the same only for the same steps from the same size.
  void describe(std::string& record) const;

 private:
  struct Step {
    enum { kCrop, kResize, kResizePart, kReverse } kind;
    int size = 0;
    double offset = 0;
    Resampling resampling;
    double length = 0;
  };
  static Taps taps_of(int source_size, const std::vector<Step>& steps);

  Size source_;
  Size size_;
  Rect box_;
  bool flipped_ = false;
  std::vector<Step> row_steps_;
  std::vector<Step> column_steps_;
};

/// The views that an op makes of one.
int crop_count(const Op& op);

/// Makes the choices of a crop, resize or flip, for the `crop`-th of its views; other ops add nothing. `name`
/// is the file's, for the DataError that a picture too small for a crop gives.
void apply_op(Geometry& geometry, const Op& op, Key key, const std::string& name, int crop = 0);

}  // namespace stoker
