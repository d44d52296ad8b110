// The fixed-point kernel in SIMD; see "Note: fixed point" in kernel.h.
//
// The picture is made in strips with as many rows as a vector has lanes. Filtering down the columns is
// natural for vectors. The strip is then transposed, so that a vector holds one column and filtering across
// is just as natural, for any taps and with no gathers. The colours are transposed back on their way out.

#include <algorithm>
#include <utility>
#include <vector>

#include "transform/kernel.h"

// Vectors of unknown length cannot be kept in arrays, and NEON is as wide on most such CPUs.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transform/kernel_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

void run_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
  scalar_kernel(plan, picture, slot);
}

#else

namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Words = hn::ScalableTag<std::int16_t>;
using Vector = hn::Vec<Words>;
constexpr Words kWords;
constexpr int kLanes = hn::MaxLanes(kWords);
constexpr int kBlock = 8;  // Lanes in 128 bits.

constexpr int round_up(int value, int step) { return (value + step - 1) / step * step; }

// Block b of the vector is at `from` + 8 * b rows.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const std::int16_t* from, std::ptrdiff_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == kBlock) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, from + hn::MaxLanes(half) * stride, stride),
                       load_blocks(half, from, stride));
  }
}

template <class Tag>
HWY_INLINE void store_blocks(hn::Vec<Tag> blocks, Tag tag, std::int16_t* to, std::ptrdiff_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == kBlock) {
    hn::StoreU(blocks, tag, to);
  } else {
    const hn::Half<Tag> half;
    store_blocks(hn::LowerHalf(half, blocks), half, to, stride);
    store_blocks(hn::UpperHalf(half, blocks), half, to + hn::MaxLanes(half) * stride, stride);
  }
}

template <typename Unit>
HWY_INLINE void interleave(Vector a, Vector b, Vector& lower, Vector& upper) {
  const hn::Repartition<Unit, Words> units;
  lower = hn::BitCast(kWords, hn::InterleaveLower(units, hn::BitCast(units, a), hn::BitCast(units, b)));
  upper = hn::BitCast(kWords, hn::InterleaveUpper(units, hn::BitCast(units, a), hn::BitCast(units, b)));
}

// Transposes the 8x8 square in each 128-bit block.
HWY_INLINE void transpose(Vector (&v)[kBlock]) {
  Vector a[kBlock];
  Vector b[kBlock];
  for (int i = 0; i < kBlock; i += 2) interleave<std::int16_t>(v[i], v[i + 1], a[i], a[i + 1]);
  for (int i = 0; i < kBlock; i += 4) {
    interleave<std::int32_t>(a[i], a[i + 2], b[i], b[i + 1]);
    interleave<std::int32_t>(a[i + 1], a[i + 3], b[i + 2], b[i + 3]);
  }
  for (int i = 0; i < 4; ++i) interleave<std::int64_t>(b[i], b[i + 4], v[2 * i], v[2 * i + 1]);
}

HWY_INLINE Vector broadcast(std::int32_t pair) {
  return hn::BitCast(kWords, hn::Set(hn::Repartition<std::int32_t, Words>(), pair));
}

HWY_INLINE Vector weighted_sum(Vector sum, Vector value, Vector weight) {
  return hn::SaturatedAdd(sum, hn::MulFixedPoint15(value, weight));
}

template <typename Sample>
HWY_INLINE Vector load_samples(const std::uint8_t* from, int bit_depth) {
  if constexpr (sizeof(Sample) == 1) {
    return hn::ShiftLeft<7>(hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::uint8_t, Words>(), from)));
  } else {
    const auto words =
        hn::BitCast(hn::RebindToUnsigned<Words>(), hn::LoadU(hn::Repartition<std::uint8_t, Words>(), from));
    return hn::BitCast(kWords, hn::ShiftRight<1>(hn::ShiftLeftSame(words, 16 - bit_depth)));
  }
}

