// Keyed random numbers. Saved resume states depend on every bit here: the known-answer tests pin them.
#pragma once

#include <cstdint>
#include <string_view>

namespace stoker {

/// Names one stream of random numbers. A key depends only on the values it was derived from, in order.
class Key {
 public:
  explicit Key(std::uint64_t seed);

  Key with(std::uint64_t value) const;
  Key with(std::string_view text) const;

  std::uint64_t bits() const { return bits_; }

 private:
  std::uint64_t bits_;
};

/// The stream that a key names. The distributions are our own because the standard library's differ from
/// one vendor to the next.
class Random {
 public:
  explicit Random(Key key) : state_(key.bits()) {}

  std::uint64_t next();
  /// In 0..bound-1, each equally likely. `bound` must be positive.
  std::int64_t below(std::int64_t bound);
  /// In [0, 1).
  double unit();
  double between(double low, double high) { return low + (high - low) * unit(); }

 private:
  std::uint64_t state_;
};

/// A shuffle of 0..size-1 that is computed on demand, in constant time and memory.
class Permutation {
 public:
  Permutation(std::int64_t size, Key key);

  std::int64_t operator[](std::int64_t position) const;
  /// The position at which `value` stands.
  std::int64_t position_of(std::int64_t value) const;

 private:
  std::uint64_t scramble(int round, std::uint64_t half) const;

  std::uint64_t size_;
  std::uint64_t key_;
  int half_bits_ = 0;
};

}  // namespace stoker
