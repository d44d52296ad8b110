// Arrow streams, and columns of bytes that stay in shards and tables.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "bindings.h"
#include "stoker/arrow.h"
#include "stoker/dataset.h"
#include "stoker/errors.h"
#include "stoker/parquet.h"

namespace stoker::python {
namespace {

constexpr const char* kStreamCapsule = "arrow_array_stream";
using Stream = ArrowOwner<ArrowArrayStream>;

Dataset from_arrow(const nb::object& table, const nb::str& root) {
  const nb::object capsule = table.attr("__arrow_c_stream__")();
  auto* stream = static_cast<ArrowArrayStream*>(PyCapsule_GetPointer(capsule.ptr(), kStreamCapsule));
  if (stream == nullptr) throw nb::python_error();
  return released([&, folder = from_python(root)] { return Dataset::from_arrow(stream, folder); });
}

bool has_gil() {
#ifdef Py_LIMITED_API
  return PyThreadState_GetDict() != nullptr;  // Since 3.12 it looks at the calling thread alone.
#else
  return PyGILState_Check() != 0;
#endif
}

// A consumer may hold the GIL while it reads, and a cell may have to wait for a thread that needs it.
int next_without_gil(ArrowArrayStream* self, ArrowArray* out) {
  auto* inner = static_cast<Stream*>(self->private_data);
  std::optional<nb::gil_scoped_release> release;
  if (has_gil()) release.emplace();
  return inner->get_next(inner, out);
}

nb::capsule to_arrow(const Dataset& data) {
  auto inner = std::make_unique<Stream>();
  without_gil([&] { data.to_arrow(inner.get()); });
  static constexpr auto kInner = [](ArrowArrayStream* self) {
    return static_cast<Stream*>(self->private_data);
  };
  ArrowArrayStream outer{
      .get_schema = [](ArrowArrayStream* self,
                       ArrowSchema* out) { return kInner(self)->get_schema(kInner(self), out); },
      .get_next = next_without_gil,
      .get_last_error = [](ArrowArrayStream* self) { return kInner(self)->get_last_error(kInner(self)); },
      .release =
          [](ArrowArrayStream* self) {
            delete kInner(self);
            self->release = nullptr;
          },
      .private_data = inner.release()};
  return {new Stream(outer), kStreamCapsule,
          [](void* stream) noexcept { delete static_cast<Stream*>(stream); }};
}

// Blobs, with the Python object from which another process can make them again.
class Described final : public Blobs {
 public:
  Described(std::shared_ptr<const Blobs> blobs, Held description)
      : blobs_(std::move(blobs)), description_(std::move(description)) {}

  const Held& description() const { return description_; }

  std::int64_t size() const override { return blobs_->size(); }
  Media media(std::int64_t index) const override { return blobs_->media(index); }
  std::uint64_t digest(std::int64_t index) const override { return blobs_->digest(index); }
  bool is_stored() const override { return true; }
  std::shared_ptr<const Storage> storage() const override { return blobs_->storage(); }

 private:
  std::shared_ptr<const Blobs> blobs_;
  Held description_;
};

Column read_chunk(const nb::object& column, const std::shared_ptr<ByteSource>& file,
                  const ParquetChunk& chunk) {
  const auto read = nb::cpp_function([file](std::uint64_t offset, std::uint64_t size) {
    size = std::min(size, file->size() - std::min(offset, file->size()));
    auto bytes = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
    if (!bytes.is_valid()) throw nb::python_error();
    const ByteSource::Read wanted{offset,
                                  {reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr())), size}};
    without_gil([&] { file->read_many({&wanted, 1}); });
    return bytes;
  });
  try {
    return nb::cast<Column>(column.attr("read_chunk")(read, file->size(), chunk.row_group, chunk.leaf));
  } catch (const nb::python_error& error) {
    // As ours, it falls under the error policy.
    if (!error.matches(nb::module_::import_("stoker._errors").attr("DataError"))) throw;
    throw DataError(text_of(error.value().attr("path")), text_of(error.value().attr("reason")));
  }
}

