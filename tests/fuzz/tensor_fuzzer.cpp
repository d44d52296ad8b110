// Any bytes give a DataError or a tensor that the file can hold, and reading it writes all of it and nothing
// else.
#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "media/tensor.h"
#include "stoker/checkpoint.h"
#include "stoker/errors.h"

namespace {

using namespace stoker;

std::string little(std::uint64_t value, int size) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

std::string zip_of(const std::string& member, bool deflated) {
  const std::string packed =
      deflated ? '\1' + little(member.size(), 2) + little(~member.size(), 2) + member : member;
  const std::string facts = little(20, 4) + little(deflated ? 8 : 0, 6) +
                            little(crc_of(std::as_bytes(std::span(member))), 4) + little(packed.size(), 4) +
                            little(member.size(), 4) + little(5, 4);
  const std::string body = "PK\3\4" + facts + "a.npy" + packed;
  const std::string directory = "PK\1\2" + little(20, 2) + facts + std::string(14, '\0') + "a.npy";
  return body + directory + "PK\5\6" + little(0, 4) + little(0x10001, 4) + little(directory.size(), 4) +
         little(body.size(), 6);
}

struct OneFile final : Storage {
  std::shared_ptr<ByteSource> open(const std::string&) const override { return source; }
  std::shared_ptr<ByteSource> source;
};

// As a model, a file is its header and its tensors, and no more.
void check_model(const std::string& file) {
  const auto storage = std::make_shared<OneFile>();
  storage->source = memory_source(std::as_bytes(std::span(file)), nullptr);
  try {
    std::size_t size = read_safetensors_header(*storage->source, file).data_offset;
    TensorReader reader("model.safetensors", storage);
    std::vector<TensorRequest> wholes, halves;
    for (const NamedTensor& tensor : reader.describe(reader.names())) {
      wholes.push_back({tensor.name});
      TensorRequest& half = halves.emplace_back(TensorRequest{tensor.name});
      for (const std::int64_t extent : tensor.shape) half.slice.push_back({extent % 2, extent / 2, 2});
    }
    for (const NamedTensor& tensor : reader.load(wholes)) size += tensor.size_bytes();
    if (size != file.size()) std::abort();
    reader.load(halves);
  } catch (const DataError& error) {
    if (error.reason().empty()) std::abort();
  }
}

void check(const std::string& file) {
  constexpr std::size_t kMaxDeflateRatio = 1032;
  const auto source = memory_source(std::as_bytes(std::span(file)), nullptr);
  for (const auto& key : {std::optional<std::string>(), std::optional<std::string>("a")}) {
    try {
      const StoredTensor tensor = find_tensor(*source, key);
      const std::size_t size = Array{tensor.dtype, tensor.shape, nullptr}.size_bytes();
      if (size > file.size() * (tensor.place.deflated ? kMaxDeflateRatio : 1)) std::abort();
      std::vector<std::byte> over_zeros(size), over_ones(size, std::byte{0xff});
      read_tensor(*source, tensor, over_zeros.data());
      read_tensor(*source, tensor, over_ones.data());
      if (over_zeros != over_ones) std::abort();
    } catch (const DataError& error) {
      if (error.reason().empty()) std::abort();
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  check(std::string(input));
  if (input.empty()) return 0;

  // No fuzzer would find the lengths and checksums that lead to the parsers, so they are filled in. The input
  // is then a choice of format, a header, a newline and the values. An archive also gets one byte changed.
  const std::string body(input.substr(1));
  const std::size_t header_size = std::min(body.find('\n'), body.size());
  const std::string npy = "\x93NUMPY" + little(1, 2) + little(header_size, 2) + body;
  if (data[0] % 4 == 0) {
    check(little(header_size, 8) + body);
    check_model(little(header_size, 8) + body);
  }
  if (data[0] % 4 == 1) check(npy);
  if (data[0] % 4 < 2 || size < 3) return 0;
  std::string archive = zip_of(npy, data[0] % 4 == 3);
  archive[archive.size() - 1 - data[size - 1] % archive.size()] ^= static_cast<char>(data[size - 2]);
  check(archive);
  return 0;
}
