#include "mount/file_system.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <fstream>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

#include "mount/failure_log.h"
#include "mount/fuse.h"
#include "mount/inodes.h"
#include "mount/kernel_call.h"
#include "mount/open_file.h"
#include "storage/backends.h"

namespace stoker {
namespace {

using Clock = Errands::Clock;
using Seconds = std::chrono::duration<double>;

constexpr double kForEverSeconds = 1e9;
constexpr blksize_t kPreferredReadBytes = 1 << 20;
constexpr unsigned kMaxBackgroundReads = 512;

bool is_being_killed(pid_t thread) {
  std::ifstream status(fmt::format("/proc/{}/status", thread));
  // Any signal that is about to end a process shows as a SIGKILL of each of its threads.
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("SigPnd:")) return (std::strtoull(&line[7], nullptr, 16) >> (SIGKILL - 1) & 1) != 0;
  }
  return false;
}

struct Cause {
  int code = EIO;
  std::string words;
};

Cause cause_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const StaleFile& error) {
    return {ESTALE, error.what()};
  } catch (const AccessRefused& error) {
    return {EACCES, error.what()};
  } catch (const TimeoutError& error) {
    return {ETIMEDOUT, error.what()};
  } catch (const std::bad_alloc&) {
    return {ENOMEM, "out of memory"};
  } catch (const std::exception& error) {
    return {EIO, error.what()};
  }
}

class StoreFileSystem final : public FileSystem {
 public:
  StoreFileSystem(std::shared_ptr<const Tree> tree, Errands& errands, MountOptions options)
      : tree_(std::move(tree)),
        errands_(errands),
        refresh_(options.refresh),
        log_(std::move(options.log)),
        read_ahead_(tree_, errands, options.memory_bytes) {}

  fuse_session* new_session(fuse_args& arguments) override {
    fuse_lowlevel_ops operations{};
    operations.init = [](void* self, fuse_conn_info* link) {
      static_cast<StoreFileSystem*>(self)->init(*link);
    };
    operations.forget = [](fuse_req_t request, fuse_ino_t number, std::uint64_t lookups) {
      self_of(request).inodes_.forget(number, lookups);
      fuse_reply_none(request);
    };
    operations.lookup = handle<&StoreFileSystem::lookup>;
    operations.getattr = handle<&StoreFileSystem::getattr>;
    operations.open = handle<&StoreFileSystem::open>;
    operations.read = handle<&StoreFileSystem::read>;
    operations.release = handle<&StoreFileSystem::release>;
    operations.opendir = handle<&StoreFileSystem::opendir>;
    operations.readdir = handle<&StoreFileSystem::readdir<false>>;
    operations.readdirplus = handle<&StoreFileSystem::readdir<true>>;
    operations.releasedir = handle<&StoreFileSystem::releasedir>;
    operations.statfs = handle<&StoreFileSystem::statfs>;
    return fuse_session_new(&arguments, &operations, sizeof operations, this);
  }

  bool may_look_up_in_parallel() const override { return parallel_lookups_; }

  // Any other signal leaves the request waiting, as on NFS: EINTR in a page fault would be a SIGBUS.
  bool release_the_killed() override {
    std::erase_if(interrupted_, [](const std::weak_ptr<KernelCall>& weak) {
      const SharedCall call = weak.lock();
      if (call && is_being_killed(call->thread())) call->refuse(EINTR);
      return !call || call->request() == nullptr;
    });
    return !interrupted_.empty();
  }

  MountCounts counts() const override { return {served_bytes_, read_ahead_.fetched_bytes(), failures_}; }

 private:
  struct Opening {
    Tree::Opened opened;
    Prefetcher::Buffer start;
    Clock::time_point time;
  };

  static StoreFileSystem& self_of(fuse_req_t request) {
    return *static_cast<StoreFileSystem*>(fuse_req_userdata(request));
  }

  template <auto Method, typename... Arguments>
  static void handle(fuse_req_t request, Arguments... arguments) {
    StoreFileSystem& self = self_of(request);
    SharedCall call;
    try {
      call = std::make_shared<KernelCall>(request, self.interrupted_);
      (self.*Method)(call, arguments...);
    } catch (const std::exception&) {  // It cannot be thrown through libfuse's C frames.
      if (call) return self.fail(*call, std::current_exception());
      fuse_reply_err(request, ENOMEM);
    }
  }

