// The XML that S3 answers with, read by Expat.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage.h"

namespace stoker {

/// All empty if the text is no error of S3's. It is fit to print: short, and on one line.
struct S3Error {
  std::string code;
  std::string message;
  std::string region;
};
S3Error parse_s3_error(std::string_view xml);

struct S3Listing {
  /// Their names are whole keys.
  std::vector<Storage::Object> objects;
  /// When each of them was written, in Unix time.
  std::vector<std::optional<std::int64_t>> modified;
  std::vector<std::string> prefixes;
  /// Empty on the last page.
  std::string next_token;
};
/// A page of ListObjectsV2, or nothing if it is not a whole and sound one.
std::optional<S3Listing> parse_s3_listing(std::string_view xml);

/// The text of the child `field` of the document's element, if that is named `root`. Otherwise empty.
std::string parse_s3_field(std::string_view xml, std::string_view root, std::string_view field);

}  // namespace stoker
