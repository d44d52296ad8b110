#include "sample/frame_folder.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "storage/location.h"

namespace stoker {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::string_view stem_of(std::string_view name) { return name.substr(0, name.rfind('.')); }
bool is_numbered(std::string_view name) {
  return stem_of(name).find_first_of(kDigits) != std::string_view::npos;
}

// Where the last "digit, point, digit" of a name has its point.
std::size_t decimal_point_in(std::string_view name) {
  const auto is_digit = [&](std::size_t at) { return kDigits.find(name[at]) != std::string_view::npos; };
  for (std::size_t at = name.size(); at-- > 2;) {
    if (is_digit(at) && name[at - 1] == '.' && is_digit(at - 2)) return at - 1;
  }
  return std::string_view::npos;
}

// Whether names are times, such as 0.25.png and 1.5.png, and do not count as cam1.9.png and cam1.10.png do.
bool have_fractions(const std::vector<std::string_view>& names) {
  const auto whole_part = [](std::string_view name) { return name.substr(0, decimal_point_in(name)); };
  const std::string_view first = whole_part(names[0]);
  const std::string_view number = first.substr(first.find_last_not_of(kDigits) + 1);
  return number == "0" ||
         std::any_of(names.begin(), names.end(), [&](auto name) { return whole_part(name) != first; });
}

// Names sort as these do: each whole number follows its count of digits, so that 2 comes before 10.
std::string numeric_order_key(std::string_view name, bool fractions) {
  const std::size_t point = fractions ? decimal_point_in(name) : std::string_view::npos;
  std::string key;
  for (std::size_t at = 0; at < name.size();) {
    std::string_view digits = name.substr(at, name.find_first_not_of(kDigits, at) - at);
    if (digits.empty()) {
      key += name[at++];
      continue;
    }
    const bool is_fraction = at > 0 && at - 1 == point;
    at += digits.size();
    if (!is_fraction) {
      digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
      key += {'0', static_cast<char>(digits.size())};
    }
    key += digits;
  }
  return key;
}

// Series differ before their numbers, as img_1 and flow_x_1 do; or share them, as 1_color and 1_depth do.
void check_one_series(const std::vector<std::string_view>& sorted, const std::string& folder) {
  const auto prefix = [](std::string_view name) { return name.substr(0, name.find_first_of(kDigits)); };
  const auto up_to_last_digit = [](std::string_view name) {
    return name.substr(0, stem_of(name).find_last_of(kDigits) + 1);
  };
  const auto clash = std::adjacent_find(sorted.begin(), sorted.end(), [&](auto a, auto b) {
    return prefix(a) != prefix(b) || up_to_last_digit(a) == up_to_last_digit(b);
  });
  if (clash == sorted.end()) return;
  throw DataError(folder,
                  fmt::format("holds more than one series of frames, such as {} and {}; choose one with "
                              "folder_pattern, or take all with folder_pattern='*'",
                              clash[0], clash[1]));
}

}  // namespace

bool may_be_frame(std::string_view file) {
  static constexpr std::array kSuffixes = {".jpg",  ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif",
                                           ".tiff", ".ppm",  ".pgm",  ".gif", ".jp2",  ".avif"};
  const std::string name = ascii_lower(file);
  return !name.starts_with('.') && std::any_of(kSuffixes.begin(), kSuffixes.end(),
                                               [&](const char* suffix) { return name.ends_with(suffix); });
}

std::vector<std::string> frames_among(std::span<const Storage::Entry> entries, const std::string& folder,
                                      const std::string& pattern) {
  std::vector<std::string_view> names;
  for (const auto& [name, is_folder] : entries) {
    if (is_folder || !may_be_frame(name)) continue;
    if (pattern.empty() || ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0) names.push_back(name);
  }
  if (names.empty()) {
    throw DataError(folder, fmt::format("is a folder, and has no images {} to take as frames",
                                        pattern.empty() ? "in it" : fmt::format("like '{}'", pattern)));
  }
  // A cover or a thumbnail may lie among numbered frames.
  const bool is_series = pattern.empty() && std::any_of(names.begin(), names.end(), is_numbered);
  if (is_series) std::erase_if(names, [](std::string_view name) { return !is_numbered(name); });

  const bool fractions = have_fractions(names);
  std::vector<std::pair<std::string, std::string_view>> keyed;
  keyed.reserve(names.size());
  for (const std::string_view name : names) keyed.emplace_back(numeric_order_key(name, fractions), name);
  std::sort(keyed.begin(), keyed.end());
  std::transform(keyed.begin(), keyed.end(), names.begin(), [](const auto& pair) { return pair.second; });
  if (is_series) check_one_series(names, folder);

  return {names.begin(), names.end()};
}

}  // namespace stoker
