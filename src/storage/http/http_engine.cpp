#include "storage/http/http_engine.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/text.h"
#include "base/threads.h"
#include "stoker/errors.h"
#include "storage/descriptor.h"
#include "storage/location.h"
#include "storage/per_process.h"

namespace stoker {
namespace {

using Clock = Transfer::Clock;

constexpr long kMaxConnections = 256;
constexpr int kCoresPerEngine = 8;
constexpr int kMaxEngines = 4;
constexpr long kReceiveBufferBytes = 128 << 10;
constexpr std::size_t kMaxReplyBytes = 32 << 20;
constexpr std::size_t kMaxErrorBytes = 64 << 10;

class Engine;

// Never destroyed, and made anew in a child of fork().
std::shared_mutex* library_gate = [] {
  pthread_atfork([] { library_gate->lock(); }, [] { library_gate->unlock(); },
                 [] { library_gate = new std::shared_mutex; });
  return new std::shared_mutex;
}();

template <auto Release>
struct ReleaseWith {
  void operator()(auto* handle) const noexcept { Release(handle); }
};

bool is_hopeless(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
         code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL ||
         code == CURLE_TOO_MANY_REDIRECTS;
}

// Null if there is none. The wheel's libcurl runs on any distribution, and so has no place built in.
const char* find_system_ca_bundle() {
  for (const char* path : {
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch, Gentoo, NixOS
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, Red Hat, Amazon Linux
           "/etc/pki/tls/certs/ca-bundle.crt",                   // Their older releases
           "/etc/ssl/ca-bundle.pem",                             // SUSE
           "/etc/ssl/cert.pem",                                  // OpenSSL's own default
       }) {
    if (::access(path, R_OK) == 0) return path;
  }
  return nullptr;
}

}  // namespace

// The inbox's lock guards all that changes here.
struct Transfer::State {
  HttpRequest request;
  std::shared_ptr<Inbox> inbox;
  Engine* engine = nullptr;
  ForkWitness witness;

  HttpReply reply;
  std::size_t sent = 0;
  Clock::time_point started = Clock::now();
  Progress progress{false, started};
  bool abandoned = false;
};

namespace {

using SharedState = std::shared_ptr<Transfer::State>;

// A transfer as libcurl sees it. It belongs to the engine's thread.
class Handle {
 public:
  Handle(SharedState state, CURLSH* sessions) : state_(std::move(state)), easy_(curl_easy_init()) {
    if (!easy_) throw std::bad_alloc();
    const HttpRequest& request = state_->request;
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PATH_AS_IS, request.follow_redirects ? 0L : 1L);
    set(CURLOPT_SHARE, sessions);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_USERAGENT, "stoker");
    // Many connections carry more than one with many streams, and a hedge needs one of its own.
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    set(CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(
        CURLOPT_SOCKOPTFUNCTION, +[](void*, curl_socket_t socket, curlsocktype) {
          ::fcntl(socket, F_SETFD, FD_CLOEXEC);
          return CURL_SOCKOPT_OK;
        });
    set(CURLOPT_HEADERFUNCTION, &forward<&Handle::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &forward<&Handle::take_body>);
    set(CURLOPT_WRITEDATA, this);
    set_trust(request);
    set_method(request);
    add_header("Expect:");
    for (const auto& [name, value] : request.headers) add_header(fmt::format("{}: {}", name, value));
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  CURL* easy() const { return easy_.get(); }

  void finish(CURLcode code) {
    const std::lock_guard lock(state_->inbox->mutex);
    HttpReply& reply = state_->reply;
    if (code != CURLE_OK && !reply.overflowed && reply.failure.empty()) {
      long system_error = 0;
      curl_easy_getinfo(easy(), CURLINFO_OS_ERRNO, &system_error);
      // libcurl's longer messages may quote the URL, with its secrets.
      reply.failure = curl_easy_strerror(code);
      if (system_error != 0) reply.failure += ": " + std::generic_category().message(system_error);
      reply.hopeless = is_hopeless(code);
    }
    reply.time_for_body = Clock::now() - state_->started - reply.time_to_headers;
    state_->progress.done = state_->inbox->has_news = true;
    state_->inbox->changed.notify_one();
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy(), option, value);
  }

