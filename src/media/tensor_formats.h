// What tensor.cpp shares with the file of each format. `head` is the file's first bytes, and the other
// arguments are find_tensor()'s.
#pragma once

#include "media/tensor.h"

namespace stoker {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::string_view kSaveAgain = "save the values with numpy.save or safetensors";

struct TypeNames {
  DType dtype;
  std::string_view npy;
  std::string_view safetensors;
};
std::optional<DType> dtype_named(std::string_view name, std::string_view TypeNames::*format);

std::size_t choose_key(const ByteSource& source, const std::vector<std::string>& keys,
                       const std::optional<std::string>& key, std::vector<std::string>* all_keys);
/// Throws DataError if its shape is impossible.
std::uint64_t value_bytes(const ByteSource& source, const StoredTensor& tensor);
void refuse_pickle(const ByteSource& source, std::string_view head);

StoredTensor find_in_npy(const ByteSource& source, const StoredBytes& place, std::string_view head);
StoredTensor find_in_npz(const ByteSource& source, const std::optional<std::string>& key,
                         std::string_view head, std::vector<std::string>* all_keys);

/// It is asked before ZIP and pickle, since the length that it starts with may spell anything.
bool is_safetensors(std::string_view head);
StoredTensor find_in_safetensors(const ByteSource& source, const std::optional<std::string>& key,
                                 std::string_view head, std::vector<std::string>* all_keys);

}  // namespace stoker
