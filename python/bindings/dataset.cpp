#include "stoker/dataset.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <span>
#include <vector>

#include "bindings.h"

namespace stoker::python {
namespace {

template <typename T>
using Vector = nb::ndarray<nb::numpy, const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename T>
std::vector<T> copy_of(const Vector<T>& values) {
  return {values.data(), values.data() + values.size()};
}

// A read-only array that keeps a copy of `holder`, and so its values, alive.
template <typename Holder, typename T>
Vector<T> view_of(const Holder& holder, const T* values, std::size_t size) {
  const nb::capsule owner(new Holder(holder), [](void* held) noexcept { delete static_cast<Holder*>(held); });
  static constexpr T kNothing{};
  return Vector<T>(size > 0 ? values : &kNothing, {size}, owner);
}

nb::typed<nb::list, nb::str> list_of(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_python(text));
  return list;
}

nb::object item_of(const Column& items, std::int64_t item) {
  switch (items.type()) {
    case ColumnType::kInt:
      return nb::int_(items.int_at(item));
    case ColumnType::kFloat:
      return nb::float_(items.float_at(item));
    case ColumnType::kBool:
      return nb::bool_(items.int_at(item) != 0);
    case ColumnType::kText:
      return to_python(items.text_at(item));
    case ColumnType::kBytes:
      break;
  }
  const auto [store, index] = items.blob_at(item);
  if (store == nullptr) return nb::bytes("");
  if (const Media media = store->media(index); !media.opener) return to_python(media.location);
  const auto read = [&] { return items.bytes_at(item); };
  const std::string bytes = store->is_stored() ? released(read) : read();
  return nb::bytes(bytes.data(), bytes.size());
}

nb::object items_from(const Column& items, std::int64_t first, std::int64_t end) {
  nb::list list;
  for (std::int64_t item = first; item < end; ++item) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    list.append(item_of(items, item));
  }
  return {std::move(list)};
}

nb::object cell_of(const Column& column, std::int64_t row) {
  const auto [first, end] = column.items_of(row);
  return column.is_list() ? items_from(column.items(), first, end) : item_of(column, row);
}

nb::object values_of(const Column& column) {
  const auto size = static_cast<std::size_t>(column.size());
  if (column.is_list()) {
    nb::list cells;
    for (std::int64_t row = 0; row < column.size(); ++row) cells.append(cell_of(column, row));
    return {std::move(cells)};
  }
  if (column.holds_media()) return items_from(column, 0, column.size());
  if (column.type() == ColumnType::kInt) return view_of(column, column.ints().data(), size).cast();
  if (column.type() == ColumnType::kFloat) return view_of(column, column.floats().data(), size).cast();
  return view_of(column, reinterpret_cast<const bool*>(column.bools().data()), size).cast();
}

Column column_of_texts(const nb::typed<nb::list, nb::str>& texts) {
  std::string bytes;
  std::vector<std::int64_t> offsets{0};
  for (const nb::handle text : texts) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    bytes += from_python(nb::str(text));
    offsets.push_back(std::ssize(bytes));
  }
  return Column::of_texts(std::move(bytes), std::move(offsets));
}

Column column_of_bytes(const std::vector<nb::bytes>& cells) {
  std::vector<std::int64_t> offsets{0};
  for (const nb::bytes& cell : cells)
    offsets.push_back(offsets.back() + static_cast<std::int64_t>(cell.size()));
  std::string bytes;
  bytes.reserve(offsets.back());
  for (const nb::bytes& cell : cells) bytes.append(cell.c_str(), cell.size());
  return Column::of_bytes(std::move(bytes), std::move(offsets));
}

using PythonColumns = std::vector<std::pair<nb::str, Column>>;

NamedColumns named(const PythonColumns& columns) {
  NamedColumns result;
  for (const auto& [name, column] : columns) result.emplace_back(from_python(name), column);
  return result;
}

std::vector<std::string> texts_of(const std::vector<nb::str>& texts) {
  std::vector<std::string> result;
  result.reserve(texts.size());
  for (const nb::str& text : texts) result.push_back(from_python(text));
  return result;
}

using Text = std::optional<nb::str>;
using Texts = std::optional<std::vector<nb::str>>;

using Storages = std::vector<StorageHandle>;

OpenOptions options_of(const Text& format, const Texts& names, std::optional<bool> header,
                       const Text& delimiter, std::optional<char> decimal, const Texts& classes,
                       const Texts& columns, const Text& root, const Text& version,
                       const StorageHandle& storage, const nb::object& read_table) {
  OpenOptions options{.header = header, .decimal = decimal, .storage = storage.storage};
  if (format) options.format = from_python(*format);
  if (names) options.names = texts_of(*names);
  if (delimiter) options.delimiter = from_python(*delimiter);
  if (classes) options.classes = texts_of(*classes);
  if (columns) options.columns = texts_of(*columns);
  if (root) options.root = from_python(*root);
  if (version) options.version = from_python(*version);
  options.table_reader = [reader = Held(read_table)](const TableSource& table) {
    return reader.use([&](const nb::object& read) {
      return nb::cast<Dataset>(read(to_python(table.format), to_python(table.folder), list_of(table.files),
                                    to_python(table.root)));
    });
  };
  return options;
}