  void add_header(const std::string& line) {
    curl_slist* longer = curl_slist_append(headers_.get(), line.c_str());
    if (longer == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(longer);
  }

  void set_trust(const HttpRequest& request) {
    set(CURLOPT_FOLLOWLOCATION, request.follow_redirects ? 1L : 0L);
    set(CURLOPT_MAXREDIRS, 10L);
    const bool secure = scheme_of(request.url) == "https";
#if LIBCURL_VERSION_NUM >= 0x075500
    set(CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https");
    const char* built_in = nullptr;
    curl_easy_getinfo(easy(), CURLINFO_CAINFO, &built_in);
#else
    set(CURLOPT_PROTOCOLS, static_cast<long>(secure ? CURLPROTO_HTTPS : CURLPROTO_HTTP | CURLPROTO_HTTPS));
    const char* built_in = nullptr;
#endif
    // Also for plain HTTP, which may be redirected, or go through a proxy that speaks TLS.
    const char* system_bundle = built_in != nullptr ? built_in : find_system_ca_bundle();
    if (system_bundle != nullptr) set(CURLOPT_PROXY_CAINFO, system_bundle);
    const char* bundle = request.ca_bundle.empty() ? system_bundle : request.ca_bundle.c_str();
    if (bundle != nullptr) set(CURLOPT_CAINFO, bundle);
    // With a folder of certificates beside the bundle, libcurl would parse the bundle for every connection.
    if (!request.ca_bundle.empty() || (secure && bundle != nullptr && ::access(bundle, R_OK) == 0))
      set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }

  void set_method(const HttpRequest& request) {
    if (request.method == "GET") return;
    if (request.method == "HEAD") return set(CURLOPT_NOBODY, 1L);
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    if (request.method == "DELETE") return;
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_READFUNCTION, &forward<&Handle::give_body, CURL_READFUNC_ABORT>);
    set(CURLOPT_READDATA, this);
    set(CURLOPT_SEEKFUNCTION, &seek_body);
    set(CURLOPT_SEEKDATA, this);
  }

  // curl starts again by itself when the server has closed a connection that was kept open.
  static int seek_body(void* self, curl_off_t offset, int origin) {
    if (origin != SEEK_SET || offset != 0) return CURL_SEEKFUNC_CANTSEEK;
    static_cast<Handle*>(self)->state_->sent = 0;
    return CURL_SEEKFUNC_OK;
  }

  template <auto Method, std::size_t kStop = 0>
  static std::size_t forward(char* bytes, std::size_t size, std::size_t count, void* self) {
    auto& handle = *static_cast<Handle*>(self);
    const std::lock_guard lock(handle.state_->inbox->mutex);
    if (handle.state_->abandoned) return kStop;
    handle.state_->progress.last_moved = Clock::now();
    try {
      return (handle.*Method)({bytes, size * count});
    } catch (const std::bad_alloc&) {
      return kStop;
    }
  }

  std::size_t take_header(std::span<char> bytes) {
    const std::string_view line(bytes.data(), bytes.size());
    HttpReply& reply = state_->reply;
    if (line.starts_with("HTTP/")) {
      reply = {.time_to_headers = Clock::now() - state_->started};  // What came before was a redirect.
      const std::string_view status = line.substr(line.find(' ') + 1);
      std::from_chars(status.data(), status.data() + status.size(), reply.status);
    } else if (const std::size_t colon = line.find(':'); colon != line.npos && reply.headers.size() < 256) {
      reply.headers[ascii_lower(line.substr(0, colon))] = without_blanks(line.substr(colon + 1));
    }
    return bytes.size();
  }

  std::size_t take_body(std::span<char> bytes) {
    const HttpRequest& request = state_->request;
    HttpReply& reply = state_->reply;
    std::size_t count = bytes.size();
    if (reply.ok() && request.out_file >= 0) {
      if (!write_fully(request.out_file, reply.received, std::as_bytes(bytes))) {
        reply.failure = "its temporary copy cannot be written: " + std::generic_category().message(errno);
        reply.hopeless = true;
        return 0;
      }
      reply.received += count;
    } else if (reply.ok() && !request.out.empty()) {
      count = std::min<std::size_t>(count, request.out.size() - reply.received);
      std::memcpy(request.out.data() + reply.received, bytes.data(), count);
      reply.received += count;
    } else {
      count = std::min(count, (reply.ok() ? kMaxReplyBytes : kMaxErrorBytes) - reply.body.size());
      reply.body.append(bytes.data(), count);
    }
    reply.overflowed = count < bytes.size();
    return count;
  }

  std::size_t give_body(std::span<char> room) {
    const auto rest = state_->request.body.subspan(state_->sent);
    const std::size_t count = std::min(room.size(), rest.size());
    std::copy_n(rest.data(), count, reinterpret_cast<std::byte*>(room.data()));
    state_->sent += count;
    return count;
  }

  SharedState state_;
  std::unique_ptr<curl_slist, ReleaseWith<curl_slist_free_all>> headers_;
  std::unique_ptr<CURL, ReleaseWith<curl_easy_cleanup>> easy_;
};

// It lives as long as the process.
class Engine {
 public:
  explicit Engine(long max_connections) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = wake_.get()}};
    if (!multi_ || !sessions_ || ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wake_.get(), &event) != 0)
      throw StorageError("HTTP cannot be set up: the process is out of file descriptors or of memory");
    curl_share_setopt(sessions_.get(), CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
    curl_multi_setopt(multi_.get(), CURLMOPT_MAX_TOTAL_CONNECTIONS, max_connections);
    curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, max_connections);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, this);
    start_thread("stoker-http", [this] { run(); }).detach();
  }

  /// Starts the transfer or, if it is abandoned, ends it.
  void post(SharedState state) {
    const std::lock_guard lock(mutex_);
    posted_.push_back(std::move(state));
    if (posted_.size() == 1) ::eventfd_write(wake_.get(), 1);
  }

 private:
  [[noreturn]] void run() {
    for (std::array<epoll_event, 64> events{};;) {
      const auto wait =
          timer_ ? std::chrono::ceil<std::chrono::milliseconds>(*timer_ - Clock::now()).count() : 0;
      const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(),
                                     timer_ ? static_cast<int>(std::max<std::int64_t>(wait, 0)) : -1);
      const auto inside = enter_libraries();
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        if (event.data.fd == wake_.get()) {
          take_posted();
        } else {
          act(event.data.fd, ((event.events & (EPOLLIN | EPOLLHUP)) != 0 ? CURL_CSELECT_IN : 0) |
                                 ((event.events & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0) |
                                 ((event.events & EPOLLERR) != 0 ? CURL_CSELECT_ERR : 0));
        }
      }
      if (timer_ && Clock::now() >= *timer_) {
        timer_.reset();
        act(CURL_SOCKET_TIMEOUT, 0);
      }
    }
  }

  void take_posted() {
    eventfd_t ignored = 0;
    ::eventfd_read(wake_.get(), &ignored);
    std::vector<SharedState> posted;
    {
      const std::lock_guard lock(mutex_);
      posted.swap(posted_);
    }
    for (const SharedState& state : posted) {
      std::unique_lock lock(state->inbox->mutex);
      const bool abandoned = state->abandoned;
      lock.unlock();
      abandoned ? end(state.get()) : begin(state);
    }
  }

  void begin(const SharedState& state) {
    try {
      const Handle& handle = handles_.try_emplace(state.get(), state, sessions_.get()).first->second;
      curl_easy_setopt(handle.easy(), CURLOPT_PRIVATE, state.get());
      curl_multi_add_handle(multi_.get(), handle.easy());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it times out, and is tried again.
    }
  }

  void end(const Transfer::State* state) {
    if (const auto node = handles_.extract(state))
      curl_multi_remove_handle(multi_.get(), node.mapped().easy());
  }

  void act(curl_socket_t socket, int events) {
    int count = 0;
    curl_multi_socket_action(multi_.get(), socket, events, &count);
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
      Transfer::State* state = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &state);
      handles_.at(state).finish(message->data.result);
      end(state);
    }
  }

  static int watch_socket(CURL*, curl_socket_t socket, int what, void* self, void*) {
    const int epoll = static_cast<Engine*>(self)->epoll_.get();
    epoll_event event{
        .events = ((what & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) | ((what & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U),
        .data = {.fd = socket}};
    if (what == CURL_POLL_REMOVE) {
      ::epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
    } else if (::epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
      ::epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
    }
    return 0;
  }

  static int set_timer(CURLM*, long milliseconds, void* self) {
    auto& timer = static_cast<Engine*>(self)->timer_;
    timer.reset();
    if (milliseconds >= 0) timer = Clock::now() + std::chrono::milliseconds(milliseconds);
    return 0;
  }

  std::unique_ptr<CURLSH, ReleaseWith<curl_share_cleanup>> sessions_{curl_share_init()};
  std::unique_ptr<CURLM, ReleaseWith<curl_multi_cleanup>> multi_{curl_multi_init()};
  Descriptor epoll_{::epoll_create1(EPOLL_CLOEXEC)};
  Descriptor wake_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::optional<Clock::time_point> timer_;
  std::unordered_map<const Transfer::State*, Handle> handles_;

  std::mutex mutex_;
  std::vector<SharedState> posted_;
};

// One thread can decrypt a gigabyte or two a second, which is too little for a large machine.
class Engines {
 public:
  Engine& next() {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Engine>& engine = engines_[turn_++ % count_];
    if (!engine) {
      const auto inside = enter_libraries();
      static const bool initialised = [] {
        const bool fine = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
        std::atexit([] { library_gate->lock(); });  // It runs before OpenSSL's, which came first.
        return fine;
      }();
      if (!initialised) throw StorageError("HTTP cannot be set up: libcurl failed to start");
      engine = std::make_unique<Engine>(kMaxConnections / count_);
    }
    return *engine;
  }

 private:
  const int count_ = std::clamp(usable_cores() / kCoresPerEngine, 1, kMaxEngines);
  std::mutex mutex_;
  std::array<std::unique_ptr<Engine>, kMaxEngines> engines_;
  std::size_t turn_ = 0;
};

}  // namespace

std::shared_lock<std::shared_mutex> enter_libraries() { return std::shared_lock(*library_gate); }

Transfer::Transfer(HttpRequest request, std::shared_ptr<Inbox> inbox)
    : state_(new State{std::move(request), std::move(inbox), &process_wide<Engines>().next()}) {
  state_->engine->post(state_);
}

Transfer::~Transfer() {
  if (state_->witness.forked()) return;
  std::unique_lock lock(state_->inbox->mutex);
  if (state_->progress.done) return;
  state_->abandoned = true;
  lock.unlock();
  state_->engine->post(state_);
}

Transfer::Progress Transfer::progress() const {
  const std::lock_guard lock(state_->inbox->mutex);
  return state_->progress;
}

HttpReply Transfer::take_reply() {
  const std::lock_guard lock(state_->inbox->mutex);
  return std::move(state_->reply);
}

}  // namespace stoker
