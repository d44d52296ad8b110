// Setting up the stores behind a Storage: local disks, S3, HTTP and the disk cache. See docs/storage.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "stoker/storage.h"

namespace stoker {

enum class LocalReads {
  kBuffered,  ///< Through the page cache.
  kDirect,    ///< With O_DIRECT, for data far larger than memory.
  kMapped,    ///< With mmap, for data that fits.
  /// For large files that are read or written once, such as checkpoints. Long reads of what the page cache
  /// lacks go around it, and so do long writes from page-aligned memory.
  kBulk,
};

struct HttpOptions {
  /// The certificates to trust. By default $AWS_CA_BUNDLE (for S3), $SSL_CERT_FILE or the system's.
  std::string ca_bundle;
  /// Sent with every request for an http:// or https:// URL.
  std::map<std::string, std::string> headers;
  int retries = 10;
  /// A try fails when no byte moves for this long.
  std::chrono::duration<double> timeout{30};
};

struct S3Credentials {
  std::string access_key;  ///< Empty for anonymous access.
  std::string secret_key;
  std::string session_token;
  std::optional<std::chrono::system_clock::time_point> expires;
};

/// What is left empty comes from the AWS_* variables, and then from the profile.
struct S3Options {
  std::string endpoint;
  std::string region;
  std::string profile;
  enum class Addressing { kAuto, kPath, kVirtualHost };
  Addressing addressing = Addressing::kAuto;

  /// Takes the place of all other sources. Any thread may call it, and does again before they expire.
  std::function<S3Credentials()> credentials;
  /// Asked when neither the variables nor the profile hold plain keys: an AWS SDK's provider chain.
  std::function<S3Credentials(const std::string& profile)> provider_chain;
};

struct StorageOptions {
  LocalReads local_reads = LocalReads::kBuffered;
  HttpOptions http;
  S3Options s3;
  /// Serves the URLs of all other schemes.
  std::shared_ptr<const Storage> other;
};

/// As default_storage(), with options. It holds no connection, and may be used on both sides of a fork().
std::shared_ptr<const Storage> make_storage(StorageOptions options);

/// What requests to S3 are made with, for handing to another library.
struct S3Access {
  std::string endpoint;  ///< Empty for AWS itself.
  std::string region;    ///< Empty if nothing names one.
  bool virtual_host = false;
  std::string ca_bundle;
  S3Credentials credentials;
};
S3Access resolve_s3_access(const StorageOptions& options);

struct CacheOptions {
  std::string folder;
  std::uint64_t max_bytes = 0;
  /// Only what has not been used since then makes way for new bytes.
  std::chrono::system_clock::time_point run_start = std::chrono::system_clock::now();
  /// For a loader: one pass over a video makes its clips for up to this many epochs. See docs/look-ahead.md.
  int epochs = 1;

  static constexpr int kMaxEpochs = 256;
};

/// `storage`, with what it reads from other machines kept on local disk. Processes may share the folder.
std::shared_ptr<const Storage> cached_storage(std::shared_ptr<const Storage> storage,
                                              const CacheOptions& options);

}  // namespace stoker