void bind_column(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Column>(module, "Column")
      .def_static("of_ints",
                  [](const Vector<std::int64_t>& values) { return Column::of_ints(copy_of(values)); })
      .def_static("of_floats",
                  [](const Vector<double>& values) { return Column::of_floats(copy_of(values)); })
      .def_static("of_bools",
                  [](const Vector<std::uint8_t>& values) { return Column::of_bools(copy_of(values)); })
      .def_static("of_texts", column_of_texts)
      .def_static("of_packed_texts",
                  [](const Vector<std::uint8_t>& bytes, const Vector<std::int64_t>& offsets) {
                    return Column::of_texts({bytes.data(), bytes.data() + bytes.size()}, copy_of(offsets));
                  })
      .def_static("of_bytes", column_of_bytes)
      .def_static(
          "of_lists",
          [](const Column& items, const Vector<std::int64_t>& offsets,
             const std::optional<Column>& spelling) {
            return Column::of_lists(items, copy_of(offsets), spelling);
          },
          "items"_a, "offsets"_a, "spelling"_a = nb::none())
      .def_static("concat", [](const std::vector<Column>& columns,
                               const nb::str& name) { return Column::concat(columns, from_python(name)); })
      .def("__len__", &Column::size)
      .def("is_text", [](const Column& self) { return self.type() == ColumnType::kText; })
      .def("is_bytes", [](const Column& self) { return self.type() == ColumnType::kBytes; })
      .def("is_list", &Column::is_list)
      .def("holds_media", &Column::holds_media)
      .def("values", values_of, "A read-only array of numbers, or a list of the cells.")
      .def("cell", cell_of, "One row's value, as a plain Python object.")
      .def("take",
           [](const Column& self, const Vector<std::int64_t>& rows) { return self.take(copy_of(rows)); })
      .def("items", [](const Column& self) { return self.items(); })
      .def("list_offsets",
           [](const Column& self) {
             return view_of(self, self.list_offsets().data(), self.list_offsets().size());
           })
      .def("blob_indices",
           [](const Column& self) {
             return view_of(self, self.blob_indices().data(), self.blob_indices().size());
           })
      .def("spelling",
           [](const Column& self) {
             return self.spelling() != nullptr ? std::optional(*self.spelling()) : std::nullopt;
           })
      .def("text_bytes",
           [](const Column& self) {
             return view_of(self, reinterpret_cast<const std::uint8_t*>(self.text_bytes().data()),
                            self.text_bytes().size());
           })
      .def("text_offsets", [](const Column& self) {
        return view_of(self, self.text_offsets().data(), self.text_offsets().size());
      });
}

}  // namespace

void bind_dataset(nb::module_& module) {
  using namespace nb::literals;
  bind_column(module);
  nb::class_<OpenOptions>(module, "OpenOptions")
      .def(nb::new_(&options_of), "format"_a.none(), "names"_a.none(), "header"_a.none(),
           "delimiter"_a.none(), "decimal"_a.none(), "classes"_a.none(), "columns"_a.none(), "root"_a.none(),
           "version"_a.none(), "storage"_a, "read_table"_a);
  nb::class_<Dataset>(module, "Dataset")
      .def_static("open",
                  [](const nb::str& source, const OpenOptions& options) {
                    return released([&, path = from_python(source)] { return Dataset::open(path, options); });
                  })
      .def_static(
          "open_shards",
          [](const std::vector<nb::str>& sources, const OpenOptions& options) {
            return released([&, paths = texts_of(sources)] { return Dataset::open_shards(paths, options); });
          })
      .def_static("from_columns",
                  [](const PythonColumns& columns, const nb::str& root) {
                    return Dataset::from_columns(named(columns), from_python(root));
                  })
      .def_static("from_sources",
                  [](const PythonColumns& columns, const std::vector<nb::str>& roots,
                     const Vector<std::int32_t>& sources) {
                    return Dataset::from_sources(named(columns), texts_of(roots), copy_of(sources));
                  })
      .def_static("concat",
                  [](const std::vector<Dataset>& datasets) {
                    return released([&] { return Dataset::concat(datasets); });
                  })
      .def("__len__", &Dataset::size)
      .def("column_names", [](const Dataset& self) { return list_of(self.column_names()); })
      .def("column", [](const Dataset& self, const nb::str& name) { return self.column(from_python(name)); })
      .def("roots", [](const Dataset& self) { return list_of(self.roots()); })
      .def("versions", [](const Dataset& self) { return list_of(self.versions()); })
      .def("with_versions",
           [](const Dataset& self, const std::vector<nb::str>& versions) {
             return self.with_versions(texts_of(versions));
           })
      .def("with_storages",
           [](const Dataset& self, const Storages& handles) {
             std::vector<std::shared_ptr<const Storage>> storages;
             for (const StorageHandle& handle : handles) storages.push_back(handle.storage);
             return self.with_storages(std::move(storages));
           })
      .def("with_columns", [](const Dataset& self,
                              const PythonColumns& columns) { return self.with_columns(named(columns)); })
      .def("select", [](const Dataset& self,
                        const std::vector<nb::str>& names) { return self.select(texts_of(names)); })
      .def("sources",
           [](const Dataset& self) { return view_of(self, self.sources().data(), self.sources().size()); })
      .def("take",
           [](const Dataset& self, const Vector<std::int64_t>& rows) {
             return released([&, taken = copy_of(rows)] { return self.take(taken); });
           })
      .def("with_classes",
           [](const Dataset& self, const std::vector<nb::str>& classes) {
             return released([&, names = texts_of(classes)] { return self.with_classes(names); });
           })
      .def(
          "probe",
          [](const Dataset& self, const nb::str& column, std::optional<int> threads) {
            return released([&, name = from_python(column)] { return self.probe(name, threads); });
          },
          "column"_a, "threads"_a.none())
      .def("fingerprint",
           [](const Dataset& self) { return to_python(released([&] { return self.fingerprint(); })); })
      .def("locate", [](const Dataset& self, const Column& column, std::int64_t row) {
        std::vector<std::string> locations;
        for (const Media& media : released([&] { return self.media(column, row); }))
          locations.push_back(media.location);
        return list_of(locations);
      });
}

}  // namespace stoker::python
