#include "dataset/tar.h"

#include <fmt/core.h>

#include <filesystem>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "base/whole_number.h"
#include "dataset/manifests/manifest.h"
#include "dataset/manifests/manifest_limits.h"
#include "dataset/manifests/skimmer.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

constexpr std::uint64_t kBlock = 512;
constexpr std::uint64_t kMaxExtensionBytes = 1 << 20;
constexpr std::uint64_t kAnyRecordBytes = 64 << 10;
constexpr std::uint64_t kMaxRecordBytes = 4 << 20;
constexpr int kMaxLinkDepth = 16;

std::string_view until_nul(std::string_view field) { return field.substr(0, field.find('\0')); }

// Octal, or for what does not fit GNU's big-endian bytes after a mark.
std::optional<std::uint64_t> number(std::string_view field) {
  if (field.front() != '\x80') {
    const std::string_view text = trim(until_nul(field));
    return text.empty() ? 0 : whole_number(text, 8);
  }
  std::uint64_t value = 0;
  for (const unsigned char byte : field.substr(1)) {
    if (value >> 55 != 0) return std::nullopt;
    value = value << 8 | byte;
  }
  return value;
}

std::string tidy(std::string_view name) {
  while (name.starts_with("./")) name.remove_prefix(2);
  return std::string(name);
}

// Whether so many zeros before `end` can be an archive's end marker and the rest of its last record. Records
// are 10 KiB by default, and the large ones are powers of two.
bool is_padding(std::uint64_t zeros, std::uint64_t end) {
  const std::uint64_t record = std::clamp(end & (~end + 1), kAnyRecordBytes, kMaxRecordBytes);
  return zeros <= 2 * kBlock + record;
}

// What the headers before a member say in place of its own.
struct Overrides {
  std::optional<std::string> name;
  std::optional<std::string> target;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;
};

class TarReader {
 public:
  explicit TarReader(const ByteSource& source) : source_(source), skimmer_(source) {}

