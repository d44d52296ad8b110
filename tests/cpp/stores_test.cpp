// What the suite in tests/python/test_storage.py cannot reach, and the threads of the stores under
// sanitizers.
#include "stoker/stores.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <random>
#include <thread>

#include "storage/batched_reads.h"
#include "storage/descriptor.h"
#include "storage/s3/s3_replies.h"
#include "storage/s3/s3_target.h"
#include "temp_folder.h"

namespace stoker {
namespace {

using testing::EndsWith;

const std::string& content() {
  static const std::string bytes = [] {
    std::string text(3'000'001, '\0');
    std::minstd_rand random(1);
    for (char& c : text) c = static_cast<char>(random() >> 8);
    return text;
  }();
  return bytes;
}

bool reads_right(const ByteSource& source, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<std::string> parts(20);
  std::vector<ByteSource::Read> reads;
  for (std::string& part : parts) {
    part.resize(random() % (1U << random() % 21));
    reads.push_back({random() % (content().size() - part.size()), std::as_writable_bytes(std::span(part))});
  }
  source.read_many(reads);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (content().compare(reads[i].offset, parts[i].size(), parts[i]) != 0) return false;
  }
  return true;
}

bool every_mode_reads_right(const std::string& path) {
  for (const LocalReads mode : {LocalReads::kBuffered, LocalReads::kDirect, LocalReads::kMapped}) {
    if (!reads_right(*make_storage({mode})->open(path), 7)) return false;
  }
  return true;
}

// As Docker's default profile does.
bool forbid_io_uring() {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(LocalStoreDeathTest, ReadsTheSameWhereIoUringIsForbidden) {
  const TempFolder folder;
  const std::string path = folder.write("a", content());
  EXPECT_EXIT(::_exit(forbid_io_uring() && !has_io_uring() && every_mode_reads_right(path) ? 0 : 1),
              testing::ExitedWithCode(0), "^$");
  EXPECT_TRUE(every_mode_reads_right(path));
}

TEST(Slice, IsAnObjectOfItsOwn) {
  const TempFolder folder;
  const auto whole = default_storage()->open(folder.write("a", "ab" + content() + "yz"));
  const auto slice = slice_source(whole, {2, content().size()}, "member");
  EXPECT_TRUE(reads_right(*slice, 1));
  std::array<std::byte, 4> end{};
  EXPECT_EQ(slice->read_at(content().size() - 1, end), 1);
  EXPECT_NE(slice->identity().location, slice_source(whole, {3, 1}, "member")->identity().location);
  EXPECT_THROW(slice_source(whole, {2, UINT64_MAX}, "member"), DataError);
}

// Serves content() at every path, with a thread for each connection, and with each kind of fault in turn.
class FlakyServer {
 public:
  FlakyServer() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* name = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_.get(), name, size) != 0 || ::listen(listener_.get(), 256) != 0 ||
        ::getsockname(listener_.get(), name, &size) != 0) {
      throw std::runtime_error("cannot listen");
    }
    url_ = fmt::format("http://127.0.0.1:{}/a", ntohs(address.sin_port));
    acceptor_ = std::thread([this] {
      for (int client = 0; (client = ::accept(listener_.get(), nullptr, nullptr)) >= 0;)
        clients_.emplace_back(Descriptor(client), [this, client] { serve(client); });
    });
  }
  ~FlakyServer() {
    ::shutdown(listener_.get(), SHUT_RDWR);
    acceptor_.join();
    for (const auto& client : clients_) ::shutdown(client.first.get(), SHUT_RDWR);
  }

  const std::string& url() const { return url_; }
  int requests() const { return requests_; }

 private:
  void serve(int client) {
    std::array<char, 4096> head{};
    for (ssize_t count = 0; (count = ::recv(client, head.data(), head.size() - 1, 0)) > 0;) {
      const std::string request(head.data(), count);
      const std::string range = request.substr(request.find("bytes=") + 6);
      const std::size_t first = std::stoul(range);
      const std::size_t last = std::stoul(range.substr(range.find('-') + 1));
      const int turn = ++requests_ % 24;
      if (turn == 5) continue;  // It never answers.
      std::string reply = fmt::format(
          "HTTP/1.1 {} -\r\nETag: \"1\"\r\nContent-Range: bytes {}-{}/{}\r\nContent-Length: {}\r\n\r\n{}",
          turn == 11 ? 503 : 206, first, last, content().size(), last + 1 - first,
          content().substr(first, last + 1 - first));
      if (turn == 17) reply.pop_back();
      if (::send(client, reply.data(), reply.size(), MSG_NOSIGNAL) < 0 || turn == 17) break;
    }
    ::shutdown(client, SHUT_RDWR);
  }

  Descriptor listener_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string url_;
  std::atomic<int> requests_ = 0;
  std::vector<std::pair<Descriptor, std::jthread>> clients_;
  std::thread acceptor_;
};

