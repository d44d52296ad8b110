// The stores behind make_storage(), and what they share.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "stoker/stores.h"

namespace stoker {

/// A server will not answer this caller, whether or not it has the object.
class AccessRefused : public StorageError {
 public:
  using StorageError::StorageError;
};

std::shared_ptr<const Storage> local_storage(LocalReads reads);
std::shared_ptr<const Storage> web_storage(HttpOptions options);
std::shared_ptr<const Storage> s3_storage(S3Options options, HttpOptions http);
std::shared_ptr<const Storage> volume_storage(StorageOptions options);

/// The part of `out` that a read at `offset` fills, in an object of `size` bytes.
std::span<std::byte> within(std::uint64_t size, std::uint64_t offset, std::span<std::byte> out);
/// The same for many, leaving out those that fill nothing.
std::vector<ByteSource::Read> within(std::uint64_t size, std::span<const ByteSource::Read> reads);

[[noreturn]] void fail_as_changed(const std::string& name);
[[noreturn]] void fail_as_conflict(const std::string& name, const WriteOptions& options);

}  // namespace stoker
