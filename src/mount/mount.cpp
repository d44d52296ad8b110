// Mounting, unmounting, and the loop between them.
#include "stoker/mount.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "mount/file_system.h"
#include "mount/fuse.h"
#include "stoker/interrupt.h"
#include "storage/descriptor.h"
#include "storage/location.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;
using Clock = Errands::Clock;

constexpr const char* kDevice = "/dev/fuse";
constexpr std::chrono::milliseconds kWatchInterval{50};

std::string words_for(int code) { return std::generic_category().message(code); }

void check_device() {
  if (Descriptor(::open(kDevice, O_RDWR | O_CLOEXEC))) return;
  const int code = errno;
  const char* remedy = code == EACCES ? "as root, run: chmod 666 /dev/fuse"
                                      : "run `modprobe fuse`, or give a container the device: --device "
                                        "/dev/fuse --cap-add SYS_ADMIN";
  throw Error(fmt::format("{} cannot be opened: {}; {}", kDevice, words_for(code), remedy));
}

// Absolute and without links, so that it can be unmounted whatever happens to the working directory.
std::string checked_mount_point(const std::string& given) {
  const auto refuse = [&](const std::string& why) { throw Error(fmt::format("{}: {}", given, why)); };
  std::error_code failure;
  const fs::path path = fs::canonical(given, failure);
  const bool is_empty = !failure && fs::directory_iterator(path, failure) == fs::directory_iterator();
  if (failure == std::errc::not_connected || failure == std::errc::connection_aborted)
    refuse("still holds a mount whose process has ended; remove that with `fusermount3 -u`");
  if (failure == std::errc::no_such_file_or_directory) refuse("no such directory; make it first");
  if (failure == std::errc::not_a_directory) refuse("is not a directory");
  if (failure) refuse("cannot be a mount point: " + failure.message());
  struct stat own {};
  struct stat above {};
  struct statvfs mounted {};
  // A container's empty volume is a mount too, and a fine place. It has a size.
  if (::stat(path.c_str(), &own) == 0 && ::stat(path.parent_path().c_str(), &above) == 0 &&
      own.st_dev != above.st_dev && ::statvfs(path.c_str(), &mounted) == 0 && mounted.f_blocks == 0) {
    refuse("something is mounted there already");
  }
  if (!is_empty) refuse("is not empty, and a mount would hide what it holds");
  if (::geteuid() != 0 && ::access(path.c_str(), W_OK) != 0)
    refuse("only one who may write there can mount on it");
  return path;
}

// What libfuse has said on this thread, which it would otherwise print.
thread_local std::string complaints;

[[gnu::format(printf, 2, 0)]] void note_complaint(fuse_log_level, const char* format, va_list arguments) {
  std::array<char, 512> line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  if (complaints.size() < line.size()) complaints += fmt::format(" ({})", without_blanks(line.data()));
}

int milliseconds_until(std::optional<Clock::time_point> time) {
  if (!time) return -1;
  return static_cast<int>(
      std::max<std::int64_t>(0, std::chrono::ceil<std::chrono::milliseconds>(*time - Clock::now()).count()));
}

// The root is asked after like everything else: on another thread, and not for ever.
void check_root(const std::shared_ptr<const Tree>& tree, Errands& errands) {
  std::optional<std::exception_ptr> outcome;
  errands.start(
      tree->name_of(""), [tree] { tree->check_root(); },
      [&](const std::exception_ptr& failure) { outcome = failure; });
  while (!outcome) {
    poll_interrupt();
    pollfd news{errands.descriptor(), POLLIN};
    ::poll(&news, 1, kWatchInterval.count());
    errands.finish();
  }
  if (*outcome) std::rethrow_exception(*outcome);
}

}  // namespace

