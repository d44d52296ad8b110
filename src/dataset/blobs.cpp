#include "dataset/blobs.h"

#include <xxhash.h>

#include <utility>

namespace stoker {
namespace {

class CellBlobs final : public Blobs {
 public:
  CellBlobs(Column cells, bool are_paths)
      : cells_(std::make_shared<Column>(std::move(cells))), are_paths_(are_paths) {}

  std::int64_t size() const override { return cells_->size(); }

  Media media(std::int64_t index) const override {
    const std::string_view cell = cells_->text_at(index);
    if (are_paths_) return {std::string(cell)};
    return {"", [cell, owner = cells_](const Storage&) {
              return memory_source(std::as_bytes(std::span(cell)), owner);
            }};
  }

  std::uint64_t digest(std::int64_t index) const override {
    const std::string_view cell = cells_->text_at(index);
    return cell.empty() ? 0 : XXH3_64bits_withSeed(cell.data(), cell.size(), are_paths_ ? 1 : 0);
  }

 private:
  std::shared_ptr<const Column> cells_;
  bool are_paths_;
};

}  // namespace

std::shared_ptr<const Blobs> blobs_in_memory(Column cells) {
  return std::make_shared<CellBlobs>(std::move(cells), /*are_paths=*/false);
}

std::shared_ptr<const Blobs> blobs_at_paths(Column paths) {
  return std::make_shared<CellBlobs>(std::move(paths), /*are_paths=*/true);
}

std::string read_whole(const ByteSource& source) {
  std::string bytes(source.size(), '\0');
  bytes.resize(source.read_at(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

}  // namespace stoker
