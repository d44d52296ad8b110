// Paths and URLs.
#pragma once

#include <string>
#include <string_view>

#include "stoker/storage.h"

namespace stoker {

/// True for "scheme://...". A colon alone, as in "take:1.mp4" or "C:\clips", makes no URL.
bool is_url(std::string_view location);

/// A URL's scheme in lower case, or "file" for a path.
std::string scheme_of(std::string_view location);

/// True for any URL but a file:// one.
bool is_remote(std::string_view location);

/// The path that a path or a file:// URL names. Throws DataError for any other URL.
std::string local_path(std::string_view location);

/// Names a web URL's object, however often the URL is signed again. The rest of the query counts, by a hash,
/// since it may hold secrets. Fingerprints depend on it.
std::string stable_location(std::string_view url);

/// Where the '@' stands that ends a URL's password; npos if it has none.
std::size_t end_of_password(std::string_view url);

/// Escapes all but letters, digits, "-._~" and the characters of `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept = "");
std::string percent_decoded(std::string_view text);

std::string_view without_blanks(std::string_view text);

}  // namespace stoker
