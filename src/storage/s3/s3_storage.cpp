// s3:// URLs: reading, paged listing, and writing in one part or many.
#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>
#include <random>
#include <unordered_set>
#include <utility>

#include "base/text.h"
#include "stoker/interrupt.h"
#include "storage/backends.h"
#include "storage/catalog.h"
#include "storage/http/http_source.h"
#include "storage/location.h"
#include "storage/s3/s3_replies.h"
#include "storage/s3/s3_target.h"

namespace stoker {
namespace {

std::string xml_escaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : std::string(1, c);
  return escaped;
}

// Keys are UTF-8. MinIO answers any other with a complaint about the signature.
bool can_be_key(std::string_view text) { return is_utf8(text); }

// An object of one part is a single PUT. Otherwise parts go out while the next is being written.
class S3Sink final : public ByteSink {
 public:
  S3Sink(S3Target target, WriteOptions options)
      : target_(std::move(target)),
        options_(std::move(options)),
        part_bytes_(std::max(kPartBytes, options_.size_hint / (kMaxParts - kPartsPerSize) + 1)) {
    std::random_device entropy;
    mark_ = fmt::format("{:08x}{:08x}{:08x}", entropy(), entropy(), entropy());
    if (options_.if_version && options_.if_version->find_first_of("\r\n\"") != std::string::npos)
      fail_as_conflict(target_.name(), options_);
  }
  ~S3Sink() override {
    calls_.reset();
    if (!upload_id_.empty() && !witness_.forked()) abort_upload();
  }
  S3Sink(const S3Sink&) = delete;
  S3Sink& operator=(const S3Sink&) = delete;

  void write(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      if (part_.size() == part_bytes_) send_part();
      if (part_.empty())
        part_.reserve(upload_id_.empty() ? std::min(part_bytes_, options_.size_hint) : part_bytes_);
      const auto taken = bytes.first(std::min<std::size_t>(bytes.size(), part_bytes_ - part_.size()));
      part_.insert(part_.end(), taken.begin(), taken.end());
      bytes = bytes.subspan(taken.size());
    }
  }

  std::string commit() override {
    // MinIO lets If-Match pass when there is no object at all.
    if (!options_.if_version.value_or("").empty() && http_call(target_, {.method = "HEAD"}).status == 404)
      fail_as_conflict(target_.name(), options_);
    if (upload_id_.empty()) {
      HttpRequest request{.method = "PUT", .headers = condition(), .body = part_};
      if (options_.if_version) request.headers[kMarkHeader] = mark_;
      const HttpReply reply = http_call(target_, std::move(request));
      return reply.ok() ? version_of_etag(reply.header("etag")) : judge_refusal(reply);
    }
    send_part();
    while (calls_->pending() > 0) await_part();
    std::string parts = "<CompleteMultipartUpload>";
    for (std::size_t i = 0; i < etags_.size(); ++i)
      parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1,
                           xml_escaped(etags_[i]));
    parts += "</CompleteMultipartUpload>";
    const HttpReply reply = http_call(target_, {.method = "POST",
                                                .query = {{"uploadId", upload_id_}},
                                                .headers = condition(),
                                                .body = std::as_bytes(std::span(parts))});
    const std::string etag = parse_s3_field(reply.body, "CompleteMultipartUploadResult", "ETag");
    std::string version = reply.ok() && !etag.empty() ? version_of_etag(etag) : judge_refusal(reply);
    upload_id_.clear();
    return version;
  }

 private:
  static constexpr std::uint64_t kPartBytes = 8 << 20;
  static constexpr std::uint64_t kMaxPartBytes = std::uint64_t{4} << 30;
  static constexpr std::size_t kMaxParts = 10'000;
  static constexpr std::size_t kPartsPerSize = 1000;
  static constexpr std::size_t kPartsInFlight = 4;
  static constexpr const char* kMarkHeader = "x-amz-meta-stoker-write";

  HttpHeaders condition() const {
    if (!options_.if_version) return {};
    if (options_.if_version->empty()) return {{"if-none-match", "*"}};
    return {{"if-match", fmt::format("\"{}\"", *options_.if_version)}};
  }

  // A try whose answer was lost may have succeeded, so that the next is refused. The object's mark tells.
  std::string judge_refusal(const HttpReply& reply) const {
    if (const HttpReply now = http_call(target_, {.method = "HEAD"});
        now.ok() && now.header(kMarkHeader) == mark_)
      return version_of_etag(now.header("etag"));
    const std::string code = parse_s3_error(reply.body).code;
    if (options_.if_version && (reply.status == 412 || code == "PreconditionFailed" || code == "NoSuchKey" ||
                                code == "ConditionalRequestConflict")) {
      fail_as_conflict(target_.name(), options_);
    }
    target_.fail("written", reply);
  }

  void send_part() {
    if (upload_id_.empty()) {
      const HttpReply reply = http_call(
          target_, {.method = "POST", .query = {{"uploads", ""}}, .headers = {{kMarkHeader, mark_}}});
      upload_id_ = parse_s3_field(reply.body, "InitiateMultipartUploadResult", "UploadId");
      if (upload_id_.empty()) target_.fail("written", reply);
    }
    const std::size_t number = etags_.size() + 1;
    etags_.emplace_back();
    const std::vector<std::byte>& part = sending_[number] = std::exchange(part_, {});
    calls_->start({.method = "PUT",
                   .query = {{"partNumber", std::to_string(number)}, {"uploadId", upload_id_}},
                   .body = part},
                  number);
    if (calls_->pending() == kPartsInFlight) await_part();
    // Parts grow when the size was not known, so that the largest object fits the number allowed.
    written_ += part_bytes_;
    if (number % kPartsPerSize == 0 && written_ > options_.size_hint)
      part_bytes_ = std::min(2 * part_bytes_, kMaxPartBytes);
  }

  void await_part() {
    const auto [number, reply] = calls_->next();
    if (!reply.ok()) target_.fail("written", reply);
    etags_[number - 1] = reply.header("etag");
    part_ = std::move(sending_.extract(number).mapped());
    part_.clear();
  }

  // Parts that are left behind cost money, so this is tried even after an interrupt, but not for long.
  void abort_upload() noexcept {
    try {
      const InterruptScope briefly([end = Transfer::Clock::now() + std::chrono::seconds(2)] {
        if (Transfer::Clock::now() > end) throw StorageError("out of time");
      });
      http_call(target_, {.method = "DELETE", .query = {{"uploadId", upload_id_}}});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lifecycle rule must see to it.
    }
  }

  S3Target target_;
  WriteOptions options_;
  ForkWitness witness_;
  std::string mark_;
  std::uint64_t part_bytes_;
  std::uint64_t written_ = 0;
  std::vector<std::byte> part_;
  std::string upload_id_;
  std::vector<std::string> etags_;
  std::map<std::size_t, std::vector<std::byte>> sending_;
  std::unique_ptr<HttpCalls> calls_ = std::make_unique<HttpCalls>(target_);
};

