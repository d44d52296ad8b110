// Arrays stored as npy, npz or safetensors, told by their content. Nothing is ever unpickled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "media/zip.h"
#include "stoker/array.h"
#include "stoker/storage.h"

namespace stoker {

struct StoredTensor {
  DType dtype = DType::kUint8;
  Shape shape;
  bool swapped = false;       ///< Its byte order is not this machine's.
  bool column_major = false;  ///< Fortran's order.

  /// The file or ZIP member that holds it, and how many of its unpacked bytes come before the values.
  StoredBytes place;
  std::uint64_t header_bytes = 0;
  std::uint32_t header_crc = 0;  ///< Of those bytes, in a ZIP member.
};

class SeveralArrays : public DataError {
 public:
  using DataError::DataError;
};

/// The array is sound, but not of numbers that Stoker reads. The file's other arrays may be.
class ForeignArray : public DataError {
 public:
  using DataError::DataError;
};

struct SafetensorsHeader {
  static constexpr std::uint64_t kMaxBytes = 100'000'000;  // The format's own limit.

  struct Entry {
    std::string name;
    std::string dtype;  ///< As it is written, known or not.
    Shape shape;        ///< Not yet held against the size.
    ByteRange range;    ///< In the file. It is all there, and overlaps no other.
  };
  std::vector<Entry> entries;                   ///< In the order of their names.
  std::map<std::string, std::string> metadata;  ///< Numbers and their like are given as text.
  std::uint64_t data_offset = 0;
};

/// `head` is the file's start, and no less than 9 bytes of it if it has them. Throws DataError, which for
/// another kind of file says what that is.
SafetensorsHeader read_safetensors_header(const ByteSource& source, std::string_view head);

/// A file's own words, fit for a message.
std::string in_quotes(std::string_view text);
/// The first of a file's keys, likewise.
std::string in_quotes(const std::vector<std::string>& keys);

/// Reads headers only. Without a `key`, the file must hold one array. Throws DataError.
/// With `all_keys`, which receives the keys (an npy file has none), it may hold more, and the first is found.
StoredTensor find_tensor(const ByteSource& source, const std::optional<std::string>& key,
                         std::vector<std::string>* all_keys = nullptr);

/// Fills `out` with the values, row-major and in this machine's byte order. Throws DataError.
void read_tensor(const ByteSource& source, const StoredTensor& tensor, std::byte* out);

}  // namespace stoker