class Mount::Session {
 public:
  Session(std::shared_ptr<const Storage> storage, const std::string& location, const std::string& mount_point,
          MountOptions options)
      : errands_(options.timeout), stop_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!stop_) throw Error("cannot make an eventfd: " + words_for(errno));
    const std::string path = checked_mount_point(mount_point);
    check_device();
    const auto tree = std::make_shared<const Tree>(std::move(storage), location);
    check_root(tree, errands_);
    const bool allow_other = options.allow_other;
    files_ = FileSystem::create(tree, errands_, std::move(options));
    mount(tree->name_of(""), path, allow_other);
  }
  ~Session() { std::free(request_.mem); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  MountCounts serve() {
    if (!session_) throw std::logic_error("a mount can be served only once");
    const auto end = [](Session* self) {
      self->errands_.fail_all(std::make_exception_ptr(StorageError("unmounted while requests were waiting")));
      self->session_.reset();
    };
    std::unique_ptr<Session, decltype(end)> at_exit(this, end);
    const int kernel = fuse_session_fd(session_.get());
    ::fcntl(kernel, F_SETFL, O_NONBLOCK);
    for (bool greeted = false; fuse_session_exited(session_.get()) == 0;) {
      std::optional<Clock::time_point> wake = errands_.deadline();
      if (files_->release_the_killed()) wake = Clock::now() + kWatchInterval;
      std::array<pollfd, 3> news{{{stop_.get(), POLLIN}, {kernel, POLLIN}, {errands_.descriptor(), POLLIN}}};
      ::poll(news.data(), news.size(), milliseconds_until(wake));
      if (news[0].revents != 0) break;
      if (news[2].revents != 0 || (wake && Clock::now() >= *wake)) errands_.finish();
      if (news[1].revents == 0) continue;
      const int size = fuse_session_receive_buf(session_.get(), &request_);
      if (size == 0) break;
      if (size == -EAGAIN || size == -EINTR) continue;
      if (size < 0) throw Error(fmt::format("{} cannot be read: {}", kDevice, words_for(-size)));
      if (std::exchange(greeted, true)) {
        fuse_session_process_buf(session_.get(), &request_);
      } else {
        answer_greeting(kernel);
      }
    }
    at_exit.reset();
    return files_->counts();
  }

  void stop() const noexcept { ::eventfd_write(stop_.get(), 1); }

 private:
  struct Unmount {
    void operator()(fuse_session* session) const {
      fuse_session_unmount(session);  // Lazily, and programs that still have files open get ENOTCONN.
      fuse_session_destroy(session);
    }
  };

  void mount(const std::string& source, const std::string& path, bool allow_other) {
    std::string settings = allow_other ? "allow_other," : "";
    settings += "ro,nosuid,nodev,noatime,default_permissions,subtype=stoker,fsname=";
    for (const char c : source) settings += c == ',' || c == '\\' ? std::string{'\\', c} : std::string{c};
    std::array<std::string, 2> words{"stoker", "-o" + settings};
    std::array<char*, 3> pointers{words[0].data(), words[1].data()};
    fuse_args arguments{2, pointers.data(), 0};

    complaints.clear();
    fuse_set_log_func(note_complaint);
    fuse_session* session = files_->new_session(arguments);
    fuse_opt_free_args(&arguments);
    if (session != nullptr && fuse_session_mount(session, path.c_str()) == 0) return session_.reset(session);
    if (session != nullptr) fuse_session_destroy(session);
    const char* remedy = ::geteuid() == 0 ? "in a container, that takes --cap-add SYS_ADMIN"
                         : allow_other    ? "to let other users in, /etc/fuse.conf must say user_allow_other"
                                          : "anyone but root needs fusermount3, from the package fuse3";
    throw Error(fmt::format("{}: cannot be mounted on{}; {}", path, complaints, remedy));
  }

  // Unless told otherwise, the kernel sends one lookup in a folder at a time, and each is a trip to the
  // store. Some releases of libfuse, such as 3.14, never tell it. So their answer is caught on its way, and
  // mended.
  void answer_greeting(int kernel) {
    constexpr std::size_t kFlagsOffset = 28;  // In a fuse_out_header and a fuse_init_out.
    constexpr std::uint32_t kParallelDirops = 1 << 18;
    std::array<int, 2> ends{-1, -1};
    const bool has_pipe = ::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0;
    const Descriptor from(ends[0]), to(ends[1]), device(::fcntl(kernel, F_DUPFD_CLOEXEC, 0));
    const bool caught = has_pipe && device && ::dup3(to.get(), kernel, O_CLOEXEC) >= 0;
    fuse_session_process_buf(session_.get(), &request_);
    if (!caught) return;
    ::dup3(device.get(), kernel, O_CLOEXEC);
    std::array<char, 512> answer{};
    const ssize_t size = ::read(from.get(), answer.data(), answer.size());
    std::uint32_t flags = 0;
    std::memcpy(&flags, &answer[kFlagsOffset], sizeof flags);
    if (files_->may_look_up_in_parallel()) flags |= kParallelDirops;
    std::memcpy(&answer[kFlagsOffset], &flags, sizeof flags);
    if (size <= 0 || ::write(kernel, answer.data(), size) != size)
      throw Error(fmt::format("the kernel's FUSE cannot be started: {}{}", words_for(errno), complaints));
  }

  Errands errands_;
  Descriptor stop_;
  std::unique_ptr<FileSystem> files_;
  std::unique_ptr<fuse_session, Unmount> session_;
  fuse_buf request_{};  // NOLINT(bugprone-invalid-enum-default-initialization): no flags.
};

Mount::Mount(std::shared_ptr<const Storage> storage, const std::string& location,
             const std::string& mount_point, MountOptions options) {
  if (!(options.timeout.count() > 0) || !(options.refresh.count() >= 0))
    throw std::invalid_argument("a mount's timeout must be above 0, and its refresh at least 0");
  session_ = std::make_unique<Session>(std::move(storage), location, mount_point, std::move(options));
}

Mount::~Mount() = default;

MountCounts Mount::serve() { return session_->serve(); }

void Mount::stop() noexcept { session_->stop(); }

}  // namespace stoker
