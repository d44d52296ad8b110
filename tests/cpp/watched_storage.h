#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "stoker/storage.h"

namespace stoker {

/// Real files, with a hook before each read that may count, block or throw.
class WatchedStorage final : public Storage {
 public:
  using Hook = std::function<void(const std::string& name, std::uint64_t offset, std::size_t size)>;

  explicit WatchedStorage(Hook hook) : hook_(std::move(hook)) {}

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return std::make_shared<Source>(default_storage()->open(location), hook_);
  }

 private:
  class Source final : public ByteSource {
   public:
    Source(std::shared_ptr<ByteSource> file, Hook hook) : file_(std::move(file)), hook_(std::move(hook)) {}

    const std::string& name() const override { return file_->name(); }
    std::uint64_t size() const override { return file_->size(); }
    Identity identity() const override { return file_->identity(); }
    std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
      hook_(name(), offset, out.size());
      return file_->read_at(offset, out);
    }

   private:
    std::shared_ptr<ByteSource> file_;
    Hook hook_;
  };

  Hook hook_;
};

}  // namespace stoker