TEST(HttpStore, ThreadsReadRightThroughFaultsAndThroughCaches) {
  setenv("no_proxy", "127.0.0.1", 1);
  const FlakyServer server;
  const TempFolder folder;
  const auto web = make_storage({.http = {.timeout = std::chrono::seconds(2)}});
  const auto roomy = cached_storage(web, {folder.path("roomy"), 100 << 20})->open(server.url());
  const auto tight = cached_storage(web, {folder.path("tight"), 2 << 20})->open(server.url());
  for (const auto& source : {web->open(server.url()), tight, roomy}) {
    std::vector<std::jthread> threads;
    for (unsigned seed = 1; seed <= 6; ++seed)
      threads.emplace_back([&, seed] { EXPECT_TRUE(reads_right(*source, seed)); });
  }
  EXPECT_GT(server.requests(), 24);
  EXPECT_TRUE(reads_right(*roomy, 99));
}

// These names are only compared, never looked up.
TEST(S3, EachStyleOfAddress) {
  const auto url_of = [](const S3Access& access, const std::string& location) {
    HttpRequest request;
    address_s3_request(request, access, S3Location(location), {});
    return request.url;
  };
  const S3Access aws{.region = "eu-west-1", .virtual_host = true};
  EXPECT_EQ(url_of(aws, "s3://clips/a b/../+=%é"),
            "https://clips.s3.eu-west-1.amazonaws.com/a%20b/../%2B%3D%25%C3%A9");
  EXPECT_EQ(url_of(aws, "s3://my.clips/a"), "https://s3.eu-west-1.amazonaws.com/my.clips/a");
  EXPECT_EQ(url_of(aws, "s3://Old_Name/a"), "https://s3.eu-west-1.amazonaws.com/Old_Name/a");
  EXPECT_EQ(url_of({.virtual_host = true}, "s3://clips"), "https://clips.s3.us-east-1.amazonaws.com/");
  EXPECT_EQ(url_of({.region = "cn-north-1"}, "s3://clips/a"),
            "https://s3.cn-north-1.amazonaws.com.cn/clips/a");
  EXPECT_EQ(url_of({.endpoint = "http://store:9000/s3"}, "s3://clips//a"), "http://store:9000/s3/clips//a");
  for (const char* wrong : {"s3://", "s3://key:secret@clips/a", "s3://a#b/c", "s3://../a"})
    EXPECT_THROW(S3Location{wrong}, DataError);
}

// The signature is the one that botocore gives this request.
TEST(S3, Signature) {
  HttpRequest request{.query = {{"max-keys", "2"}, {"prefix", "a b/+"}}};
  const S3Access access{
      .region = "eu-west-1", .virtual_host = true, .credentials = {"key", "secret", "token"}};
  address_s3_request(request, access, S3Location("s3://clips/é ="),
                     std::chrono::system_clock::from_time_t(1700000000));
  EXPECT_THAT(request.headers["authorization"],
              EndsWith("Signature=2291b377ee9d83b36a0937a01b368cb98203201fb6ef1d0aae9e2e1c9ed150e0"));
}

TEST(S3, ListingsWithAndWithoutEscapes) {
  const auto key_in = [](const std::string& encoding, const std::string& key) {
    const auto listing =
        parse_s3_listing(fmt::format("\n <?xml version=\"1.0\"?><ListBucketResult "
                                     "xmlns=\"x\"><Contents><Key>{}</Key><Size>1</Size></Contents>{}"
                                     "</ListBucketResult>",
                                     key, encoding));
    return listing ? listing->objects.at(0).name : "refused";
  };
  EXPECT_EQ(key_in("<EncodingType>url</EncodingType>", "a+b%2B%25"), "a b+%");
  EXPECT_EQ(key_in("", "a+b%2B&amp;&#233;"), "a+b%2B&é");
  EXPECT_EQ(key_in("<unclosed>", "a"), "refused");
  EXPECT_FALSE(parse_s3_listing("<!DOCTYPE a [<!ENTITY b 'c'>]><ListBucketResult/>"));
}

}  // namespace
}  // namespace stoker