// From a stoker._parquet.StoredColumn.
Column parquet_column(const nb::object& described, const Column& paths, const StorageHandle& storage) {
  const Held held(described);
  ParquetColumn column{.location = text_of(described.attr("location")),
                       .version = text_of(described.attr("version")),
                       .name = text_of(described.attr("name")),
                       .paths = paths,
                       .root = text_of(described.attr("root"))};
  for (const nb::handle chunk : described.attr("chunks")) {
    const auto number = [&](const char* name) { return nb::cast<std::int64_t>(chunk.attr(name)); };
    column.chunks.push_back({number("row_group"), number("leaf"), text_of(chunk.attr("codec")),
                             static_cast<std::uint64_t>(number("offset")),
                             static_cast<std::uint64_t>(number("size")), number("values"), number("cells"),
                             nb::cast<bool>(chunk.attr("is_repeated")),
                             static_cast<std::uint32_t>(number("cell_level")),
                             static_cast<std::uint32_t>(number("value_level"))});
  }
  column.read_chunk = [held](const std::shared_ptr<ByteSource>& file, const ParquetChunk& chunk) {
    return held.use([&](const nb::object& object) { return read_chunk(object, file, chunk); });
  };
  return Column::of_blobs(
      std::make_shared<Described>(parquet_blobs(std::move(column), storage.storage), held));
}

struct Store {
  std::shared_ptr<const Blobs> blobs;
};

nb::object description_of(const Store& store) {
  if (const auto* described = dynamic_cast<const Described*>(store.blobs.get()))
    return described->description().get();
  const std::string saved = store.blobs->saved();
  return nb::bytes(saved.data(), saved.size());
}

}  // namespace

void bind_tables(nb::module_& module) {
  nb::class_<Store>(module, "BlobStore")
      .def("__len__", [](const Store& self) { return self.blobs->size(); })
      .def("is_stored", [](const Store& self) { return self.blobs->is_stored(); })
      .def("uses", [](const Store& self,
                      const StorageHandle& storage) { return self.blobs->storage() == storage.storage; })
      .def("description", description_of, "What restore_blobs() or parquet_column() takes.");
  module.def("blob_stores", [](const Column& column) {
    std::vector<Store> stores;
    for (const auto& blobs : column.blob_stores()) stores.push_back({blobs});
    return stores;
  });
  module.def("blob_location", [](const Column& column, std::int64_t row) {
    const auto [store, index] = column.blob_at(row);
    return to_python(store == nullptr ? "" : store->media(index).location);
  });
  module.def("blob_size", [](const Column& column, std::int64_t row) {
    return released([&]() -> std::uint64_t {
      const auto [store, index] = column.blob_at(row);
      return store == nullptr ? 0 : store->media(index).open(*store->storage())->size();
    });
  });
  module.def("restore_blobs", [](const nb::bytes& saved, const StorageHandle& storage) {
    return Column::of_blobs(Blobs::restore({saved.c_str(), saved.size()}, storage.storage));
  });
  module.def("saved_holders", [](const Dataset& data) {
    std::vector<nb::bytes> all;
    for (const std::shared_ptr<const Blobs>& holder : data.holders()) {
      const std::string saved = holder ? holder->saved() : "";
      all.emplace_back(saved.data(), saved.size());
    }
    return all;
  });
  module.def("with_saved_holders", [](const Dataset& data, const std::vector<nb::bytes>& all) {
    std::vector<std::shared_ptr<const Blobs>> holders;
    for (const nb::bytes& saved : all) {
      const std::shared_ptr<const Storage>& storage = data.storages().at(holders.size());
      holders.push_back(saved.size() == 0 ? nullptr : Blobs::restore({saved.c_str(), saved.size()}, storage));
    }
    return data.with_holders(std::move(holders));
  });
  module.def("parquet_column", parquet_column);
  module.def("from_arrow", from_arrow);
  module.def("to_arrow", to_arrow);
}

}  // namespace stoker::python
