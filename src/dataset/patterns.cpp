#include "dataset/patterns.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>

#include "base/whole_number.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"
#include "dataset/rows.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

constexpr std::size_t kMaxExpansions = 1 << 22;
// A link back up a tree would otherwise be followed until the system refuses.
constexpr int kMaxDepth = 32;

// A volume file's path is no part of a pattern, whatever letters it has.
std::size_t start_of_pattern(std::string_view location) {
  if (scheme_of(location) != "volume" || location.find_first_of("*?[{") == location.npos) return 0;
  const std::size_t path = location.find("://") + 3;
  std::size_t end = path;
  std::error_code unknown;
  while (end < location.size() &&
         (end == path || std::filesystem::is_directory(location.substr(path, end - path), unknown)))
    end = std::min(location.find('/', end + 1), location.size());
  return end;
}

std::size_t first_brace(std::string_view location) { return location.find('{', start_of_pattern(location)); }

std::size_t first_wildcard(std::string_view location) {
  if (scheme_of(location).starts_with("http")) return std::string_view::npos;
  return location.find_first_of("*?[", start_of_pattern(location));
}

void check_count(std::size_t count) {
  if (count > kMaxExpansions)
    throw std::invalid_argument(fmt::format("the pattern stands for more than {} files", kMaxExpansions));
}

// What the text between two braces stands for. Nothing if it is neither a range nor a list.
std::vector<std::string> choices_of(std::string_view inside) {
  std::vector<std::string> choices;
  if (inside.find(',') != std::string_view::npos) {
    for (std::size_t start = 0, end = 0; start <= inside.size(); start = end + 1) {
      end = std::min(inside.find(',', start), inside.size());
      choices.emplace_back(inside.substr(start, end - start));
    }
    return choices;
  }
  const std::size_t dots = inside.find("..");
  if (dots == std::string_view::npos) return {};
  const std::string_view from = inside.substr(0, dots);
  const std::string_view to = inside.substr(dots + 2);
  const auto first = whole_number<std::uint32_t>(from);
  const auto last = whole_number<std::uint32_t>(to);
  if (!first || !last) return {};
  const auto is_padded = [](std::string_view digits) { return digits.size() > 1 && digits.front() == '0'; };
  const std::size_t width = is_padded(from) || is_padded(to) ? std::max(from.size(), to.size()) : 1;
  const std::size_t span = std::max(*first, *last) - std::min(*first, *last);
  check_count(span);
  for (std::size_t i = 0; i <= span; ++i)
    choices.push_back(fmt::format("{:0{}}", *first <= *last ? *first + i : *first - i, width));
  return choices;
}

void expand_braces(const std::string& pattern, std::size_t from, std::vector<std::string>& out) {
  poll_at(std::ssize(out));
  for (std::size_t open = pattern.find('{', from); open != std::string::npos;
       open = pattern.find('{', open + 1)) {
    const std::size_t close = pattern.find_first_of("{}", open + 1);
    if (close == std::string::npos || pattern[close] == '{') continue;
    const std::vector<std::string> choices =
        choices_of(std::string_view(pattern).substr(open + 1, close - open - 1));
    for (const std::string& choice : choices)
      expand_braces(pattern.substr(0, open) + choice + pattern.substr(close + 1), open + choice.size(), out);
    if (!choices.empty()) return;
  }
  out.push_back(pattern);
  check_count(out.size());
}

void match(const Storage& storage, const std::string& folder, std::string_view rest, int depth,
           std::vector<std::string>& out) {
  poll_interrupt();
  const std::size_t slash = std::min(rest.find('/'), rest.size());
  const std::string part(rest.substr(0, slash));
  const bool is_last = slash == rest.size();
  const std::string_view after = is_last ? "*" : rest.substr(slash + 1);
  if (part == "**") match(storage, folder, after, depth, out);
  for (const auto& [name, is_folder] :
       storage.list(folder.empty() ? "." : folder).value_or(std::vector<Storage::Entry>{})) {
    if (name != part && (is_hidden(name) || ::fnmatch(part.c_str(), name.c_str(), FNM_NOESCAPE) != 0))
      continue;
    const std::string location = join_location(folder, name);
    if (part == "**") {
      if (is_folder && depth == kMaxDepth)
        throw DataError(without_secrets(location), "lies too deep for '**'; a link may lead in a circle");
      if (is_folder) match(storage, location, rest, depth + 1, out);
    } else if (is_last && !is_folder) {
      out.push_back(location);
    } else if (!is_last && is_folder) {
      match(storage, location, after, depth, out);
    }
  }
}

std::string folder_before(std::string_view pattern, std::size_t position) {
  return folder_of(std::string(pattern.substr(0, position)) + '_');
}

}  // namespace

bool is_pattern(std::string_view location) {
  return first_brace(path_of(location)) != std::string_view::npos ||
         first_wildcard(location) != std::string_view::npos;
}

std::string pattern_folder(std::string_view pattern) {
  return folder_before(pattern, std::min(first_brace(pattern), first_wildcard(pattern)));
}

std::vector<std::string> expand_pattern(const std::string& pattern, const Storage& storage) {
  std::vector<std::string> choices;
  expand_braces(pattern, start_of_pattern(pattern), choices);
  std::vector<std::string> files;
  // By what precedes the first wildcard: `{train,val}/*` needs both, while `*.{jpg,png}` needs either.
  std::map<std::string, std::ptrdiff_t> matches;
  for (const std::string& choice : choices) {
    const std::size_t wildcard = first_wildcard(choice);
    if (wildcard == std::string::npos) {
      if (choice != pattern) files.push_back(choice);
      continue;
    }
    const std::ptrdiff_t before = std::ssize(files);
    match(storage, folder_before(choice, wildcard),
          std::string_view(choice).substr(choice.rfind('/', wildcard) + 1), 0, files);
    std::sort(files.begin() + before, files.end());
    matches[choice.substr(0, wildcard + 1)] += std::ssize(files) - before;
  }
  for (const auto& [start, count] : matches) {
    if (count == 0 && !files.empty())
      throw DataError(without_secrets(pattern),
                      fmt::format("no file matches its choice {}", without_secrets(start)));
  }
  return files;
}

}  // namespace stoker
