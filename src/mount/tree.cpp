#include "mount/tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "storage/backends.h"

namespace stoker {
namespace {

constexpr std::string_view kSlash = "%2F";

bool is_reserved(std::string_view name) { return name.empty() || name == "." || name == ".."; }

FileFacts facts_of(const ByteSource& source) { return {source.size(), source.identity().version}; }

// For a store that has only open() and list().
class PlainCatalog final : public Catalog {
 public:
  explicit PlainCatalog(const Storage& store) : store_(store) {}

  std::optional<FileFacts> find_file(const std::string& location) const override {
    try {
      return facts_of(*store_.open(location));
    } catch (const DataError&) {
      // That is also what a damaged or forbidden file gives, which must not pass for a missing one.
      const std::size_t name_start = location.rfind('/') + 1;
      for (const FolderPage::File& file : first_page(location.substr(0, name_start)).files) {
        if (join_location(location.substr(0, name_start), file.name) == location) throw;
      }
      return std::nullopt;
    }
  }

  bool has_folder(const std::string& location) const override { return store_.list(location).has_value(); }

  FolderPage first_page(const std::string& location) const override {
    FolderPage page;
    for (Storage::Entry& entry : store_.list(location).value_or(std::vector<Storage::Entry>{})) {
      if (entry.is_folder) {
        page.folders.push_back(std::move(entry.name));
      } else {
        page.files.push_back({std::move(entry.name)});
      }
    }
    return page;
  }

 private:
  const Storage& store_;
};

}  // namespace

bool is_same_version(const FileFacts& a, const FileFacts& b) {
  return a.size == b.size && a.version == b.version;
}

Tree::Tree(std::shared_ptr<const Storage> storage, std::string root)
    : storage_(std::move(storage)), root_(std::move(root)), store_(store_behind(*storage_, root_)) {
  if (const auto* own = dynamic_cast<const Catalog*>(&store_)) {
    catalog_ = {storage_, own};
  } else {
    catalog_ = std::make_shared<PlainCatalog>(store_);
  }
}

std::string Tree::location_of(const std::string& path) const {
  return path.empty() ? root_ : join_location(root_, path);
}

std::string Tree::name_of(const std::string& path) const { return without_secrets(location_of(path)); }

void Tree::check_root() const {
  if (catalog_->has_folder(root_)) return;
  bool is_file = false;
  try {
    is_file = store_.open(root_) != nullptr;
  } catch (const DataError&) {  // NOLINT(bugprone-empty-catch): it is neither.
  }
  throw DataError(name_of(""), is_file ? "is a file, and only a folder can be mounted" : "no such folder");
}

std::optional<Item> Tree::find_as_spelt(const std::string& path) const {
  std::optional<FileFacts> file;
  std::exception_ptr refusal;
  try {
    file = catalog_->find_file(location_of(path));
  } catch (const AccessRefused&) {  // Those who may read only below a prefix hear that of its name too.
    refusal = std::current_exception();
  }
  if (file && file->size > 0) return Item{path, std::move(file)};
  if (catalog_->has_folder(location_of(path + '/'))) return Item{path + '/'};
  if (refusal) std::rethrow_exception(refusal);
  return file ? std::optional(Item{path, std::move(file)}) : std::nullopt;
}

bool Tree::lists_folder(const std::string& folder, const std::string& name) const {
  for (FolderPage page = first_page(folder);; page = page.next()) {
    if (std::ranges::count(page.folders, name) > 0) return true;
    if (!page.next) return false;
  }
}

std::optional<Item> Tree::find(const std::string& folder, const std::string& name) const {
  if (std::optional<Item> item = find_as_spelt(folder + name)) return item;
  if (name == "%2E" || name == "%2E%2E") {
    const std::string path = folder + std::string(name.size() / 3, '.');
    if (auto file = catalog_->find_file(location_of(path))) return Item{path, std::move(file)};
  } else if (name.ends_with(kSlash)) {
    const std::string stem = name.substr(0, name.size() - kSlash.size());
    // Some stores take "a/./" for "a/", so only a listing can tell whether there is such a folder.
    if (is_reserved(stem) ? lists_folder(folder, stem)
                          : catalog_->find_file(location_of(folder + stem)) &&
                                catalog_->has_folder(location_of(folder + stem + '/'))) {
      return Item{folder + stem + '/'};
    }
  }
  return std::nullopt;
}

FolderPage Tree::first_page(const std::string& folder) const {
  return catalog_->first_page(location_of(folder));
}

void Tree::throw_if_stale(const Item& item) const {
  const std::optional<FileFacts> now = catalog_->find_file(location_of(item.path));
  if (now && is_same_version(*now, *item.file)) return;
  throw StaleFile(
      fmt::format("{}: was {} while it was open", name_of(item.path), now ? "replaced" : "removed"));
}

Tree::Opened Tree::open(const Item& item, std::span<std::byte> first) const {
  const std::string location = location_of(item.path);
  Opened opened{item};
  try {
    opened.source = first.empty() ? store_.open(location) : store_.open_and_read(location, first);
  } catch (const DataError&) {
    throw_if_stale(item);
    throw;
  }
  if (FileFacts now = facts_of(*opened.source); !is_same_version(now, *item.file)) {
    now.modified = catalog_->find_file(location).value_or(now).modified;
    opened.item.file = std::move(now);
  }
  return opened;
}

void Tree::read(const Item& item, const ByteSource& source, std::uint64_t offset,
                std::span<std::byte> out) const {
  try {
    const ByteSource::Read read{offset, out};
    source.read_many({&read, 1});
  } catch (const DataError&) {
    throw_if_stale(item);
    throw;
  }
}

std::vector<std::string> Listing::add(FolderPage page, std::chrono::steady_clock::time_point seen) {
  std::vector<std::string> left_out;
  const auto show = [&](Entry entry) {
    if (entry.name.size() > kMaxNameBytes || entry.name.find_first_of("/\0", 0, 2) != std::string::npos) {
      left_out.push_back(std::move(entry.item.path));
    } else if (!names_.contains(entry.name)) {
      names_.insert(entries_.emplace_back(std::move(entry)).name);
    }
  };
  for (auto& [name, facts] : page.files) {
    if (name.empty()) continue;
    Entry entry{name, {folder_ + name, std::move(facts)}, seen};
    if (is_reserved(name)) entry.name = name == "." ? "%2E" : "%2E%2E";
    if (is_reserved(name) || (entry.item.file && entry.item.file->size == 0)) {
      last_.push_back(std::move(entry));
    } else {
      show(std::move(entry));
    }
  }
  for (const std::string& name : page.folders) {
    Entry entry{name, {folder_ + name + '/'}, seen};
    if (is_reserved(name) || names_.contains(name)) {
      entry.name += kSlash;
      last_.push_back(std::move(entry));
    } else {
      show(std::move(entry));
    }
  }
  ++pages_;
  next_ = std::move(page.next);
  if (!next_) {
    for (Entry& entry : std::exchange(last_, {})) show(std::move(entry));
  }
  return left_out;
}

}  // namespace stoker
