#include "storage/s3/s3_replies.h"

#include <expat.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <memory>
#include <new>

#include "base/whole_number.h"
#include "storage/http/http_source.h"
#include "storage/location.h"

namespace stoker {
namespace {

struct Element {
  std::string name;
  std::string text;
  std::vector<Element> children;

  std::string text_of(std::string_view child_name) const {
    for (const Element& child : children) {
      if (child.name == child_name) return child.text;
    }
    return "";
  }
};

class TreeBuilder {
 public:
  // An element with no name if the text is not well formed.
  Element parse(std::string_view xml) {
    if (!parser_) throw std::bad_alloc();
    XML_SetUserData(parser_.get(), this);
    XML_SetElementHandler(parser_.get(), &call<&TreeBuilder::begin>, &call<&TreeBuilder::end>);
    XML_SetCharacterDataHandler(parser_.get(), &call<&TreeBuilder::add_text>);
    XML_SetStartDoctypeDeclHandler(parser_.get(), &call<&TreeBuilder::refuse_doctype>);
    xml = without_blanks(xml);  // S3 sends blanks while a slow request runs.
    const bool sound =
        xml.size() <= INT_MAX && XML_Parse(parser_.get(), xml.data(), static_cast<int>(xml.size()),
                                           /*isFinal=*/1) == XML_STATUS_OK;
    return sound && !stopped_ ? std::move(open_[0].children.at(0)) : Element{};
  }

 private:
  static constexpr std::size_t kMaxDepth = 16;
  static constexpr std::size_t kMaxElements = 200'000;

  template <auto Method, typename... Arguments>
  static void call(void* self, Arguments... arguments) {
    auto& builder = *static_cast<TreeBuilder*>(self);
    try {
      if (!builder.stopped_) (builder.*Method)(arguments...);
    } catch (const std::bad_alloc&) {  // It cannot be thrown through Expat's C frames.
      builder.stop();
    }
  }

  void begin(const char* name, const char**) {
    if (open_.size() > kMaxDepth || ++count_ > kMaxElements) return stop();
    const std::string_view full(name);
    open_.push_back({std::string(full.substr(full.find(':') + 1))});
  }
  void end(const char*) {
    Element done = std::move(open_.back());
    open_.pop_back();
    open_.back().children.push_back(std::move(done));
  }
  void add_text(const char* text, int size) { open_.back().text.append(text, size); }
  // S3 sends none, and it could define entities that swell.
  void refuse_doctype(const char*, const char*, const char*, int) { stop(); }

  void stop() {
    stopped_ = true;
    XML_StopParser(parser_.get(), /*resumable=*/XML_FALSE);
  }

  std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser_{XML_ParserCreate(nullptr),
                                                                       XML_ParserFree};
  std::vector<Element> open_{1};
  std::size_t count_ = 0;
  bool stopped_ = false;
};

std::string printable(std::string text) {
  text.resize(std::min<std::size_t>(text.size(), 400));
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c >= 0x7F; }, ' ');
  return text;
}

// Without the fraction of a second, which the object's own headers lack.
std::optional<std::int64_t> unix_time_of(const std::string& text) {
  std::tm utc{};
  if (::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &utc) == nullptr) return std::nullopt;
  return ::timegm(&utc);
}

}  // namespace

S3Error parse_s3_error(std::string_view xml) {
  const Element root = TreeBuilder().parse(xml);
  if (root.name != "Error") return {};
  return {printable(root.text_of("Code")), printable(root.text_of("Message")),
          printable(root.text_of("Region"))};
}

std::optional<S3Listing> parse_s3_listing(std::string_view xml) {
  const Element root = TreeBuilder().parse(xml);
  if (root.name != "ListBucketResult") return std::nullopt;
  // Not every server escapes keys when asked to. Those that do write a space as a form does.
  const auto key_in = [escaped = root.text_of("EncodingType") == "url"](std::string text) {
    if (!escaped) return text;
    std::replace(text.begin(), text.end(), '+', ' ');
    return percent_decoded(text);
  };
  S3Listing listing;
  for (const Element& child : root.children) {
    if (child.name == "CommonPrefixes") listing.prefixes.push_back(key_in(child.text_of("Prefix")));
    if (child.name != "Contents") continue;
    std::string key = key_in(child.text_of("Key"));
    const std::optional<std::uint64_t> size = whole_number(child.text_of("Size"));
    if (key.empty() || !size) return std::nullopt;
    listing.objects.push_back({std::move(key), *size, version_of_etag(child.text_of("ETag"))});
    listing.modified.push_back(unix_time_of(child.text_of("LastModified")));
  }
  if (root.text_of("IsTruncated") == "true") {
    listing.next_token = root.text_of("NextContinuationToken");
    if (listing.next_token.empty()) return std::nullopt;
  }
  return listing;
}

std::string parse_s3_field(std::string_view xml, std::string_view root, std::string_view field) {
  const Element element = TreeBuilder().parse(xml);
  return element.name == root ? element.text_of(field) : "";
}

}  // namespace stoker