// Requests for the keys below a folder.
class S3Folder {
 public:
  S3Folder(const std::shared_ptr<const S3Account>& account, const std::string& location)
      : prefix_(S3Location(location).key), bucket_(account, bucket_of(location), location) {
    if (!prefix_.empty() && !prefix_.ends_with('/')) prefix_ += '/';
  }

  const std::string& prefix() const { return prefix_; }

  // Nothing if there is no such bucket.
  std::optional<S3Listing> page(const std::string& token, bool recursive, int max_keys = 0) const {
    HttpRequest request{.query = {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix_}}};
    if (!recursive) request.query["delimiter"] = "/";
    if (!token.empty()) request.query["continuation-token"] = token;
    if (max_keys > 0) request.query["max-keys"] = std::to_string(max_keys);
    const HttpReply reply = http_call(bucket_, std::move(request));
    if (reply.status == 404 && token.empty()) return std::nullopt;
    if (is_about_the_key(parse_s3_error(reply.ok() ? "" : reply.body).code)) return std::nullopt;
    if (!reply.ok()) bucket_.fail("listed", reply);
    std::optional<S3Listing> listing = parse_s3_listing(reply.body);
    if (!listing) fail_as_unsound();
    return listing;
  }

  // `mark` is the token of the last page whose number is a power of two. Any circle of pages comes back to
  // one.
  FolderPage entries(const std::string& token = "", std::size_t number = 1, std::string mark = "") const {
    std::optional<S3Listing> given = page(token, /*recursive=*/false);
    if (!given && token.empty()) return {};
    if (std::has_single_bit(number)) mark = token;
    if (!given || (!mark.empty() && given->next_token == mark)) fail_as_unsound();
    const S3Listing& listing = *given;
    const std::size_t skipped = prefix_.size();
    FolderPage found;
    for (std::size_t i = 0; i < listing.objects.size(); ++i) {
      const Storage::Object& object = listing.objects[i];
      if (holds(object))
        found.files.push_back(
            {object.name.substr(skipped), FileFacts{object.size, object.version, listing.modified[i]}});
    }
    for (const std::string& prefix : listing.prefixes) {
      if (prefix.starts_with(prefix_) && prefix.size() > skipped)
        found.folders.push_back(prefix.substr(skipped, prefix.size() - skipped - 1));
    }
    if (!listing.next_token.empty())
      found.next = [*this, next = listing.next_token, number, mark] {
        return entries(next, number + 1, mark);
      };
    return found;
  }

  [[noreturn]] void fail_as_unsound() const {
    throw StorageError(
        fmt::format("{}: cannot be listed: the server's answer is not a listing of S3's", bucket_.name()));
  }

  // Consoles mark a folder by an empty object whose key ends in a slash.
  bool holds(const Storage::Object& object) const {
    return object.name.starts_with(prefix_) && !object.name.ends_with('/');
  }

 private:
  static S3Location bucket_of(const std::string& location) {
    S3Location place(location);
    place.key.clear();
    return place;
  }

  std::string prefix_;
  S3Target bucket_;
};