template <typename Sample, int kVectors>
HWY_INLINE void filter_down_at(const std::uint8_t* from, std::ptrdiff_t stride, const std::int32_t* weights,
                               int taps, int bit_depth, std::int16_t* to) {
  Vector sums[kVectors];
  for (int i = 0; i < kVectors; ++i) {
    sums[i] = hn::MulFixedPoint15(load_samples<Sample>(from + i * kLanes * sizeof(Sample), bit_depth),
                                  broadcast(weights[0]));
  }
  for (int k = 1; k < taps; ++k) {
    from += stride;
    const Vector weight = broadcast(weights[k]);
    for (int i = 0; i < kVectors; ++i) {
      sums[i] =
          weighted_sum(sums[i], load_samples<Sample>(from + i * kLanes * sizeof(Sample), bit_depth), weight);
    }
  }
  for (int i = 0; i < kVectors; ++i) hn::StoreU(sums[i], kWords, to + i * kLanes);
}

// The columns of a plane that are filtered: those that the taps read, widened to a whole vector.
struct Columns {
  explicit Columns(const AxisFilter& horizontal)
      : count(std::max(kLanes, horizontal.end - horizontal.begin)),
        begin(std::min(horizontal.begin, horizontal.taps.input_size - count)),
        stride(round_up(count, kLanes) | kLanes) {}  // An odd number of vectors spreads rows over the cache.

  int count;
  int begin;
  int stride;
};

template <typename Sample>
HWY_INLINE void filter_row_down(const AxisFilter& vertical, const Plane& plane, Columns columns,
                                int bit_depth, int row, std::int16_t* HWY_RESTRICT to) {
  const int taps = vertical.taps.width;
  const std::ptrdiff_t stride = plane.stride_bytes;
  const std::uint8_t* from = plane.data + vertical.taps.first[row] * stride + columns.begin * sizeof(Sample);
  const std::int32_t* weights = &vertical.weight_pairs[row * taps];
  int x = 0;
  for (; x + 4 * kLanes <= columns.count; x += 4 * kLanes) {
    filter_down_at<Sample, 4>(from + x * sizeof(Sample), stride, weights, taps, bit_depth, to + x);
  }
  for (; x < columns.count; x += kLanes) {
    const int at = std::min(x, columns.count - kLanes);  // The last vector overlaps, and never overreads.
    filter_down_at<Sample, 1>(from + at * sizeof(Sample), stride, weights, taps, bit_depth, to + at);
  }
}

// Leaves a vector for each input column in `transposed`, whose lanes are output rows from `top` on.
template <typename Sample>
HWY_NOINLINE void filter_down(const AxisFilter& vertical, const Plane& plane, Columns columns, int bit_depth,
                              int top, int rows, std::int16_t* HWY_RESTRICT strip,
                              std::int16_t* HWY_RESTRICT transposed) {
  for (int row = 0; row < rows; ++row)
    filter_row_down<Sample>(vertical, plane, columns, bit_depth, top + row, strip + row * columns.stride);
  for (int x = 0; x < columns.count; x += kBlock) {
    Vector square[kBlock];
    for (int i = 0; i < kBlock; ++i)
      square[i] = load_blocks(kWords, strip + i * columns.stride + x, columns.stride);
    transpose(square);
    for (int i = 0; i < kBlock; ++i) hn::Store(square[i], kWords, transposed + (x + i) * kLanes);
  }
}

// Makes a vector for each of `count` output columns from `left` on. `kTaps` is 0 for any number.
template <int kTaps>
HWY_NOINLINE void filter_across(const AxisFilter& horizontal, const std::int16_t* transposed, int begin,
                                int left, int count, std::int16_t* HWY_RESTRICT to) {
  const std::ptrdiff_t taps = kTaps > 0 ? kTaps : horizontal.taps.width;
  const int* first = &horizontal.taps.first[left];
  const std::int32_t* weights = &horizontal.weight_pairs[left * taps];
  for (std::ptrdiff_t x = 0; x < count; ++x, weights += taps) {
    const std::int16_t* from = transposed + std::ptrdiff_t{first[x] - begin} * kLanes;
    Vector sum = hn::MulFixedPoint15(hn::Load(kWords, from), broadcast(weights[0]));
    for (std::ptrdiff_t k = 1; k < taps; ++k) {
      sum = weighted_sum(sum, hn::Load(kWords, from + k * kLanes), broadcast(weights[k]));
    }
    hn::Store(sum, kWords, to + x * kLanes);
  }
}

