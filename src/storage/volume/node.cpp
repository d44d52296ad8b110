#include "storage/volume/node.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>
#include <xxhash.h>

#include <stdexcept>
#include <system_error>
#include <thread>

#include "base/meter.h"
#include "stoker/interrupt.h"
#include "storage/backends.h"
#include "storage/http/http_source.h"
#include "storage/local_file.h"
#include "storage/location.h"
#include "storage/s3/s3_replies.h"
#include "storage/s3/s3_target.h"

namespace stoker::volume {
namespace {

constexpr std::size_t kMaxSmallBytes = 1 << 20;
constexpr double kFolderTrustSeconds = 1;
constexpr double kBucketTrustSeconds = 10;
constexpr int kLockForOpenFile = 37;  // F_OFD_SETLK, which older headers lack.

[[noreturn]] void fail(const std::string& path, const char* step) {
  throw StorageError(fmt::format("{} cannot be {}: {}", path, step, std::generic_category().message(errno)));
}

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

void sync_folder(const std::string& path) {
  const Descriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder || (::fsync(folder.get()) != 0 && errno != EINVAL)) fail(path, "written");
}

// A lock on one byte of a file. Unlike flock() on a folder, it holds among the clients of an NFS server.
class KeyLock {
 public:
  KeyLock(const std::string& path, const std::string& key, double timeout)
      : file_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)),
        byte_(static_cast<off_t>(XXH3_64bits(key.data(), key.size()) % (1U << 30))) {
    if (!file_) fail(path, "written");
    for (const double end = steady_seconds() + timeout; !set(F_WRLCK);) {
      if ((errno != EAGAIN && errno != EACCES) || steady_seconds() > end) fail(path, "locked");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  ~KeyLock() { set(F_UNLCK); }  // A child of fork() may keep the file open.
  KeyLock(const KeyLock&) = delete;
  KeyLock& operator=(const KeyLock&) = delete;

 private:
  bool set(short type) const {
    struct flock range {
      .l_type = type, .l_whence = SEEK_SET, .l_start = byte_, .l_len = 1
    };
    return ::fcntl(file_.get(), kLockForOpenFile, &range) == 0;
  }

  Descriptor file_;
  off_t byte_;
};

class FolderStore final : public NodeStore {
 public:
  FolderStore(std::string root, const StorageOptions& options)
      : root_(std::move(root)), reads_(options.local_reads), timeout_(options.http.timeout.count()) {}

  bool is_bucket() const override { return false; }

  std::optional<Small> fetch(const std::string& key) const override {
    const std::shared_ptr<ByteSource> file = open(key, LocalReads::kBuffered);
    if (!file) return std::nullopt;
    std::string bytes(std::min<std::uint64_t>(file->size(), kMaxSmallBytes), '\0');
    bytes.resize(file->read_at(0, std::as_writable_bytes(std::span(bytes))));
    return Small{bytes, bytes};
  }

  std::optional<std::string> replace_if(const std::string& key, const std::optional<std::string>& before,
                                        const std::string& bytes) const override {
    const KeyLock lock(path_of("locks"), key, timeout_);
    const std::optional<Small> now = fetch(key);
    if ((now ? std::optional(now->version) : std::nullopt) != before) return std::nullopt;
    // The lock makes one name enough, so kills leave no heap of these.
    const std::string path = path_of(key);
    const std::string draft =
        (key.ends_with(kRecordSuffix) ? path.substr(0, path.size() - kRecordSuffix.size()) : path) + ".t";
    ::unlink(draft.c_str());
    const Descriptor file = create(draft, O_EXCL);
    const auto discard = [](const std::string* name) { ::unlink(name->c_str()); };
    const std::unique_ptr<const std::string, decltype(discard)> at_exit(&draft, discard);
    if (!write_fully(file.get(), 0, std::as_bytes(std::span(bytes))) || ::fsync(file.get()) != 0)
      fail(path, "written");
    // An NFS client may remember that there was no such file. A link asks the server.
    if (before || ::link(draft.c_str(), path.c_str()) != 0) {
      if (!before && errno == EEXIST) return std::nullopt;
      if (::rename(draft.c_str(), path.c_str()) != 0) fail(path, "written");
    }
    sync_folder(parent_of(path));
    return bytes;
  }

  void remove(const std::string& key) const override {
    if (::unlink(path_of(key).c_str()) != 0 && errno != ENOENT) fail(path_of(key), "removed");
  }

  std::vector<Storage::Entry> list(const std::string& folder) const override {
    const std::string path = path_of(folder);
    const auto close = [](DIR* opened) { ::closedir(opened); };
    const std::unique_ptr<DIR, decltype(close)> listing(::opendir(path.c_str()), close);
    if (!listing && errno != ENOENT) fail(path, "listed");
    std::vector<Storage::Entry> entries;
    while (listing) {
      poll_interrupt();
      errno = 0;
      const dirent* entry = ::readdir(listing.get());
      if (entry == nullptr && errno != 0) fail(path, "listed");
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") entries.push_back({std::string(name), entry->d_type == DT_DIR});
    }
    return entries;
  }

  std::size_t read_chunk(const ChunkPlace& place, std::uint64_t offset,
                         std::span<std::byte> out) const override {
    const std::shared_ptr<ByteSource> file =
        open(place.part_key, reads_ == LocalReads::kDirect ? reads_ : LocalReads::kBuffered);
    return file ? file->read_at(place.offset + offset, out) : 0;
  }

  void write_chunk(const ChunkPlace& place, std::span<const std::byte> bytes) const override {
    require_room(bytes.size());
    const std::string path = path_of(place.part_key);
    const Descriptor file = create(path, 0);
    if (!write_fully(file.get(), place.offset, bytes)) fail(path, "written");
    // The kernel may forget a failure to write back once the file is closed.
    constexpr unsigned kWriteBack =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (::sync_file_range(file.get(), static_cast<off_t>(place.offset), std::ssize(bytes), kWriteBack) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT || ::fdatasync(file.get()) != 0)) {
      fail(path, "written");
    }
  }

  void sync_part(const std::string& part_key) const override {
    const std::string path = path_of(part_key);
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file && errno == ENOENT)
      throw StorageError("its part is gone: `stoker volume gc` took it for abandoned, or it was replaced");
    if (!file || ::fsync(file.get()) != 0) fail(path, "written");
    sync_folder(parent_of(path));
  }

  std::uint64_t sweep_part(const std::string& part_key, bool remove) const override {
    struct stat status {};
    if (::stat(path_of(part_key).c_str(), &status) != 0) return 0;
    if (remove) this->remove(part_key);
    return status.st_size;
  }

  std::optional<Space> space() const override {
    struct statvfs status {};
    if (::statvfs(root_.c_str(), &status) != 0 || status.f_blocks == 0) return std::nullopt;
    return Space{status.f_bavail * status.f_frsize, status.f_blocks * status.f_frsize};
  }

 private:
  std::string path_of(const std::string& key) const { return root_ + "/" + key; }

  std::shared_ptr<ByteSource> open(const std::string& key, LocalReads reads) const {
    try {
      return open_local_file(path_of(key), reads);
    } catch (const DataError& error) {
      if (error.reason().starts_with("no such file")) return nullptr;
      throw StorageError(error.what());
    }
  }

  Descriptor create(const std::string& path, int flags) const {
    const auto open = [&] {
      return Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666));
    };
    if (Descriptor file = open()) return file;
    if (errno != ENOENT) fail(path, "written");
    // The node's own folder is never made: if that is gone, so is the node.
    for (std::size_t end = root_.size(); (end = path.find('/', end + 1)) != path.npos;) {
      const std::string folder = path.substr(0, end);
      if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail(path, "written");
      sync_folder(parent_of(folder));
    }
    Descriptor file = open();
    if (!file) fail(path, "written");
    return file;
  }

  std::string root_;
  LocalReads reads_;
  double timeout_;
};

