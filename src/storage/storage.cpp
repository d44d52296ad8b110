// What storage.h promises without any particular store, and the choice of one by a URL's scheme.
#include "stoker/storage.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "storage/backends.h"
#include "storage/catalog.h"
#include "storage/location.h"
#include "storage/shard.h"

namespace stoker {
namespace {

class MemorySource final : public ByteSource {
 public:
  MemorySource(std::span<const std::byte> bytes, std::shared_ptr<const void> owner, std::string name)
      : bytes_(bytes), owner_(std::move(owner)), name_(std::move(name)) {}

  const std::string& name() const override { return name_; }
  std::uint64_t size() const override { return bytes_.size(); }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    out = within(size(), offset, out);
    if (!out.empty()) std::copy_n(bytes_.data() + offset, out.size(), out.data());
    return out.size();
  }

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  std::string name_;
};

class Slice final : public ByteSource {
 public:
  Slice(std::shared_ptr<ByteSource> whole, ByteRange range, std::string name)
      : whole_(std::move(whole)), range_(range), name_(std::move(name)) {
    if (range.offset > whole_->size() || range.size > whole_->size() - range.offset)
      throw DataError(name_, "is cut short: the file that holds it ends too early");
  }

  const std::string& name() const override { return name_; }
  std::uint64_t size() const override { return range_.size; }
  bool has_latency() const override { return whole_->has_latency(); }

  Identity identity() const override {
    Identity identity = whole_->identity();
    if (!identity.location.empty()) identity.location += fmt::format("\n{}+{}", range_.offset, range_.size);
    return identity;
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    out = within(size(), offset, out);
    return out.empty() ? 0 : whole_->read_at(range_.offset + offset, out);
  }

  void read_many(std::span<const Read> reads) const override {
    std::vector<Read> moved = within(size(), reads);
    for (Read& read : moved) read.offset += range_.offset;
    whole_->read_many(moved);
  }

  void expect(ByteRange range, Need need) const override {
    if (range.offset < size())
      whole_->expect({range_.offset + range.offset, std::min(range.size, size() - range.offset)}, need);
  }

 private:
  std::shared_ptr<ByteSource> whole_;
  ByteRange range_;
  std::string name_;
};

class Router final : public Storage {
 public:
  explicit Router(StorageOptions options)
      : local_(local_storage(options.local_reads)),
        web_(web_storage(options.http)),
        volumes_(volume_storage({options.local_reads, options.http, options.s3})),
        s3_(s3_storage(std::move(options.s3), std::move(options.http))),
        other_(std::move(options.other)) {}

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return names_member(location) ? open_member(*this, location) : store_of(location).open(location);
  }
  std::shared_ptr<ByteSource> open_and_read(const std::string& location,
                                            std::span<std::byte> first) const override {
    if (names_member(location)) return Storage::open_and_read(location, first);
    return store_of(location).open_and_read(location, first);
  }
  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    return store_of(location).list(location);
  }
  bool walk(const std::string& location, const Visit& visit) const override {
    return store_of(location).walk(location, visit);
  }
  std::unique_ptr<ByteSink> create(const std::string& location, const WriteOptions& options) const override {
    return store_of(location).create(location, options);
  }
  void remove(const std::string& location) const override { store_of(location).remove(location); }

  const Storage& store_of(const std::string& location) const {
    const std::string scheme = scheme_of(location);
    if (scheme == "file") return *local_;
    if (scheme == "http" || scheme == "https") return *web_;
    if (scheme == "s3" || scheme == "s3a" || scheme == "s3n") return *s3_;
    if (scheme == "volume") return *volumes_;
    if (other_) return *other_;
    throw std::invalid_argument(fmt::format(
        "{}: only paths and file, s3, volume, http and https URLs can be read", without_secrets(location)));
  }

 private:
  std::shared_ptr<const Storage> local_;
  std::shared_ptr<const Storage> web_;
  std::shared_ptr<const Storage> volumes_;
  std::shared_ptr<const Storage> s3_;
  std::shared_ptr<const Storage> other_;
};

[[noreturn]] void fail_as_read_only(const std::string& location) {
  throw StorageError(fmt::format("{}: this store cannot be written to", without_secrets(location)));
}

}  // namespace

std::span<std::byte> within(std::uint64_t size, std::uint64_t offset, std::span<std::byte> out) {
  return out.first(offset >= size ? 0 : std::min<std::uint64_t>(out.size(), size - offset));
}

std::vector<ByteSource::Read> within(std::uint64_t size, std::span<const ByteSource::Read> reads) {
  std::vector<ByteSource::Read> inside;
  for (const auto& [offset, out] : reads) {
    if (const auto part = within(size, offset, out); !part.empty()) inside.push_back({offset, part});
  }
  return inside;
}

void fail_as_changed(const std::string& name) { throw DataError(name, "changed while it was being read"); }

void fail_as_conflict(const std::string& name, const WriteOptions& options) {
  throw WriteConflict(
      fmt::format("{}: was not written, because {}", name,
                  options.if_version == "" ? "it exists" : "it has changed since it was read"));
}

void ByteSource::read_many(std::span<const Read> reads) const {
  for (const auto& [offset, out] : within(size(), reads)) {
    if (read_at(offset, out) != out.size()) fail_as_changed(name());
  }
}

std::shared_ptr<ByteSource> Storage::open_and_read(const std::string& location,
                                                   std::span<std::byte> first) const {
  auto source = open(location);
  const ByteSource::Read read{0, first};
  source->read_many({&read, 1});
  return source;
}

bool Storage::walk(const std::string& location, const Visit& visit) const {
  for (std::vector<std::string> folders{""}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    const auto entries = list(folder.empty() ? location : join_location(location, folder));
    if (!entries && folder.empty()) return false;
    std::vector<Object> page;
    for (const Entry& entry : entries.value_or(std::vector<Entry>{})) {
      const std::string name = join_location(folder, entry.name);
      if (entry.is_folder) {
        folders.push_back(name);
      } else {
        const auto source = open(join_location(location, name));
        page.push_back({name, source->size(), source->identity().version});
      }
    }
    if (!page.empty()) visit(page);
  }
  return true;
}

std::unique_ptr<ByteSink> Storage::create(const std::string& location, const WriteOptions&) const {
  fail_as_read_only(location);
}

void Storage::remove(const std::string& location) const { fail_as_read_only(location); }

std::shared_ptr<const Storage> make_storage(StorageOptions options) {
  return std::make_shared<Router>(std::move(options));
}

const Storage& store_behind(const Storage& storage, const std::string& location) {
  const auto* router = dynamic_cast<const Router*>(&storage);
  return router == nullptr ? storage : router->store_of(location);
}

std::shared_ptr<const Storage> default_storage() {
  // Never destroyed, since abandoned threads may outlive the program's end.
  static const auto* const storage = new std::shared_ptr<const Storage>(make_storage({}));
  return *storage;
}

std::shared_ptr<ByteSource> memory_source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                                          std::string name) {
  return std::make_shared<MemorySource>(bytes, std::move(owner), std::move(name));
}

std::shared_ptr<ByteSource> slice_source(std::shared_ptr<ByteSource> whole, ByteRange range,
                                         std::string name) {
  return std::make_shared<Slice>(std::move(whole), range, std::move(name));
}

}  // namespace stoker