// With so few taps, the loop over them costs more than they do unless it is unrolled.
template <int... kTaps>
auto unrolled_filter_across(int taps, std::integer_sequence<int, kTaps...>) {
  static constexpr std::array kFilters{filter_across<kTaps>...};
  return kFilters[taps < std::ssize(kFilters) ? taps : 0];
}

HWY_INLINE Vector twice(Vector value) { return hn::SaturatedAdd(value, value); }

// Columns are finished this many at a time, which keeps them in the first-level cache.
constexpr int kChunk = 64;
struct alignas(64) Chunk {
  static constexpr std::ptrdiff_t kStep = kChunk * kLanes;
  std::int16_t* plane(int number) { return words + number * kStep; }

  std::int16_t words[3 * kStep];
};

// Replaces `count` vectors of each plane's samples with a channel's levels. The planes are `step` apart.
template <ColourModel kModel>
HWY_NOINLINE void to_rgb(const ColourMatrix<std::int16_t>& matrix, int count, std::int16_t* planes,
                         std::ptrdiff_t step) {
  const Vector black = hn::Set(kWords, matrix.black);
  const Vector gain = hn::Set(kWords, matrix.gain);
  const Vector grey = hn::Set(kWords, 128 << 5);
  const Vector red_v = hn::Set(kWords, matrix.red_v);
  const Vector green_u = hn::Set(kWords, matrix.green_u);
  const Vector green_v = hn::Set(kWords, matrix.green_v);
  const Vector blue_u = hn::Set(kWords, matrix.blue_u);
  for (std::ptrdiff_t at = 0; at < count * kLanes; at += kLanes) {
    const Vector luma =
        hn::MulFixedPoint15(twice(hn::SaturatedSub(hn::Load(kWords, planes + at), black)), gain);
    Vector rgb[3] = {luma, luma, luma};
    if constexpr (kModel == ColourModel::kYuv) {
      const Vector u = twice(twice(hn::SaturatedSub(hn::Load(kWords, planes + step + at), grey)));
      const Vector v = twice(twice(hn::SaturatedSub(hn::Load(kWords, planes + 2 * step + at), grey)));
      rgb[0] = weighted_sum(luma, v, red_v);
      rgb[1] = weighted_sum(weighted_sum(luma, u, green_u), v, green_v);
      rgb[2] = weighted_sum(luma, u, blue_u);
    } else if constexpr (kModel == ColourModel::kRgb) {
      for (int c = 1; c < 3; ++c) {
        rgb[c] = hn::MulFixedPoint15(twice(hn::SaturatedSub(hn::Load(kWords, planes + c * step + at), black)),
                                     gain);
      }
    }
    for (int c = 0; c < 3; ++c) {
      const Vector level = hn::MulFixedPoint15(rgb[c], hn::Set(kWords, 1 << 10));
      hn::Store(hn::Min(hn::Max(level, hn::Zero(kWords)), hn::Set(kWords, 255)), kWords,
                planes + c * step + at);
    }
  }
}

using LevelRows = std::array<const std::int16_t*, 3>;

// Each of these stores the whole vectors of a row, and returns how many pixels that was.
int store_bytes(const LevelRows& levels, int width, const FrameSlot& slot, std::uint8_t* to) {
  const hn::Rebind<std::uint8_t, Words> bytes;
  const std::ptrdiff_t channel_step = slot.channel_step;
  const bool planar = slot.pixel_step == 1;
  const auto [reds, greens, blues] = levels;
  int x = 0;
  for (; x + kLanes <= width; x += kLanes) {
    const auto red = hn::DemoteTo(bytes, hn::LoadU(kWords, reds + x));
    const auto green = hn::DemoteTo(bytes, hn::LoadU(kWords, greens + x));
    const auto blue = hn::DemoteTo(bytes, hn::LoadU(kWords, blues + x));
    if (planar) {
      hn::StoreU(red, bytes, to + x);
      hn::StoreU(green, bytes, to + channel_step + x);
      hn::StoreU(blue, bytes, to + 2 * channel_step + x);
    } else {
      hn::StoreInterleaved3(red, green, blue, bytes, to + 3 * x);
    }
  }
  return x;
}

