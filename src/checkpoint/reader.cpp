// TensorReader: which tensor lies where.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/parallel.h"
#include "checkpoint/index.h"
#include "checkpoint/layout.h"
#include "checkpoint/ranged_reads.h"
#include "media/tensor.h"
#include "stoker/checkpoint.h"

namespace stoker {
namespace {

// Enough for the header of a thousand tensors, in the request that opens the file.
constexpr std::size_t kHeadBytes = 128 << 10;
constexpr std::size_t kMaxAxes = 64;  // As in NumPy and torch.

struct OpenFile {
  std::shared_ptr<const ByteSource> source;
  SafetensorsHeader header;
};

OpenFile read_header(std::shared_ptr<const ByteSource> source, std::string head) {
  head.resize(std::min<std::uint64_t>(head.size(), source->size()));
  SafetensorsHeader header = read_safetensors_header(*source, head);
  // The format has no checksums, so this is all that shows a download that was resumed at the wrong place.
  std::uint64_t spare = source->size() - header.data_offset;
  for (const SafetensorsHeader::Entry& entry : header.entries) spare -= entry.range.size;
  if (spare > 0)
    throw DataError(source->name(), fmt::format("is damaged: {} of its bytes belong to no tensor", spare));
  return {std::move(source), std::move(header)};
}

NamedTensor tensor_of(const ByteSource& source, const SafetensorsHeader::Entry& entry) {
  const auto fail = [&](std::string_view what) {
    throw DataError(source.name(), fmt::format("its tensor {} {}", in_quotes(entry.name), what));
  };
  const std::optional<int> bits = bits_of(entry.dtype);
  if (!bits) fail(fmt::format("has the dtype {}, which Stoker does not know", in_quotes(entry.dtype)));
  if (entry.shape.size() > kMaxAxes) fail(fmt::format("has more than {} axes", kMaxAxes));
  NamedTensor tensor{entry.name, entry.dtype, entry.shape};
  if (*bits < 8) {
    const int group = *bits == 4 ? 2 : 4;
    if (tensor.shape.empty() || tensor.shape.back() % group != 0) fail("has rows that end within a byte");
    tensor.shape.back() = tensor.shape.back() / group * (group * *bits / 8);
  }
  try {
    if (tensor.size_bytes() != entry.range.size) fail("has a shape that does not match its offsets");
  } catch (const std::invalid_argument&) {
    fail("has an impossible shape");
  }
  return tensor;
}

// Narrows `tensor` to the slice.
Selection select(NamedTensor& tensor, std::span<const TensorRequest::Axis> slice, std::uint64_t offset) {
  if (slice.size() > tensor.shape.size()) {
    throw std::out_of_range(fmt::format("{} has {} axes, and its slice {}", in_quotes(tensor.name),
                                        tensor.shape.size(), slice.size()));
  }
  const std::size_t item = item_bytes(tensor.dtype);
  std::vector<std::int64_t> strides = dense_strides(tensor.shape, item);
  for (std::size_t axis = 0; axis < slice.size(); ++axis) {
    const auto [start, count, step] = slice[axis];
    const std::int64_t extent = std::exchange(tensor.shape[axis], count);
    if (start < 0 || start > extent || count < 0 || step < 1 ||
        (count > 0 && (start == extent || count - 1 > (extent - start - 1) / step))) {
      throw std::out_of_range(fmt::format("the slice of {} leaves its axis {}, of length {}",
                                          in_quotes(tensor.name), axis, extent));
    }
    offset += start * strides[axis];
    if (count > 1) strides[axis] *= step;
  }
  return {.offset = offset,
          .runs = {tensor.shape, strides, item},
          .size = tensor.size_bytes(),
          .item_bytes = item};
}

}  // namespace

class TensorReader::Files {
 public:
  Files(std::map<std::string, std::string> places, std::shared_ptr<const Storage> storage)
      : storage_(or_bulk_storage(std::move(storage))), name_("the checkpoint"), places_(std::move(places)) {}

  Files(const std::string& location, std::shared_ptr<const Storage> storage)
      : storage_(or_bulk_storage(std::move(storage))), name_(without_secrets(location)) {
    const FoundTensors found = find_tensor_files(*storage_, location);
    if (!found.index.empty()) {
      const std::shared_ptr<ByteSource> index = storage_->open(found.index);
      versions_[found.index] = index->identity().version;
      places_ = read_index(*index, found.index);
      return;
    }
    open({found.files.begin(), found.files.end()});
    for (const auto& [file, opened] : open_) {
      versions_[file] = opened.source->identity().version;
      for (const SafetensorsHeader::Entry& entry : opened.header.entries) {
        if (const auto [first, fresh] = places_.emplace(entry.name, file); !fresh) {
          throw DataError(name_, fmt::format("has {} in both {} and {}, and no index; name one file",
                                             in_quotes(entry.name), without_secrets(first->second),
                                             opened.source->name()));
        }
      }
    }
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(places_.size());
    for (const auto& [name, file] : places_) names.push_back(name);
    return names;
  }

