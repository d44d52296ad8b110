// From columns to a stream of Arrow's C interface. Numbers and text are shared, not copied.
#include <algorithm>
#include <cerrno>
#include <deque>
#include <exception>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "dataset/blobs.h"
#include "stoker/arrow.h"
#include "stoker/dataset.h"

namespace stoker {
namespace {

constexpr std::int64_t kNullable = 2;
constexpr std::size_t kBatchBytes = 64 << 20;

// What one ArrowSchema or ArrowArray points to.
template <typename Structure>
struct Node {
  std::deque<ArrowOwner<Structure>> children;
  std::vector<Structure*> child_pointers;
  std::string name;
  std::vector<const void*> buffers;
  std::vector<std::shared_ptr<const void>> owners;

  // Attaches a new node to `out`, which then owns it.
  static Node& of(Structure& out) {
    out = {};
    out.private_data = new Node;
    out.release = [](Structure* self) {
      delete static_cast<Node*>(self->private_data);
      self->release = nullptr;
    };
    return *static_cast<Node*>(out.private_data);
  }

  Structure& add_child(Structure& self) {
    child_pointers.push_back(&children.emplace_back());
    self.children = child_pointers.data();
    ++self.n_children;
    return children.back();
  }

  template <typename T>
  const T& keep(T value) {
    const auto kept = std::make_shared<const T>(std::move(value));
    owners.push_back(kept);
    return *kept;
  }
};

bool is_path(const Column& cells, std::int64_t row) {
  const auto [store, index] = cells.blob_at(row);
  return store != nullptr && !store->is_stored() && !store->media(index).opener;
}

// Of a column's items. Arrow's text must be UTF-8, which a file's name need not be.
const char* format_of(const Column& items) {
  if (items.type() == ColumnType::kInt) return "l";
  if (items.type() == ColumnType::kFloat) return "g";
  if (items.type() == ColumnType::kBool) return "b";
  for (std::int64_t row = 0; row < items.size(); ++row) {
    if (items.type() == ColumnType::kText && !is_utf8(items.text_at(row))) return "Z";
    if (items.type() == ColumnType::kBytes && is_path(items, row)) return "+s";
  }
  return items.type() == ColumnType::kText ? "U" : "Z";
}

Node<ArrowSchema>& describe(ArrowSchema& out, const std::string& name, const char* format) {
  Node<ArrowSchema>& node = Node<ArrowSchema>::of(out);
  node.name = name;
  out.name = node.name.c_str();
  out.format = format;
  out.flags = kNullable;
  return node;
}

void describe_items(ArrowSchema& out, const std::string& name, const char* format) {
  Node<ArrowSchema>& node = describe(out, name, format);
  if (std::string_view(format) != "+s") return;
  describe(node.add_child(out), "bytes", "Z");
  describe(node.add_child(out), "path", "U");
}

std::vector<std::uint8_t> bits_of(std::int64_t count, auto is_set) {
  std::vector<std::uint8_t> bits(count / 8 + 1);
  for (std::int64_t i = 0; i < count; ++i) bits[i / 8] |= (is_set(i) ? 1 : 0) << i % 8;
  return bits;
}

void set_buffers(ArrowArray& out, Node<ArrowArray>& node, std::int64_t length,
                 std::vector<const void*> buffers) {
  node.buffers = std::move(buffers);
  out.length = length;
  out.null_count = node.buffers[0] != nullptr ? -1 : 0;
  out.buffers = node.buffers.data();
  out.n_buffers = std::ssize(node.buffers);
}

// Cells of bytes, as far as they have been read.
struct ReadCells {
  std::string bytes;
  std::vector<std::int64_t> offsets{0};
  std::vector<bool> is_valid;

  void add(std::string_view cell, bool valid) {
    bytes += cell;
    offsets.push_back(std::ssize(bytes));
    is_valid.push_back(valid);
  }

  void give(ArrowArray& out) && {
    Node<ArrowArray>& node = Node<ArrowArray>::of(out);
    const std::int64_t count = std::ssize(is_valid);
    set_buffers(out, node, count,
                {node.keep(bits_of(count, [&](std::int64_t i) -> bool { return is_valid[i]; })).data(),
                 node.keep(std::move(offsets)).data(), node.keep(std::move(bytes)).data()});
  }
};

struct Field {
  std::string name;
  Column column;
  const char* format = nullptr;
  ReadCells bytes;
  ReadCells paths;

  void read(std::int64_t row) {
    const Column& items = column.items();
    for (auto [item, end] = column.items_of(row); item < end; ++item) {
      const auto [store, index] = items.blob_at(item);
      const bool path = is_path(items, item);
      try {
        bytes.add(path ? "" : items.bytes_at(item), store != nullptr && !path);
      } catch (const MissingCell&) {
        bytes.add("", false);
      }
      paths.add(path ? store->media(index).location : "", path);
    }
  }

