#include "checkpoint/writer.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/buffer.h"
#include "base/parallel.h"
#include "checkpoint/index.h"
#include "checkpoint/layout.h"
#include "device/gpu.h"
#include "media/tensor.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

constexpr std::size_t kWriteBytes = 32 << 20;
// Less than this is not worth a write of its own, so it is copied to others.
constexpr std::size_t kLongBytes = 4 << 20;
constexpr int kFilesAtOnce = 8;
// Against other processes that keep committing to the same name.
constexpr int kTries = 5;

Shape stored_shape(const NamedTensor& tensor) {
  Shape shape = tensor.shape;
  if (const int bits = *bits_of(tensor.dtype); bits < 8) {
    if (shape.empty() || shape.back() * 8 % bits != 0)
      throw std::invalid_argument(
          fmt::format("the rows of {} end within an element", in_quotes(tensor.name)));
    shape.back() = shape.back() * 8 / bits;
  }
  return shape;
}

// With its length before it, and padded so that the tensors are aligned.
std::string header_of(std::span<const NamedTensor> tensors, std::span<const std::size_t> order,
                      const TensorMetadata& metadata) {
  nlohmann::json object = nlohmann::json::object();
  if (!metadata.empty()) object["__metadata__"] = metadata;
  std::uint64_t end = 0;
  for (const std::size_t i : order) {
    const NamedTensor& tensor = tensors[i];
    if (tensor.name == "__metadata__")
      throw std::invalid_argument("no tensor can be called \"__metadata__\"");
    if (object.contains(tensor.name))
      throw std::invalid_argument(fmt::format("two tensors are called {}", in_quotes(tensor.name)));
    const std::uint64_t begin = std::exchange(end, end + tensor.size_bytes());
    object[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", stored_shape(tensor)}, {"data_offsets", {begin, end}}};
  }
  std::string text(8, '\0');
  try {
    text += object.dump();
  } catch (const nlohmann::json::type_error&) {
    throw std::invalid_argument("the names of tensors, and their metadata, must be UTF-8");
  }
  text.append(-text.size() % (end >= kLongBytes ? kPageBytes : 64), ' ');
  const std::uint64_t size = text.size() - 8;
  if (size > SafetensorsHeader::kMaxBytes)
    throw std::invalid_argument(
        "the names and the metadata take more than the 100 MB that safetensors allows");
  std::copy_n(reinterpret_cast<const char*>(&size), 8, text.begin());
  return text;
}

// Hands the sink long, page-aligned stretches, which a disk takes without a copy. Memory that already is one
// goes as it is, and the rest by way of a buffer.
class AlignedWriter {
 public:
  AlignedWriter(ByteSink& sink, std::uint64_t total)
      : sink_(sink), capacity_(std::min<std::uint64_t>(total, kWriteBytes / 2)) {}

  // The bytes must last until flush().
  void add(std::span<const std::byte> bytes) {
    if (bytes.data() != run_.data() + run_.size()) end_run();
    run_ = {run_.empty() ? bytes.data() : run_.data(), run_.size() + bytes.size()};
  }

  void add(const NamedTensor& tensor) {
    const std::size_t size = tensor.size_bytes();
    if (size == 0) return;
    if (tensor.gpu) {
      end_run();
      Stream stream(Gpu::get(*tensor.gpu));
      return copy(size, [&](std::size_t done, std::span<std::byte> out) {
        stream.download(out.data(), tensor.data.get() + done, out.size());
      });
    }
    const Runs runs(tensor);
    if (runs.is_dense()) return add({tensor.data.get(), size});
    end_run();
    copy(size,
         [&](std::size_t done, std::span<std::byte> out) { runs.gather(tensor.data.get(), done, out); });
  }

  void flush() {
    end_run();
    empty_buffer();
  }

 private:
  void end_run() {
    std::span<const std::byte> rest = std::exchange(run_, {});
    if (rest.size() >= kLongBytes &&
        (used_ | reinterpret_cast<std::uintptr_t>(rest.data())) % kPageBytes == 0) {
      empty_buffer();
      while (const std::size_t size = std::min(rest.size() / kPageBytes * kPageBytes, kWriteBytes)) {
        write(rest.first(size));
        rest = rest.subspan(size);
      }
    }
    copy(rest.size(), [&](std::size_t done, std::span<std::byte> out) {
      std::copy_n(rest.data() + done, out.size(), out.data());
    });
  }

  template <typename Fill>
  void copy(std::size_t size, Fill fill) {
    if (!buffer_) buffer_ = allocate_bytes(capacity_);
    for (std::size_t done = 0; done < size;) {
      const std::span out(buffer_.get() + used_, std::min(size - done, capacity_ - used_));
      fill(done, out);
      done += out.size();
      used_ += out.size();
      if (used_ == capacity_) empty_buffer();
    }
  }

  void empty_buffer() {
    if (used_ > 0) write({buffer_.get(), std::exchange(used_, 0)});
  }

  void write(std::span<const std::byte> bytes) {
    poll_interrupt();
    sink_.write(bytes);
  }

  ByteSink& sink_;
  std::span<const std::byte> run_;  // Comes after what is in the buffer.
  std::size_t capacity_;
  std::shared_ptr<std::byte> buffer_;
  std::size_t used_ = 0;
};

}  // namespace