class S3Storage final : public Storage, public Catalog {
 public:
  S3Storage(S3Options options, HttpOptions http)
      : account_(std::make_shared<S3Account>(std::move(options), std::move(http))) {}

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return open_and_read(location, {});
  }

  std::shared_ptr<ByteSource> open_and_read(const std::string& location,
                                            std::span<std::byte> first) const override {
    const S3Location place(location);
    if (place.key.empty() || place.key.ends_with('/')) throw DataError(location, "is a folder, not a file");
    return open_http_source(
        std::make_shared<S3Target>(account_, place, location),
        fmt::format("s3://{}/{}\n{}", place.bucket, place.key, account_->access().endpoint), first,
        /*try_head=*/true);
  }

  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    std::vector<Entry> entries;
    const bool found = each_page(location, /*recursive=*/false, [&](S3Listing& page) {
      for (Object& object : page.objects) entries.push_back({std::move(object.name)});
      for (const std::string& prefix : page.prefixes)
        entries.push_back({prefix.substr(0, prefix.size() - 1), true});
    });
    return found ? std::optional(std::move(entries)) : std::nullopt;
  }

  bool walk(const std::string& location, const Visit& visit) const override {
    return each_page(location, /*recursive=*/true, [&](const S3Listing& page) {
      if (!page.objects.empty()) visit(page.objects);
    });
  }

  std::unique_ptr<ByteSink> create(const std::string& location, const WriteOptions& options) const override {
    return std::make_unique<S3Sink>(object_to_change(location), options);
  }

  void remove(const std::string& location) const override {
    const S3Target target = object_to_change(location);
    const HttpReply reply = http_call(target, {.method = "DELETE"});
    if (!reply.ok() && reply.status != 404) target.fail("removed", reply);
  }

  std::optional<FileFacts> find_file(const std::string& location) const override {
    if (!can_be_key(location)) return std::nullopt;
    const S3Target target(account_, S3Location(location), location);
    HttpReply reply = http_call(target, {.method = "HEAD"});
    std::string_view size = reply.header("content-length");
    if (!reply.ok() && reply.status != 404) {  // The refusal of a HEAD has no body that would tell the cause.
      std::byte one{};
      reply = http_call(target, {.headers = {{"range", "bytes=0-0"}}, .out = {&one, 1}});
      if (reply.status == 416) reply = http_call(target, {.out = {&one, 1}});  // It is empty.
      const std::string_view range = reply.header("content-range");
      size = range.empty() ? reply.header("content-length") : range.substr(range.find('/') + 1);
    }
    if (reply.status == 404 || is_about_the_key(parse_s3_error(reply.body).code)) return std::nullopt;
    FileFacts facts{.version = version_of_etag(reply.header("etag"))};
    if (!reply.ok() || std::from_chars(size.data(), size.data() + size.size(), facts.size).ec != std::errc())
      target.fail("read", reply);
    const std::time_t modified = curl_getdate(std::string(reply.header("last-modified")).c_str(), nullptr);
    if (modified >= 0) facts.modified = modified;
    return facts;
  }

  bool has_folder(const std::string& location) const override {
    if (!can_be_key(location)) return false;
    const S3Folder folder(account_, location);
    const std::optional<S3Listing> page = folder.page("", /*recursive=*/false, /*max_keys=*/1);
    return page && (folder.prefix().empty() || !page->objects.empty() || !page->prefixes.empty() ||
                    !page->next_token.empty());
  }

  FolderPage first_page(const std::string& location) const override {
    return S3Folder(account_, location).entries();
  }

 private:
  // Without a key, PUT would make a bucket and DELETE would remove one.
  S3Target object_to_change(const std::string& location) const {
    S3Location place(location);
    if (place.key.empty() || place.key.ends_with('/'))
      throw StorageError(fmt::format("'{}' is no name for a file", location));
    return {account_, std::move(place), location};
  }

  // Names are given relative to the folder. False if no key starts with it.
  bool each_page(const std::string& location, bool recursive,
                 const std::function<void(S3Listing&)>& use) const {
    const S3Folder folder(account_, location);
    const std::string& prefix = folder.prefix();
    bool found = prefix.empty();
    std::string token;
    for (std::unordered_set<std::string> tokens;;) {
      std::optional<S3Listing> page = folder.page(token, recursive);
      if (!page && tokens.empty()) return false;
      if (!page || !tokens.insert(page->next_token).second) folder.fail_as_unsound();
      found = found || !page->objects.empty() || !page->prefixes.empty();
      std::erase_if(page->objects, [&](const Object& object) { return !folder.holds(object); });
      std::erase_if(page->prefixes, [&](const std::string& name) {
        return !name.starts_with(prefix) || name.size() <= prefix.size() + 1;
      });
      for (Object& object : page->objects) object.name.erase(0, prefix.size());
      for (std::string& name : page->prefixes) name.erase(0, prefix.size());
      use(*page);
      if (page->next_token.empty()) return found;
      token = page->next_token;
    }
  }

  std::shared_ptr<const S3Account> account_;
};

}  // namespace

std::shared_ptr<const Storage> s3_storage(S3Options options, HttpOptions http) {
  return std::make_shared<S3Storage>(std::move(options), std::move(http));
}

}  // namespace stoker