  void give_items(ArrowArray& out, const Column& items) {
    if (items.type() == ColumnType::kBytes && std::string_view(format) == "Z") {
      paths = {};
      return std::exchange(bytes, {}).give(out);
    }
    Node<ArrowArray>& node = Node<ArrowArray>::of(out);
    node.keep(items);
    std::vector<const void*> buffers{nullptr};
    switch (items.type()) {
      case ColumnType::kInt:
        buffers.push_back(items.ints().data());
        break;
      case ColumnType::kFloat:
        buffers.push_back(items.floats().data());
        break;
      case ColumnType::kBool:
        buffers.push_back(
            node.keep(bits_of(items.size(), [&](std::int64_t i) { return items.bools()[i] != 0; })).data());
        break;
      case ColumnType::kText:
        buffers.insert(buffers.end(), {items.text_offsets().data(), items.text_bytes().data()});
        break;
      case ColumnType::kBytes:
        std::exchange(bytes, {}).give(node.add_child(out));
        std::exchange(paths, {}).give(node.add_child(out));
        break;
    }
    set_buffers(out, node, items.size(), std::move(buffers));
  }

  void give(ArrowArray& out, const Column& cells) {
    if (!cells.is_list()) return give_items(out, cells);
    Node<ArrowArray>& node = Node<ArrowArray>::of(out);
    set_buffers(out, node, cells.size(), {nullptr, node.keep(cells).list_offsets().data()});
    give_items(node.add_child(out), cells.items());
  }
};

class Stream {
 public:
  explicit Stream(const Dataset& data) : rows_(data.size()) {
    for (const auto& [name, column] : data.columns())
      fields_.push_back({name, column, format_of(column.items())});
  }

  void schema(ArrowSchema& out) const {
    Node<ArrowSchema>& table = describe(out, "", "+s");
    for (const Field& field : fields_) {
      ArrowSchema& child = table.add_child(out);
      if (field.column.is_list()) {
        describe_items(describe(child, field.name, "+L").add_child(child), "item", field.format);
      } else {
        describe_items(child, field.name, field.format);
      }
    }
  }

  void next(ArrowArray& out) {
    if (done_ == rows_) return;
    const std::int64_t first = done_;
    for (std::size_t bytes = 0; done_ < rows_ && bytes < kBatchBytes; ++done_) {
      bytes = 0;
      for (Field& field : fields_) {
        if (field.column.type() == ColumnType::kBytes) field.read(done_);
        bytes += field.bytes.bytes.size();
      }
    }
    const bool is_all = done_ - first == rows_;
    std::vector<std::int64_t> rows(is_all ? 0 : done_ - first);
    std::iota(rows.begin(), rows.end(), first);
    Node<ArrowArray>& batch = Node<ArrowArray>::of(out);
    set_buffers(out, batch, done_ - first, {nullptr});
    for (Field& field : fields_)
      field.give(batch.add_child(out), is_all ? field.column : field.column.take(rows));
  }

  /// Turns an exception into the error of the stream, which then stays failed.
  template <typename Structure>
  int guarded(Structure* out, auto fill) noexcept {
    if (!error_.empty()) return EIO;
    try {
      ArrowOwner<Structure> made;
      fill(made);
      *out = std::exchange(static_cast<Structure&>(made), {});
      return 0;
    } catch (const std::exception& error) {
      error_ = error.what();
    } catch (...) {
      error_ = "reading was interrupted";
    }
    return EIO;
  }

  const char* error() const { return error_.c_str(); }

 private:
  std::vector<Field> fields_;
  std::int64_t rows_;
  std::int64_t done_ = 0;
  std::string error_;
};

Stream& stream_of(ArrowArrayStream* self) { return *static_cast<Stream*>(self->private_data); }

}  // namespace

void Dataset::to_arrow(ArrowArrayStream* stream) const {
  stream->private_data = new Stream(*this);
  stream->get_schema = [](ArrowArrayStream* self, ArrowSchema* out) {
    return stream_of(self).guarded(out, [&](ArrowSchema& made) { stream_of(self).schema(made); });
  };
  stream->get_next = [](ArrowArrayStream* self, ArrowArray* out) {
    return stream_of(self).guarded(out, [&](ArrowArray& made) { stream_of(self).next(made); });
  };
  stream->get_last_error = [](ArrowArrayStream* self) { return stream_of(self).error(); };
  stream->release = [](ArrowArrayStream* self) {
    delete &stream_of(self);
    self->release = nullptr;
  };
}

}  // namespace stoker
