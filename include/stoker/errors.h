// Stoker's exceptions. Wrong arguments throw std::invalid_argument or std::out_of_range instead.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

namespace stoker {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad or missing media file, or a bad manifest.
class DataError : public Error {
 public:
  DataError(std::string path, std::string reason, std::optional<std::int64_t> row = std::nullopt);

  const std::string& path() const { return path_; }
  const std::string& reason() const { return reason_; }
  /// The dataset row that named the file, if one did.
  std::optional<std::int64_t> row() const { return row_; }

 private:
  std::string path_;
  std::string reason_;
  std::optional<std::int64_t> row_;
};

/// The store failed, not the data: no error policy hides this.
class StorageError : public Error {
 public:
  using Error::Error;
};

/// A GPU or its driver is missing, too old, out of memory or has failed. No error policy hides this.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A batch did not arrive in time.
class TimeoutError : public Error {
 public:
  using Error::Error;
};

}  // namespace stoker
