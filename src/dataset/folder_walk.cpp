#include "dataset/folder_walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "dataset/rows.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

struct Entry {
  std::string name;
  bool is_folder = false;

  bool operator<(const Entry& other) const { return name < other.name; }
};

struct CloseFolder {
  void operator()(DIR* folder) const { ::closedir(folder); }
};

bool is_metadata(std::string_view name) {
  return is_one_of(name, {"metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.parquet"});
}

std::string_view stem_of(std::string_view name) { return name.substr(0, name.rfind('.')); }

[[noreturn]] void fail_to_list(const std::string& path, int code) {
  const std::string cause = "cannot be listed: " + std::generic_category().message(code);
  if (code == EACCES || code == ENOENT || code == ELOOP || code == ENAMETOOLONG) throw DataError(path, cause);
  throw StorageError(fmt::format("{}: {}", path, cause));
}

std::vector<Entry> entries_in(const std::string& path) {
  const std::unique_ptr<DIR, CloseFolder> folder(::opendir(path.c_str()));
  if (!folder) fail_to_list(path, errno);
  std::vector<Entry> entries;
  for (;;) {
    poll_interrupt();
    errno = 0;
    const dirent* entry = ::readdir(folder.get());
    if (entry == nullptr) break;
    if (is_hidden(entry->d_name)) continue;
    bool is_folder = entry->d_type == DT_DIR;
    // A broken link counts as a file, so that its row is reported when it is read and not lost here.
    if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN) {
      struct stat status {};
      is_folder = ::fstatat(::dirfd(folder.get()), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
    }
    entries.push_back({entry->d_name, is_folder});
  }
  if (errno != 0) fail_to_list(path, errno);
  std::sort(entries.begin(), entries.end());
  return entries;
}

// The entries of each folder, by its prefix.
using Tree = std::unordered_map<std::string, std::vector<Entry>>;

// One flat listing takes far fewer requests than one for each folder.
std::optional<Tree> list_remote(const std::string& folder, const Storage& storage) {
  Tree tree{{"", {}}};
  const bool found = storage.walk(folder, [&](std::span<const Storage::Object> page) {
    for (const Storage::Object& object : page) {
      const std::string& path = object.name;
      for (std::size_t start = 0; start < path.size();) {
        const std::size_t end = std::min(path.find('/', start), path.size());
        const bool is_folder = end < path.size();
        std::string name = path.substr(start, end - start);
        if (name.empty() || is_hidden(name)) break;
        if (!is_folder || tree.try_emplace(path.substr(0, end + 1)).second)
          tree[path.substr(0, start)].push_back({std::move(name), is_folder});
        start = end + 1;
      }
    }
  });
  if (!found) return std::nullopt;
  for (auto& [prefix, entries] : tree) std::sort(entries.begin(), entries.end());
  return tree;
}

class Walk {
 public:
  /// Without a tree, the root is a local folder.
  Walk(const std::string& root, const Tree* tree, bool heed_metadata)
      : root_(root.ends_with('/') ? root : root + '/'), tree_(tree), heed_metadata_(heed_metadata) {}

  FolderContents run() && {
    enter("", "");
    return std::move(contents_);
  }

 private:
  void enter(const std::string& prefix, const std::string& caption) {
    if (tree_ != nullptr) return take(tree_->at(prefix), prefix, caption);
    struct stat status {};
    if (::stat((root_ + prefix).c_str(), &status) != 0) fail_to_list(root_ + prefix, errno);
    const std::pair identity(status.st_dev, status.st_ino);
    // A link back up would never end.
    if (std::find(ancestors_.begin(), ancestors_.end(), identity) != ancestors_.end()) return;
    ancestors_.push_back(identity);
    take(entries_in(root_ + prefix), prefix, caption);
    ancestors_.pop_back();
  }

  void take(const std::vector<Entry>& entries, const std::string& prefix, const std::string& caption) {
    if (!heed_metadata_ || !take_metadata(entries, prefix)) take_media(entries, prefix, caption);
  }

  bool take_metadata(const std::vector<Entry>& entries, const std::string& prefix) {
    const Entry* found = nullptr;
    for (const Entry& entry : entries) {
      if (entry.is_folder || !is_metadata(entry.name)) continue;
      if (found != nullptr) {
        throw DataError(root_ + prefix, fmt::format("has both {} and {}; open the one that you mean",
                                                    found->name, entry.name));
      }
      found = &entry;
    }
    if (found != nullptr) contents_.metadata.push_back(prefix + found->name);
    return found != nullptr;
  }

  void take_media(const std::vector<Entry>& entries, const std::string& prefix,
                  const std::string& folder_caption) {
    std::unordered_map<std::string, std::string_view> captions;
    for (const Entry& entry : entries) {
      if (!entry.is_folder && is_one_of(extension_of(entry.name), {"txt"})) {
        captions[composed(stem_of(entry.name))] = entry.name;
      }
    }
    const auto caption_of = [&](std::string_view stem) {
      const auto caption = captions.find(composed(stem));
      return caption == captions.end() ? "" : prefix + std::string(caption->second);
    };
    for (const Entry& entry : entries) {
      poll_at(std::ssize(contents_.media));
      if (entry.is_folder) {
        enter(prefix + entry.name + '/', caption_of(entry.name));
      } else if (const MediaKind kind = media_kind_of(entry.name); kind != MediaKind::kNone) {
        contents_.media.push_back(
            {prefix + entry.name, kind, caption_of(stem_of(entry.name)), folder_caption});
      } else if (!shard_format_of(entry.name).empty() || extension_of(entry.name).empty()) {
        contents_.shards.push_back(prefix + entry.name);
      }
    }
  }

  const std::string root_;
  const Tree* const tree_;
  const bool heed_metadata_;
  std::vector<std::pair<dev_t, ino_t>> ancestors_;
  FolderContents contents_;
};

}  // namespace

std::optional<FolderContents> walk_folder(const std::string& folder, const Storage& storage,
                                          bool heed_metadata) {
  if (!is_remote(folder)) return Walk(folder, nullptr, heed_metadata).run();
  const std::optional<Tree> tree = list_remote(folder, storage);
  if (!tree) return std::nullopt;
  return Walk(without_secrets(folder), &*tree, heed_metadata).run();
}

}  // namespace stoker