using Floats = hn::ScalableTag<float>;
constexpr Floats kFloats;
constexpr int kFloatLanes = hn::MaxLanes(kFloats);

HWY_INLINE hn::Vec<Floats> normalised(const std::int16_t* levels, float scale, float bias) {
  const auto whole =
      hn::PromoteTo(hn::RebindToSigned<Floats>(), hn::LoadU(hn::Rebind<std::int16_t, Floats>(), levels));
  return hn::Add(hn::Mul(hn::ConvertTo(kFloats, whole), hn::Set(kFloats, scale)), hn::Set(kFloats, bias));
}

int store_floats(const Encoding& encoding, const LevelRows& levels, int width, const FrameSlot& slot,
                 float* to) {
  const int whole = width - width % kFloatLanes;
  const std::array<float, 3> scale = encoding.scale;
  const std::array<float, 3> bias = encoding.bias;
  if (slot.pixel_step != 1) {
    for (int x = 0; x < whole; x += kFloatLanes) {
      hn::StoreInterleaved3(normalised(levels[0] + x, scale[0], bias[0]),
                            normalised(levels[1] + x, scale[1], bias[1]),
                            normalised(levels[2] + x, scale[2], bias[2]), kFloats, to + 3 * x);
    }
    return whole;
  }
  for (int c = 0; c < 3; ++c) {
    const std::int16_t* from = levels[c];
    float* row = to + c * slot.channel_step;
    if (encoding.streaming && width % 16 == 0 && reinterpret_cast<std::uintptr_t>(row) % 64 == 0) {
      for (int x = 0; x < whole; x += kFloatLanes)
        hn::Stream(normalised(from + x, scale[c], bias[c]), kFloats, row + x);
    } else {
      for (int x = 0; x < whole; x += kFloatLanes)
        hn::StoreU(normalised(from + x, scale[c], bias[c]), kFloats, row + x);
    }
  }
  return whole;
}

int store_halves(const Encoding& encoding, const LevelRows& levels, int width, const FrameSlot& slot,
                 std::uint16_t* to) {
  for (int c = 0; c < 3; ++c) {
    const std::uint16_t* bits = &encoding.half_levels[256 * c];
    for (int x = 0; x < width; ++x) to[c * slot.channel_step + x * slot.pixel_step] = bits[levels[c][x]];
  }
  return width;
}

// Rows of levels, a channel after the other.
struct LevelImage {
  std::int16_t* data;
  std::ptrdiff_t stride;
  std::ptrdiff_t channel_step;
};

HWY_NOINLINE void store_rows(const KernelPlan& plan, const LevelImage& image, int top, int rows,
                             const FrameSlot& slot) {
  const Encoding& encoding = plan.encoding;
  const int width = plan.output_size.width;
  const auto row_bytes = static_cast<std::ptrdiff_t>(width * slot.pixel_step * size_of(encoding.dtype));
  for (int row = 0; row < rows; ++row) {
    const std::int16_t* red = image.data + row * image.stride;
    const LevelRows levels{red, red + image.channel_step, red + 2 * image.channel_step};
    std::byte* to = slot.data + (top + row) * row_bytes;
    int x = encoding.dtype == DType::kUint8
                ? store_bytes(levels, width, slot, reinterpret_cast<std::uint8_t*>(to))
            : encoding.dtype == DType::kFloat32
                ? store_floats(encoding, levels, width, slot, reinterpret_cast<float*>(to))
                : store_halves(encoding, levels, width, slot, reinterpret_cast<std::uint16_t*>(to));
    for (; x < width; ++x) {
      for (int c = 0; c < 3; ++c)
        pixel::store(encoding.for_levels(), c, levels[c][x], to, c * slot.channel_step + x * slot.pixel_step);
    }
  }
}

struct Strip {
  std::array<Columns, 3> columns;
  std::array<std::int16_t*, 3> transposed;
  Chunk* chunk;
};