  void fail(KernelCall& call, const std::exception_ptr& failure) {
    const auto [code, words] = cause_of(failure);
    ++failures_;
    log_.add(words);
    call.refuse(code);
  }

  // Calls `then` with what `work` returns on another thread, or fails the call.
  template <typename Work, typename Then>
  void ask_store(const SharedCall& call, const std::string& path, Work work, Then then) {
    const auto result = std::make_shared<decltype(work(*tree_))>();
    errands_.start(
        tree_->name_of(path), [tree = tree_, work = std::move(work), result] { *result = work(*tree); },
        [this, call, then = std::move(then), result](const std::exception_ptr& failure) {
          try {
            if (failure) std::rethrow_exception(failure);
            then(std::move(*result));
          } catch (const std::exception&) {
            fail(*call, std::current_exception());
          }
        });
  }

  void init(fuse_conn_info& link) {
    // Without READDIRPLUS_AUTO, every listing brings the sizes and times that would cost a request each.
    link.want &= ~(FUSE_CAP_READDIRPLUS_AUTO | FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
    link.max_background = kMaxBackgroundReads;
    link.congestion_threshold = kMaxBackgroundReads;
    parallel_lookups_ = (link.capable & FUSE_CAP_PARALLEL_DIROPS) != 0;
  }

  struct stat status_of(fuse_ino_t number, const Item& item) const {
    struct stat status {};
    status.st_ino = number;
    status.st_mode = item.is_folder() ? S_IFDIR | 0755 : S_IFREG | 0644;
    status.st_nlink = 1;  // For a folder, this tells `find` that the number of sub-folders is not known.
    status.st_uid = user_;
    status.st_gid = group_;
    status.st_size = item.file ? static_cast<off_t>(item.file->size) : 0;
    status.st_blocks = status.st_size / 512 + (status.st_size % 512 != 0 ? 1 : 0);  // Fewer would mean holes.
    status.st_blksize = kPreferredReadBytes;
    status.st_mtime = item.file ? item.file->modified.value_or(started_) : started_;
    status.st_atime = status.st_ctime = status.st_mtime;
    return status;
  }

  // The kernel must be given it, or it must be forgotten.
  fuse_entry_param entry_for(const Item& item, Clock::time_point seen) {
    fuse_entry_param entry{};
    entry.ino = inodes_.remember(item);
    entry.attr = status_of(entry.ino, inodes_.at(entry.ino).item);
    entry.attr_timeout = kForEverSeconds;
    entry.entry_timeout = std::max(0.0, Seconds(refresh_ - (Clock::now() - seen)).count());
    return entry;
  }

  void lookup(const SharedCall& call, fuse_ino_t parent, const char* name) {
    const std::string& folder = inodes_.at(parent).item.path;
    if (std::string_view(name).size() > kMaxNameBytes) return call->refuse(ENAMETOOLONG);
    // That a name is missing is never cached, so a new file is there at once.
    const auto answer = [this, call, asked = Clock::now()](const std::optional<Item>& item) {
      if (!item) return call->refuse(ENOENT);
      const fuse_entry_param entry = entry_for(*item, asked);
      if (!call->answer(fuse_reply_entry, &entry)) inodes_.forget(entry.ino, 1);
    };
    if (const Opening* newer = opening_to_repeat(*call, folder + name)) return answer(newer->opened.item);
    ask_store(
        call, folder + name,
        [folder, name = std::string(name)](const Tree& tree) { return tree.find(folder, name); }, answer);
  }

  void getattr(const SharedCall& call, fuse_ino_t number, fuse_file_info*) {
    const struct stat status = status_of(number, inodes_.at(number).item);
    call->answer(fuse_reply_attr, &status, kForEverSeconds);
  }

  // The kernel repeats an open() only once. So it is given the version that the first try found, however
  // often the file has been replaced since.
  Opening* opening_to_repeat(const KernelCall& call, const std::string& path) {
    const auto found = to_repeat_.find(call.thread());
    return found != to_repeat_.end() && found->second.opened.item.path == path &&
                   Clock::now() - found->second.time < errands_.timeout()
               ? &found->second
               : nullptr;
  }

  void open(const SharedCall& call, fuse_ino_t number, fuse_file_info*) {
    const Inodes::Inode& inode = inodes_.at(number);
    if (Opening* newer = opening_to_repeat(*call, inode.item.path)) {
      Opening opening = std::move(*newer);
      to_repeat_.erase(call->thread());
      return finish_opening(*call, number, std::move(opening));
    }
    const Prefetcher::Buffer start = read_ahead_.buffer_for_start(inode.item.file->size);
    ask_store(
        call, inode.item.path,
        [item = inode.item, start, is_cached = inode.was_opened](const Tree& tree) -> std::optional<Opening> {
          try {
            // After the first time, the page cache is likely to have the start, unless the file is a new one.
            if (is_cached) {
              Tree::Opened opened = tree.open(item, {});
              if (is_same_version(*opened.item.file, *item.file)) return Opening{std::move(opened)};
            }
            return Opening{tree.open(item, {start.memory.get(), start.size}), start, Clock::now()};
          } catch (const StaleFile&) {
            return std::nullopt;
          }
        },
        [this, call, number](std::optional<Opening> opening) {
          if (!opening) return call->refuse(ESTALE);
          finish_opening(*call, number, std::move(*opening));
        });
  }

  void finish_opening(KernelCall& call, fuse_ino_t number, Opening opening) {
    if (call.request() == nullptr) return errands_.drop(std::move(opening.opened.source));
    Inodes::Inode& inode = inodes_.at(number);
    if (!is_same_version(*opening.opened.item.file, *inode.item.file)) {
      std::erase_if(to_repeat_,
                    [&](const auto& old) { return opening.time - old.second.time > errands_.timeout(); });
      to_repeat_.insert_or_assign(call.thread(), std::move(opening));
      return call.refuse(ESTALE);
    }
    if (inode.open) {
      errands_.drop(std::move(opening.opened.source));
    } else {
      inode.open =
          std::make_unique<MountedFile>(read_ahead_, std::move(opening.opened), std::move(opening.start));
    }
    inode.was_opened = true;
    ++inode.handles;
    fuse_file_info handle{};
    handle.keep_cache = 1;
    if (!call.answer(fuse_reply_open, &handle)) close(number);
  }

  void read(const SharedCall& call, fuse_ino_t number, std::size_t size, off_t offset, fuse_file_info*) {
    inodes_.at(number).open->read(
        {static_cast<std::uint64_t>(offset), size},
        [this, call](std::span<const iovec> bytes, const std::exception_ptr& failure) {
          if (failure) return fail(*call, failure);
          for (const iovec& part : bytes) served_bytes_ += part.iov_len;
          call->answer(fuse_reply_iov, bytes.data(), static_cast<int>(bytes.size()));
        });
  }

  void close(fuse_ino_t number) {
    Inodes::Inode& inode = inodes_.at(number);
    if (--inode.handles > 0) return;
    inode.open.reset();
    inodes_.forget(number, 0);  // The kernel may send its last word on an inode before that on its file.
  }

  void release(const SharedCall& call, fuse_ino_t number, fuse_file_info*) {
    close(number);
    call->refuse(0);
  }

  void opendir(const SharedCall& call, fuse_ino_t, fuse_file_info*) {
    fuse_file_info handle{};
    handle.fh = ++last_handle_;
    call->answer(fuse_reply_open, &handle);
  }

  template <bool kWithFacts>
  void readdir(const SharedCall& call, fuse_ino_t number, std::size_t size, off_t offset,
               fuse_file_info* handle) {
    std::shared_ptr<Listing>& listing = listings_[handle->fh];
    if (!listing || offset == 0) listing = std::make_shared<Listing>(inodes_.at(number).item.path);
    continue_listing(call, listing, size, offset, kWithFacts);
  }

  // Places 0 and 1 are those of "." and "..".
  void continue_listing(const SharedCall& call, const std::shared_ptr<Listing>& listing, std::size_t size,
                        std::size_t place, bool with_facts) {
    if (call->request() == nullptr) return;
    const std::size_t pages = listing->pages();
    if ((pages > 0 && !listing->next()) || listing->entries().size() + 2 > std::max<std::size_t>(place, 2))
      return send_entries(*call, *listing, size, place, with_facts);
    ask_store(
        call, listing->folder(),
        [folder = listing->folder(), next = listing->next()](const Tree& tree) {
          return next ? next() : tree.first_page(folder);
        },
        [=, this, asked = Clock::now()](FolderPage page) {
          if (listing->pages() == pages) {  // A reader that was killed may have asked for it too.
            for (const std::string& path : listing->add(std::move(page), asked))
              log_.add(tree_->name_of(path) + ": is left out, since no file can have its name");
          }
          continue_listing(call, listing, size, place, with_facts);
        });
  }

  void send_entries(KernelCall& call, const Listing& listing, std::size_t size, std::size_t place,
                    bool with_facts) {
    const std::string& folder = listing.folder();
    const std::string parent =
        folder.size() < 2 ? "" : folder.substr(0, folder.rfind('/', folder.size() - 2) + 1);
    const std::array<Listing::Entry, 2> dots{{{".", {folder}}, {"..", {parent}}}};
    std::vector<char> buffer(size);
    std::vector<fuse_ino_t> remembered;
    std::size_t used = 0;
    for (; place < listing.entries().size() + 2; ++place) {
      const auto& [name, item, seen] = place < 2 ? dots.at(place) : listing.entries()[place - 2];
      fuse_entry_param entry{};  // With no `ino`, the kernel takes only the name, the type and `st_ino`.
      entry.attr = status_of(inodes_.number_of(item), item);
      const auto add = [&](std::size_t room) {
        const auto next = static_cast<off_t>(place + 1);
        return with_facts ? fuse_add_direntry_plus(call.request(), buffer.data() + used, room, name.c_str(),
                                                   &entry, next)
                          : fuse_add_direntry(call.request(), buffer.data() + used, room, name.c_str(),
                                              &entry.attr, next);
      };
      if (add(0) > size - used) break;
      // An old page must not put an old version in the place of a newer one.
      if (with_facts && place >= 2 && (item.is_folder() || item.file) && Clock::now() - seen < refresh_) {
        entry = entry_for(item, seen);
        remembered.push_back(entry.ino);
      }
      used += add(size - used);
    }
    if (call.answer(fuse_reply_buf, buffer.data(), used)) return;
    for (const fuse_ino_t number : remembered) inodes_.forget(number, 1);
  }

  void releasedir(const SharedCall& call, fuse_ino_t, fuse_file_info* handle) {
    listings_.erase(handle->fh);
    call->refuse(0);
  }

  void statfs(const SharedCall& call, fuse_ino_t) {
    struct statvfs facts {};
    facts.f_bsize = facts.f_frsize = 4096;
    facts.f_namemax = kMaxNameBytes;
    call->answer(fuse_reply_statfs, &facts);
  }

  const std::shared_ptr<const Tree> tree_;
  Errands& errands_;
  const Seconds refresh_;
  const std::time_t started_ = std::time(nullptr);
  const uid_t user_ = ::getuid();
  const gid_t group_ = ::getgid();
  FailureLog log_;
  Prefetcher read_ahead_;
  Inodes inodes_;
  std::unordered_map<pid_t, Opening> to_repeat_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Listing>> listings_;
  std::uint64_t last_handle_ = 0;
  std::vector<std::weak_ptr<KernelCall>> interrupted_;
  bool parallel_lookups_ = false;
  std::uint64_t served_bytes_ = 0;
  std::uint64_t failures_ = 0;
};

}  // namespace

std::unique_ptr<FileSystem> FileSystem::create(std::shared_ptr<const Tree> tree, Errands& errands,
                                               MountOptions options) {
  return std::make_unique<StoreFileSystem>(std::move(tree), errands, std::move(options));
}

}  // namespace stoker