  std::vector<TarMember> read(const std::function<bool(std::string_view)>& wants_content) && {
    const std::string_view head = skimmer_.read(0, kBlock);
    if (head.empty()) fail("is empty");
    if (is_compressed(head) && !is_tar(head)) {
      fail(
          "is compressed, so its members cannot be reached without reading all of it; decompress it to a "
          "plain .tar, as with 'gunzip' or 'unzstd', which costs little space for media");
    }
    while (next_header()) {
      const std::size_t count = members_.size();
      take_entry();
      if (members_.size() > count && wants_content(members_.back().name)) load(members_.back());
    }
    for (const auto& [link, target] : open_links_) {
      const TarMember& found = members_[follow(link)];
      members_[link].offset = found.offset;
      members_[link].size = found.size;
      if (wants_content(members_[link].name)) load(members_[link]);
    }
    return std::move(members_);
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const { throw DataError(source_.name(), cause); }

  std::string place() const {
    return members_.empty() ? fmt::format("byte {}", at_)
                            : fmt::format("byte {}, after member {}", at_, excerpt(members_.back().name));
  }

  // Zeros end an archive, but another may have been appended.
  bool next_header() {
    std::uint64_t zeros = 0;
    for (; zeros <= 2 * kMaxRecordBytes; zeros += kBlock) {
      header_ = skimmer_.read(at_ + zeros, kBlock);
      if (header_.size() < kBlock || header_.find_first_not_of('\0') != std::string::npos) break;
    }
    if (!is_padding(zeros, at_ + zeros)) {
      fail(fmt::format("is incomplete, like an unfinished download: a long run of zeros starts at {}",
                       place()));
    }
    at_ += zeros;
    if (is_tar(header_)) return true;
    if (at_ == 0) fail("is not a tar archive");
    if (header_.size() == kBlock) fail("is damaged: there is no sound header at " + place());
    if (zeros == 0 || overrides_.name || overrides_.size)
      fail(fmt::format("is cut off at {}: the archive's end marker is missing", place()));
    return false;
  }

  std::string_view field(std::size_t offset, std::size_t size) const {
    return std::string_view(header_).substr(offset, size);
  }

  std::string own_name() const {
    const std::string_view name = until_nul(field(0, 100));
    // GNU keeps times where ustar has the start of a long name.
    const std::string_view prefix = until_nul(field(257, 6)) == "ustar" ? until_nul(field(345, 155)) : "";
    return prefix.empty() ? std::string(name) : fmt::format("{}/{}", prefix, name);
  }

  void take_entry() {
    const char type = header_[156];
    const bool is_extension = std::string_view("LKxXg").find(type) != std::string_view::npos;
    const bool has_content = type < '1' || type > '6';
    const Overrides given = is_extension ? Overrides{} : std::exchange(overrides_, {});
    const std::string name = tidy(given.name.value_or(own_name()));
    const std::optional<std::uint64_t> stated = given.size ? given.size : number(field(124, 12));
    if (!stated) fail(fmt::format("is damaged: member {} has no valid size", excerpt(name)));
    const std::uint64_t start = at_ + kBlock;
    const std::uint64_t size = has_content ? *stated : 0;
    if (size > source_.size() - start) fail(fmt::format("is cut off within member {}", excerpt(name)));
    at_ = start + (size + kBlock - 1) / kBlock * kBlock;

    if (is_extension) {
      if (size > kMaxExtensionBytes) fail("is damaged: an extended header is too long at " + place());
      take_extension(type, skimmer_.read(start, size));
    } else if (type == 'S' || type == 'M' || given.is_sparse) {
      fail(fmt::format("member {} is sparse or split between volumes; pack it again without those options",
                       excerpt(name)));
    } else if (type == '1' || type == '2') {
      take_link(name, given.target.value_or(std::string(until_nul(field(157, 100)))), type == '2');
    } else if ((type == '0' || type == '\0' || type == '7') && !name.ends_with('/')) {
      add({name, start, size});
    }
  }

  void take_extension(char type, std::string_view content) {
    if (type == 'L') overrides_.name = until_nul(content);
    if (type == 'K') overrides_.target = until_nul(content);
    if (type != 'x' && type != 'X') return;
    // Each record is "LENGTH key=value\n", where the length counts all of it.
    while (!content.empty() && content.front() != '\0') {
      const std::size_t space = content.find(' ');
      const std::uint64_t length = whole_number(content.substr(0, space)).value_or(0);
      const std::size_t equals = content.substr(0, length).find('=');
      if (length > content.size() || equals == std::string_view::npos || content[length - 1] != '\n')
        fail("is damaged: an extended header is malformed at " + place());
      const std::string_view key = content.substr(space + 1, equals - space - 1);
      const std::string_view value = content.substr(equals + 1, length - equals - 2);
      if (key == "path") overrides_.name = value;
      if (key == "linkpath") overrides_.target = value;
      if (key == "size") overrides_.size = whole_number(value).value_or(UINT64_MAX);
      if (key.starts_with("GNU.sparse.")) overrides_.is_sparse = true;
      content.remove_prefix(length);
    }
  }

  void add(TarMember member) {
    by_name_[member.name] = members_.size();
    members_.push_back(std::move(member));
  }

  void take_link(const std::string& name, const std::string& target, bool is_symbolic) {
    const std::string whole =
        is_symbolic ? (std::filesystem::path(name).parent_path() / target).lexically_normal().string()
                    : tidy(target);
    const auto earlier = by_name_.find(whole);
    if (earlier != by_name_.end() && !open_links_.contains(earlier->second)) {
      add({name, members_[earlier->second].offset, members_[earlier->second].size});
    } else {
      open_links_[members_.size()] = whole;
      add({name});
    }
  }

  std::size_t follow(std::size_t link) const {
    std::size_t member = link;
    for (int depth = 0; depth < kMaxLinkDepth; ++depth) {
      const auto target = by_name_.find(open_links_.at(member));
      if (target == by_name_.end()) break;
      member = target->second;
      if (!open_links_.contains(member)) return member;
    }
    fail(fmt::format(
        "member {} is a link to {}, which is not in the archive; pack it again with 'tar --dereference'",
        excerpt(members_[link].name), excerpt(open_links_.at(link))));
  }

  void load(TarMember& member) {
    if (member.size > kMaxRowBytes) {
      fail(fmt::format(
          "member {} is longer than the limit of {} MiB for text; leave its column out with columns=",
          excerpt(member.name), kMaxRowBytes >> 20));
    }
    // Links could make a small archive fill the memory.
    if ((loaded_bytes_ += member.size) > 16 * source_.size() + kMaxRowBytes)
      fail("has too many links to long texts");
    member.content = skimmer_.read(member.offset, member.size);
  }

  const ByteSource& source_;
  Skimmer skimmer_;
  std::uint64_t at_ = 0;
  std::string header_;
  Overrides overrides_;
  std::vector<TarMember> members_;
  std::unordered_map<std::string, std::size_t> by_name_;
  std::unordered_map<std::size_t, std::string> open_links_;  // Whose targets were not known yet.
  std::uint64_t loaded_bytes_ = 0;
};

}  // namespace

bool is_tar(std::string_view head) {
  constexpr std::size_t kChecksumAt = 148;
  constexpr std::size_t kChecksumBytes = 8;
  if (head.size() < kBlock) return false;
  // Some old programs summed signed bytes.
  std::uint64_t sum = 0;
  std::uint64_t high_bytes = 0;
  for (std::size_t i = 0; i < kBlock; ++i) {
    const unsigned char byte = i >= kChecksumAt && i < kChecksumAt + kChecksumBytes ? ' ' : head[i];
    sum += byte;
    high_bytes += byte >> 7;
  }
  const std::optional<std::uint64_t> stated = number(head.substr(kChecksumAt, kChecksumBytes));
  return stated == sum || stated == sum - 256 * high_bytes;
}

std::vector<TarMember> read_tar(const ByteSource& source,
                                const std::function<bool(std::string_view)>& wants_content) {
  return TarReader(source).read(wants_content);
}

}  // namespace stoker