HWY_NOINLINE void transpose_back(const std::int16_t* columns, int count, std::int16_t* rows,
                                 std::ptrdiff_t stride) {
  for (std::ptrdiff_t x = 0; x < count; x += kBlock) {
    Vector square[kBlock];
    for (int i = 0; i < kBlock; ++i) square[i] = hn::Load(kWords, columns + (x + i) * kLanes);
    transpose(square);
    for (int i = 0; i < kBlock; ++i) store_blocks(square[i], kWords, rows + i * stride + x, stride);
  }
}

void finish_strip(const KernelPlan& plan, const Strip& strip, int top, const LevelImage& image) {
  const int width = plan.luma.horizontal.taps.output_size();
  const ColourModel model = plan.format.colour.model;
  const auto convert = model == ColourModel::kYuv   ? to_rgb<ColourModel::kYuv>
                       : model == ColourModel::kRgb ? to_rgb<ColourModel::kRgb>
                                                    : to_rgb<ColourModel::kGrey>;
  Chunk& chunk = *strip.chunk;
  for (int left = 0; left < width; left += kChunk) {
    const int count = std::min(kChunk, width - left);
    for (int p = 0; p < plan.plane_count(); ++p) {
      const AxisFilter& filter = plan.filter(p).horizontal;
      const auto across = unrolled_filter_across(filter.taps.width, std::make_integer_sequence<int, 14>());
      across(filter, strip.transposed[p], strip.columns[p].begin, left, count, chunk.plane(p));
    }
    convert(plan.fixed_matrix, count, chunk.words, Chunk::kStep);
    for (int c = 0; c < 3; ++c) {
      std::int16_t* channel = image.data + c * image.channel_step;
      if (!plan.transpose) transpose_back(chunk.plane(c), count, channel + left, image.stride);
      // Otherwise these columns already are the output's rows.
      for (int x = 0; plan.transpose && x < count; ++x) {
        hn::StoreU(hn::Load(kWords, chunk.plane(c) + x * kLanes), kWords,
                   channel + (left + x) * image.stride + top);
      }
    }
  }
}

std::int16_t* scratch_words(std::size_t count) {
  thread_local std::vector<std::int16_t> scratch;
  if (scratch.size() < count + 32) scratch.resize(count + 32);
  return scratch.data() + -reinterpret_cast<std::uintptr_t>(scratch.data()) % 64 / 2;
}

void encode_levels(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
  const auto [height, width] = plan.output_size;
  const std::ptrdiff_t stride = round_up(width, kLanes);
  const LevelImage image{scratch_words(3 * stride), stride, stride};
  for (int row = 0; row < height; ++row) {
    for (int c = 0; c < 3; ++c) {
      const std::uint8_t* from = picture.planes[c].data + row * picture.planes[c].stride_bytes;
      for (int x = 0; x < width; x += kLanes) {
        const int at = std::min(x, width - kLanes);
        hn::StoreU(hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::uint8_t, Words>(), from + at)), kWords,
                   image.data + c * stride + at);
      }
    }
    store_rows(plan, image, row, 1, slot);
  }
  if (plan.encoding.streaming) hwy::FlushStream();
}

constexpr std::int16_t kQuarterWeight = 1 << 12;

// What chroma_taps() does to `count` samples, as if they were a whole row. The two ends are right only if
// they are the picture's, and otherwise not wanted.
HWY_INLINE void double_row(const std::int16_t* from, int count, std::int16_t* HWY_RESTRICT to) {
  const Vector far = hn::Set(kWords, kQuarterWeight);
  const Vector near = hn::Set(kWords, 3 * kQuarterWeight);
  for (std::ptrdiff_t x = 0; x < count; x += kLanes) {
    const Vector left = hn::LoadU(kWords, from + x);
    const Vector right = hn::LoadU(kWords, from + x + 1);
    hn::StoreInterleaved2(weighted_sum(hn::MulFixedPoint15(left, near), right, far),
                          weighted_sum(hn::MulFixedPoint15(left, far), right, near), kWords, to + 2 * x + 1);
  }
  to[0] = static_cast<std::int16_t>(pixel::multiply(from[0], 4 * kQuarterWeight));
  to[2 * count - 1] = static_cast<std::int16_t>(pixel::multiply(from[count - 1], 4 * kQuarterWeight));
}

