// Records that only the same release of Stoker reads again: cached indexes, and pickled stores.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace stoker {

class SavedWriter {
 public:
  void number(std::uint64_t value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void text(std::string_view value) {
    number(value.size());
    bytes_ += value;
  }
  template <typename Range>
  void values(const Range& range) {
    static_assert(std::has_unique_object_representations_v<typename Range::value_type>);
    text({reinterpret_cast<const char*>(range.data()), std::span(range).size_bytes()});
  }

  std::string finish() && { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Takes what a SavedWriter was given, in the same order.
class SavedReader {
 public:
  explicit SavedReader(std::string_view bytes) : rest_(bytes) {}

  std::uint64_t number() {
    std::uint64_t value = 0;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string text() { return std::string(take(number())); }
  template <typename T>
  std::vector<T> values() {
    const std::string_view bytes = take(number());
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) throw std::invalid_argument("a saved record is cut short");
    rest_.remove_prefix(size);
    return {rest_.data() - size, size};
  }

  std::string_view rest_;
};

}  // namespace stoker