  void open_those_of(std::span<const std::string> names) {
    std::set<std::string> files;
    for (const std::string& name : names) files.insert(file_of(name));
    open(files);
  }

  // Its file must be open.
  std::pair<const OpenFile&, const SafetensorsHeader::Entry&> find(const std::string& name) const {
    const OpenFile& file = open_.at(file_of(name));
    const auto& entries = file.header.entries;
    const auto entry = std::ranges::lower_bound(entries, name, {}, &SafetensorsHeader::Entry::name);
    if (entry == entries.end() || entry->name != name)
      throw DataError(file.source->name(),
                      fmt::format("lacks {}, which the index says is there", in_quotes(name)));
    return {file, *entry};
  }

  TensorMetadata metadata() {
    open_those_of(names());
    TensorMetadata all;
    for (const auto& [location, file] : open_)
      all.insert(file.header.metadata.begin(), file.header.metadata.end());
    return all;
  }

  bool was_replaced() const {
    return std::any_of(versions_.begin(), versions_.end(), [&](const auto& seen) {
      return storage_->open(seen.first)->identity().version != seen.second;
    });
  }

 private:
  const std::string& file_of(const std::string& name) const {
    if (const auto place = places_.find(name); place != places_.end()) return place->second;
    throw DataError(name_,
                    fmt::format("has no tensor named {}; {}", in_quotes(name),
                                places_.empty() ? "it is empty" : "its keys are " + in_quotes(names())));
  }

  void open(const std::set<std::string>& files) {
    const auto fresh = std::make_shared<std::vector<std::pair<std::string, OpenFile>>>();
    for (const std::string& file : files) {
      if (!open_.contains(file)) fresh->emplace_back(file, OpenFile{});
    }
    for_each_in_parallel(fresh->size(), kRemoteThreads, [fresh, storage = storage_](std::size_t i) {
      auto& [location, file] = (*fresh)[i];
      std::string head(kHeadBytes, '\0');
      std::shared_ptr<ByteSource> source =
          storage->open_and_read(location, std::as_writable_bytes(std::span(head)));
      file = read_header(std::move(source), std::move(head));
    });
    open_.insert(std::make_move_iterator(fresh->begin()), std::make_move_iterator(fresh->end()));
  }

  std::shared_ptr<const Storage> storage_;
  std::string name_;
  std::map<std::string, std::string> places_;    // By the tensor's name.
  std::map<std::string, OpenFile> open_;         // By location.
  std::map<std::string, std::string> versions_;  // Of the index, or without one of the files.
};

TensorReader::TensorReader(const std::string& location, std::shared_ptr<const Storage> storage)
    : files_(std::make_unique<Files>(location, std::move(storage))) {}

TensorReader::TensorReader(const std::map<std::string, std::string>& files,
                           std::shared_ptr<const Storage> storage)
    : files_(std::make_unique<Files>(files, std::move(storage))) {}

TensorReader::~TensorReader() = default;

std::vector<std::string> TensorReader::names() const { return files_->names(); }
TensorMetadata TensorReader::metadata() { return files_->metadata(); }
bool TensorReader::was_replaced() const { return files_->was_replaced(); }

std::vector<NamedTensor> TensorReader::describe(std::span<const std::string> names) {
  files_->open_those_of(names);
  std::vector<NamedTensor> tensors;
  for (const std::string& name : names) {
    const auto [file, entry] = files_->find(name);
    tensors.push_back(tensor_of(*file.source, entry));
  }
  return tensors;
}

std::vector<NamedTensor> TensorReader::load(std::span<const TensorRequest> requests) {
  std::vector<std::string> names;
  for (const TensorRequest& request : requests) names.push_back(request.name);
  std::vector<NamedTensor> tensors = describe(names);
  std::vector<Selection> selections;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const auto [file, entry] = files_->find(names[i]);
    Selection& selection = selections.emplace_back(select(tensors[i], requests[i].slice, entry.range.offset));
    selection.source = file.source;
    selection.out = requests[i].destination;
    selection.gpu = tensors[i].gpu = requests[i].gpu;
  }
  read_selections(selections);
  for (std::size_t i = 0; i < requests.size(); ++i) tensors[i].data = std::move(selections[i].out);
  return tensors;
}

}  // namespace stoker