class BucketStore final : public NodeStore {
 public:
  BucketStore(const std::string& location, S3Options s3, HttpOptions http) {
    const std::size_t query = std::min(location.find('?'), location.size());
    root_ = location.substr(0, query);
    if (!root_.ends_with('/')) root_ += '/';
    for (std::string_view rest = std::string_view(location).substr(query); !rest.empty();) {
      const std::string_view setting = rest.substr(1, rest.find('&', 1) - 1);
      rest.remove_prefix(setting.size() + 1);
      set(s3, setting);
    }
    try {
      std::ignore = S3Location(root_);
    } catch (const DataError& error) {
      throw std::invalid_argument(error.what());
    }
    http.retries = std::min(http.retries, kMaxRetries);
    patient_ = std::make_shared<S3Account>(s3, http);
    lister_ = s3_storage(s3, http);
    http.retries = std::min(http.retries, 1);
    brief_ = std::make_shared<S3Account>(std::move(s3), std::move(http));
  }

  bool is_bucket() const override { return true; }

  std::optional<Small> fetch(const std::string& key) const override {
    HttpReply reply = call(key, "read", {}, {404});
    if (!reply.ok()) return std::nullopt;
    return Small{std::move(reply.body), version_of_etag(reply.header("etag"))};
  }

  std::optional<std::string> replace_if(const std::string& key, const std::optional<std::string>& before,
                                        const std::string& bytes) const override {
    HttpRequest request{.method = "PUT", .body = std::as_bytes(std::span(bytes))};
    request.headers[before ? "if-match" : "if-none-match"] = before ? fmt::format("\"{}\"", *before) : "*";
    const HttpReply reply = call(key, "written", std::move(request), {404, 409, 412});
    return reply.ok() ? std::optional(version_of_etag(reply.header("etag"))) : std::nullopt;
  }