// With no resampling along the rows, nothing needs to be transposed.
template <typename Sample>
void convert_rows(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
  const Columns luma(plan.luma.horizontal);
  const Columns chroma(plan.chroma.horizontal);
  const int left = plan.luma.horizontal.begin;
  const int vectors = round_up(plan.output_size.width, kLanes) / kLanes;
  const std::ptrdiff_t stride = 2 * chroma.stride + 2 * kLanes;
  std::int16_t* filtered = scratch_words(5 * stride);
  std::int16_t* doubled = filtered + stride;
  const LevelImage image{doubled + stride, stride, stride};
  const int bit_depth = plan.format.colour.bit_depth;
  for (int row = 0; row < plan.output_size.height; ++row) {
    filter_row_down<Sample>(plan.luma.vertical, picture.planes[0], luma, bit_depth, row, filtered);
    for (int x = 0; x < vectors * kLanes; x += kLanes) {
      const Vector samples = hn::LoadU(kWords, filtered + (left - luma.begin) + x);
      hn::Store(hn::MulFixedPoint15(samples, hn::Set(kWords, 4 * kQuarterWeight)), kWords, image.data + x);
    }
    for (int p = 1; p < 3; ++p) {
      filter_row_down<Sample>(plan.chroma.vertical, picture.planes[p], chroma, bit_depth, row, filtered);
      double_row(filtered, chroma.count, doubled);
      std::copy_n(doubled + (left - 2 * chroma.begin), plan.output_size.width, image.data + p * stride);
    }
    to_rgb<ColourModel::kYuv>(plan.fixed_matrix, vectors, image.data, stride);
    store_rows(plan, image, row, 1, slot);
  }
  if (plan.encoding.streaming) hwy::FlushStream();
}

}  // namespace

void run_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
  if (plan.chroma.horizontal.taps.input_size < kLanes) return scalar_kernel(plan, picture, slot);
  if (plan.only_encodes) return encode_levels(plan, picture, slot);
  const int bit_depth = plan.format.colour.bit_depth;
  if (plan.only_doubles_chroma)
    return (bit_depth == 8 ? convert_rows<std::uint8_t> : convert_rows<std::uint16_t>)(plan, picture, slot);

  const Columns luma(plan.luma.horizontal);
  const Columns chroma(plan.chroma.horizontal);
  const std::size_t strip_words = std::max(luma.stride, chroma.stride) * kLanes;
  const int image_rows = plan.transpose ? plan.output_size.height : kLanes;
  const std::ptrdiff_t image_stride = round_up(plan.output_size.width, kLanes) | kLanes;
  std::int16_t* scratch = scratch_words(4 * strip_words + 3 * image_rows * image_stride);
  Chunk chunk{};
  const Strip strip{{luma, chroma, chroma},
                    {scratch + strip_words, scratch + 2 * strip_words, scratch + 3 * strip_words},
                    &chunk};
  const LevelImage image{scratch + 4 * strip_words, image_stride, image_rows * image_stride};

  const auto down = bit_depth == 8 ? filter_down<std::uint8_t> : filter_down<std::uint16_t>;
  const int height = plan.luma.vertical.taps.output_size();
  for (int top = 0; top < height; top += kLanes) {
    const int rows = std::min(kLanes, height - top);
    for (int p = 0; p < plan.plane_count(); ++p) {
      down(plan.filter(p).vertical, picture.planes[p], strip.columns[p], bit_depth, top, rows, scratch,
           strip.transposed[p]);
    }
    finish_strip(plan, strip, top, image);
    if (!plan.transpose) store_rows(plan, image, top, rows, slot);
  }
  if (plan.transpose) store_rows(plan, image, 0, plan.output_size.height, slot);
  if (plan.encoding.streaming) hwy::FlushStream();
}

#endif

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(run_kernel);
HWY_EXPORT(target_name);

const char* simd_target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

void simd_kernel(const KernelPlan& plan, const Picture& picture, const FrameSlot& slot) {
  HWY_DYNAMIC_DISPATCH(run_kernel)(plan, picture, slot);
}

}  // namespace stoker
#endif