void check_storable(std::span<const NamedTensor> tensors, const TensorMetadata& metadata) {
  header_of(tensors, stored_order(tensors), metadata);
}

void write_tensor_file(const Storage& storage, const std::string& location,
                       std::span<const NamedTensor> tensors, const TensorMetadata& metadata) {
  const std::vector<std::size_t> order = stored_order(tensors);
  const std::string header = header_of(tensors, order, metadata);
  std::uint64_t total = header.size();
  for (const NamedTensor& tensor : tensors) total += tensor.size_bytes();
  const std::unique_ptr<ByteSink> sink = storage.create(location, {.size_hint = total});
  AlignedWriter writer(*sink, total);
  writer.add(std::as_bytes(std::span(header)));
  for (const std::size_t i : order) writer.add(tensors[i]);
  writer.flush();
  sink->commit();
}

WrittenParts write_parts(const NextGeneration& generation, std::span<const NamedTensor> tensors,
                         const TensorMetadata& metadata, std::uint64_t shard_bytes) {
  WrittenParts written{.part_of = std::vector<std::size_t>(tensors.size())};
  std::vector<std::vector<NamedTensor>> parts;
  std::uint64_t filled = 0;
  for (const std::size_t i : stored_order(tensors)) {
    const std::size_t size = tensors[i].size_bytes();
    if (parts.empty() || (filled > 0 && filled + size > shard_bytes)) {
      parts.emplace_back();
      filled = 0;
    }
    parts.back().push_back(tensors[i]);
    filled += size;
    written.part_of[i] = parts.size() - 1;
  }
  for (std::size_t i = 0; i < parts.size(); ++i)
    written.names.push_back(generation.name_part(i, parts.size()));
  try {
    for_each_in_parallel(
        parts.size(), kFilesAtOnce, [generation, parts, metadata, names = written.names](std::size_t i) {
          write_tensor_file(generation.storage(), generation.location_of(names[i]), parts[i], metadata);
        });
  } catch (const std::exception&) {
    generation.discard(written.names);
    throw;
  }
  return written;
}

void write_sharded(const std::shared_ptr<const Storage>& storage, const std::string& index,
                   std::span<const NamedTensor> tensors, const TensorMetadata& metadata,
                   std::uint64_t shard_bytes) {
  for (int tries = 1;; ++tries) {
    const NextGeneration generation(storage, index);
    const WrittenParts written = write_parts(generation, tensors, metadata, shard_bytes);
    std::map<std::string, std::string> files;
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      files[tensors[i].name] = written.names[written.part_of[i]];
      total += tensors[i].size_bytes();
    }
    try {
      return generation.commit(index_text(files, total, generation.number()), written.names);
    } catch (const WriteConflict&) {
      if (tries == kTries) throw;
    }
  }
}

}  // namespace stoker