  void remove(const std::string& key) const override { call(key, "removed", {.method = "DELETE"}, {404}); }

  std::vector<Storage::Entry> list(const std::string& folder) const override {
    return lister_->list(root_ + folder).value_or(std::vector<Storage::Entry>{});
  }

  std::size_t read_chunk(const ChunkPlace& place, std::uint64_t offset,
                         std::span<std::byte> out) const override {
    const std::string range = fmt::format("bytes={}-{}", offset, offset + out.size() - 1);
    const HttpReply reply = call(chunk_key(place.part_key, place.stripe), "read",
                                 {.headers = {{"range", range}}, .out = out}, {404, 416});
    return reply.ok() ? reply.received : 0;
  }

  void write_chunk(const ChunkPlace& place, std::span<const std::byte> bytes) const override {
    call(chunk_key(place.part_key, place.stripe), "written", {.method = "PUT", .body = bytes}, {});
  }

  std::uint64_t sweep_part(const std::string& part_key, bool remove) const override {
    std::uint64_t bytes = 0;
    lister_->walk(root_ + part_key, [&](std::span<const Storage::Object> page) {
      for (const Storage::Object& object : page) {
        bytes += object.size;
        if (remove) this->remove(part_key + "/" + object.name);
      }
    });
    return bytes;
  }

 private:
  // Other nodes can stand in, so it does not pay to try for long.
  static constexpr int kMaxRetries = 4;

  void set(S3Options& s3, std::string_view setting) const {
    const std::size_t equals = std::min(setting.find('='), setting.size());
    const std::string_view name = setting.substr(0, equals);
    std::string* option = name == "endpoint"  ? &s3.endpoint
                          : name == "region"  ? &s3.region
                          : name == "profile" ? &s3.profile
                                              : nullptr;
    if (option == nullptr || equals + 1 >= setting.size() || setting.find('@') != setting.npos) {
      throw std::invalid_argument(fmt::format(
          "{}: a node takes only ?endpoint=URL&region=NAME&profile=NAME; keys belong in a profile",
          without_secrets(root_)));
    }
    *option = setting.substr(equals + 1);
    if (name == "profile") s3.credentials = nullptr;
  }

