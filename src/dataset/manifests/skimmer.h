#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "stoker/interrupt.h"
#include "stoker/storage.h"

namespace stoker {

/// Reads the headers that are strewn through a large object. Where they lie close together it reads ever
/// longer stretches, and where they lie far apart it jumps.
class Skimmer {
 public:
  explicit Skimmer(const ByteSource& source, std::uint64_t end = UINT64_MAX)
      : source_(source), end_(std::min(end, source.size())), has_latency_(source.has_latency()) {}

  /// Short only at the end. Valid until the next call.
  std::string_view read(std::uint64_t offset, std::uint64_t size) {
    if (offset >= end_) return {};
    size = std::min(size, end_ - offset);
    if (offset < start_ || offset + size > start_ + window_.size()) fill(offset, size);
    last_end_ = offset + size;
    return std::string_view(window_).substr(offset - start_, size);
  }

 private:
  void fill(std::uint64_t offset, std::uint64_t size) {
    poll_interrupt();
    // About what one more request costs, in bytes.
    const std::uint64_t worth_reading = has_latency_ ? 256 << 10 : 8 << 10;
    const std::uint64_t least = worth_reading / 16;
    const bool is_near = offset >= start_ && offset <= last_end_ + worth_reading;
    const std::uint64_t ahead =
        is_near ? std::clamp<std::uint64_t>(2 * window_.size(), least, 16 * worth_reading) : least;
    start_ = offset;
    window_.resize(std::min(std::max(size, ahead), end_ - offset));
    window_.resize(source_.read_at(offset, std::as_writable_bytes(std::span(window_))));
  }

  const ByteSource& source_;
  const std::uint64_t end_;
  const bool has_latency_;
  std::uint64_t start_ = 0;
  std::uint64_t last_end_ = 0;
  std::string window_;
};

}  // namespace stoker
