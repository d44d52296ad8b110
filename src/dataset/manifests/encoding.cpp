#include "dataset/manifests/encoding.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "stoker/errors.h"

namespace stoker {

Transcoder::Transcoder(const char* from, const char* to) : converter_(iconv_open(to, from)) {
  if (reinterpret_cast<std::intptr_t>(converter_) == -1) {
    throw Error(fmt::format("this system's iconv cannot convert {} to {}", from, to));
  }
}

Transcoder::~Transcoder() { iconv_close(converter_); }

bool Transcoder::convert(std::string_view& in, std::string& out) {
  if (in.empty()) return true;
  constexpr std::size_t kMostGrowth = 3;  // The euro sign, from Windows-1252 to UTF-8.
  std::size_t in_left = in.size();
  std::size_t out_left = in_left * kMostGrowth;
  out.resize(out.size() + out_left);
  char* from = const_cast<char*>(in.data());
  char* to = out.data() + out.size() - out_left;
  const bool valid = iconv(converter_, &from, &in_left, &to, &out_left) != SIZE_MAX || errno == EINVAL;
  in.remove_prefix(in.size() - in_left);
  out.resize(out.size() - out_left);
  return valid;
}

WideEncoding wide_encoding_of(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("\xff\xfe\0\0"sv)) return {"UTF-32LE", 4};
  if (head.starts_with("\0\0\xfe\xff"sv)) return {"UTF-32BE", 4};
  if (head.starts_with("\xff\xfe")) return {"UTF-16LE", 2};
  if (head.starts_with("\xfe\xff")) return {"UTF-16BE", 2};

  // Without a mark, UTF-16 shows in the zero byte that goes with each ASCII character.
  head = head.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < head.size(); ++i) zeros[i % 2] += head[i] == '\0';
  const auto mostly = [&](int side) {
    return zeros[side] > head.size() / 8 && zeros[side] > 8 * zeros[1 - side];
  };
  if (mostly(1)) return {"UTF-16LE"};
  if (mostly(0)) return {"UTF-16BE"};
  return {};
}

}  // namespace stoker