  // A server that is down gets only one retry, so that each write does not wait for it anew.
  HttpReply call(const std::string& key, const char* step, HttpRequest request,
                 std::initializer_list<int> expected) const {
    const S3Target target(is_down_ ? brief_ : patient_, S3Location(root_ + key), root_ + key);
    HttpReply reply;
    try {
      reply = http_call(target, std::move(request));
    } catch (const StorageError&) {
      is_down_ = true;
      throw;
    }
    is_down_ = false;
    if (!reply.ok() && (std::ranges::count(expected, reply.status) == 0 ||
                        parse_s3_error(reply.body).code == "NoSuchBucket"))
      target.fail(step, reply);
    return reply;
  }

  std::string root_;
  std::shared_ptr<const S3Account> patient_;
  std::shared_ptr<const S3Account> brief_;
  std::shared_ptr<const Storage> lister_;
  mutable std::atomic<bool> is_down_ = false;
};

}  // namespace

void NodeStore::require_room(std::uint64_t bytes) const {
  const std::optional<Space> now = space();
  if (!now) return;
  const auto reserve = std::clamp<std::uint64_t>(now->total_bytes / 100, 256 << 10, 256 << 20);
  if (now->free_bytes < reserve + bytes) throw StorageError("No space left on device");
}

std::unique_ptr<const NodeStore> open_node_store(const std::string& location, const StorageOptions& options) {
  if (is_url(location)) return std::make_unique<BucketStore>(location, options.s3, options.http);
  return std::make_unique<FolderStore>(location, options);
}

std::string chunk_key(const std::string& part_key, std::uint64_t stripe) {
  return fmt::format("{}/{}", part_key, stripe);
}

Node::Node(std::shared_ptr<const Spec> spec, int number, std::string location, const StorageOptions& options)
    : spec_(std::move(spec)),
      number_(number),
      location_(std::move(location)),
      store_(open_node_store(location_, options)) {}

const NodeStore& Node::store() const {
  if (steady_seconds() >= trusted_until_) check();
  return *store_;
}

const NodeStore& Node::store_checked_now() const {
  if (is_bucket()) return store();  // Nobody unmounts a bucket.
  check();
  return *store_;
}

void Node::check() const {
  const auto refuse = [&](const std::string& why) {
    trusted_until_ = 0;
    throw StorageError(why);
  };
  const std::optional<NodeStore::Small> found = store_->fetch(kMarkerKey);
  if (!found) refuse(fmt::format("has no {}: it is not mounted, or was emptied", kMarkerKey));
  if (const std::size_t hash = std::hash<std::string>()(found->bytes); hash != marker_hash_) {
    const std::optional<Marker> marker = parse_marker(found->bytes);
    if (!marker) refuse(fmt::format("its {} is damaged", kMarkerKey));
    if (marker->spec.id != spec_->id) refuse("belongs to another volume");
    if (marker->spec.width() != spec_->width() || marker->spec.parity != spec_->parity) {
      refuse(fmt::format("was made as one of {} nodes with parity {}, and the volume file says otherwise",
                         marker->spec.width(), marker->spec.parity));
    }
    if (marker->number != number_) refuse(fmt::format("is swapped: it holds node {}", marker->number));
    if (marker->spec.nodes[number_].id != spec_->nodes[number_].id)
      refuse("is not the node that the volume file names: one of the two is from before a replacement");
    marker_hash_ = hash;
  }
  trusted_until_ = steady_seconds() + (is_bucket() ? kBucketTrustSeconds : kFolderTrustSeconds);
}

}  // namespace stoker::volume
