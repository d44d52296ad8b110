#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "bindings.h"
#include "stoker/stores.h"
#include "storage/cache/clip_store.h"

namespace stoker::python {
namespace {

using namespace nb::literals;
template <typename... Arguments>
using Function = nb::typed<nb::callable, nb::any(Arguments...)>;
using Seconds = std::chrono::duration<double>;
using Time = std::chrono::system_clock::time_point;
using Buffer = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using ConstBuffer = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Time time_at(double seconds) {
  return Time(std::chrono::duration_cast<Time::duration>(Seconds(std::clamp(seconds, 0.0, 8e9))));
}

// From (access key, secret key, session token, end in Unix time or None).
S3Credentials credentials_of(const nb::object& given) {
  S3Credentials credentials{text_of(given[0]), text_of(given[1]), text_of(given[2])};
  if (!given[3].is_none()) credentials.expires = time_at(nb::cast<double>(given[3]));
  return credentials;
}

// Calls a method of the fsspec adapter. Its DataError becomes ours, so that the error policy covers it.
template <typename Use>
auto call_adapter(const Held& adapter, Use use) {
  return adapter.use([&](const nb::object& object) {
    try {
      return use(object);
    } catch (const nb::python_error& error) {
      if (!error.matches(nb::module_::import_("stoker._errors").attr("DataError"))) throw;
      throw DataError(text_of(error.value().attr("path")), text_of(error.value().attr("reason")));
    }
  });
}

class AdaptedSource final : public ByteSource {
 public:
  explicit AdaptedSource(const nb::object& file)
      : file_(file),
        name_(text_of(file.attr("name"))),
        size_(nb::cast<std::uint64_t>(file.attr("size"))),
        identity_{text_of(file.attr("identity")), text_of(file.attr("version"))} {}

  const std::string& name() const override { return name_; }
  std::uint64_t size() const override { return size_; }
  Identity identity() const override { return identity_; }
  bool has_latency() const override { return true; }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    const Read read{offset, out};
    read_many({&read, 1});
    return count_of(read);
  }

  void read_many(std::span<const Read> reads) const override {
    call_adapter(file_, [&](const nb::object& file) {
      nb::list ranges;
      for (const Read& read : reads) ranges.append(nb::make_tuple(read.offset, count_of(read)));
      const nb::object parts = file.attr("read")(ranges);
      for (std::size_t i = 0; i < reads.size(); ++i) {
        const auto part = nb::cast<nb::bytes>(parts[i]);
        if (part.size() != count_of(reads[i])) throw DataError(name_, "changed while it was being read");
        std::copy_n(static_cast<const std::byte*>(part.data()), part.size(), reads[i].out.data());
      }
      return true;
    });
  }

 private:
  std::size_t count_of(const Read& read) const {
    return std::min<std::uint64_t>(read.out.size(), size_ - std::min(read.offset, size_));
  }

  Held file_;
  std::string name_;
  std::uint64_t size_;
  Identity identity_;
};

class AdaptedSink final : public ByteSink {
 public:
  AdaptedSink(const nb::object& upload, std::string name) : upload_(upload), name_(std::move(name)) {}

  void write(std::span<const std::byte> bytes) override {
    upload_.use([&](const nb::object& upload) {
      upload.attr("write")(nb::bytes(bytes.data(), bytes.size()));
      return true;
    });
  }

  std::string commit() override {
    return upload_.use([&](const nb::object& upload) {
      const nb::object version = upload.attr("commit")();
      if (version.is_none()) throw WriteConflict(name_ + ": was not written, because it exists");
      return text_of(version);
    });
  }

 private:
  Held upload_;
  std::string name_;
};

// The stores that only Python reaches.
class AdaptedStorage final : public Storage {
 public:
  explicit AdaptedStorage(nb::object adapter) : adapter_(std::move(adapter)) {}

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return call_adapter(adapter_, [&](const nb::object& adapter) {
      return std::make_shared<AdaptedSource>(adapter.attr("open")(to_python(location)));
    });
  }

  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    return call_adapter(adapter_, [&](const nb::object& adapter) -> std::optional<std::vector<Entry>> {
      const nb::object found = adapter.attr("list")(to_python(location));
      if (found.is_none()) return std::nullopt;
      std::vector<Entry> entries;
      for (const nb::handle entry : found) entries.push_back({text_of(entry[0]), nb::cast<bool>(entry[1])});
      return entries;
    });
  }

  bool walk(const std::string& location, const Visit& visit) const override {
    std::vector<Object> objects;
    const bool is_folder = call_adapter(adapter_, [&](const nb::object& adapter) {
      const nb::object found = adapter.attr("walk")(to_python(location));
      if (found.is_none()) return false;
      for (const nb::handle object : found)
        objects.push_back({text_of(object[0]), nb::cast<std::uint64_t>(object[1]), text_of(object[2])});
      return true;
    });
    if (!objects.empty()) visit(objects);
    return is_folder;
  }

  std::unique_ptr<ByteSink> create(const std::string& location, const WriteOptions& options) const override {
    return adapter_.use([&](const nb::object& adapter) {
      const nb::object upload = adapter.attr("create")(to_python(location), options.if_version);
      return std::make_unique<AdaptedSink>(upload, text_of(upload.attr("name")));
    });
  }

  void remove(const std::string& location) const override {
    adapter_.use(
        [&](const nb::object& adapter) { return adapter.attr("remove")(to_python(location)).is_none(); });
  }

 private:
  Held adapter_;
};

struct SourceHandle {
  std::shared_ptr<ByteSource> source;
};

struct SinkHandle {
  ByteSink& open_sink() const {
    if (!sink) throw std::invalid_argument("the object is no longer being written");
    return *sink;
  }

  std::shared_ptr<ByteSink> sink;
};

void construct_storage(StorageHandle* self, LocalReads local_reads, const nb::str& ca_bundle,
                       std::map<std::string, std::string> headers, int retries, double timeout,
                       std::string endpoint, std::string region, std::string profile,
                       S3Options::Addressing addressing, std::optional<Function<>> credentials,
                       std::optional<Function<nb::str>> provider_chain, nb::object adapter) {
  StorageOptions options{local_reads,
                         {from_python(ca_bundle), std::move(headers), retries, Seconds(timeout)},
                         {std::move(endpoint), std::move(region), std::move(profile), addressing},
                         std::make_shared<AdaptedStorage>(std::move(adapter))};
  if (credentials) {
    options.s3.credentials = [function = Held(std::move(*credentials))] {
      return function.use([](const nb::object& get) { return credentials_of(get()); });
    };
  }
  if (provider_chain) {
    options.s3.provider_chain = [function = Held(std::move(*provider_chain))](const std::string& name) {
      return function.use([&](const nb::object& get) { return credentials_of(get(name)); });
    };
  }
  new (self) StorageHandle{make_storage(options), std::make_shared<StorageOptions>(options)};
}

nb::typed<nb::tuple, nb::any, nb::ellipsis> s3_access(const StorageHandle& self) {
  const S3Access access = released([&] { return resolve_s3_access(*self.options); });
  const auto& [access_key, secret_key, session_token, expires] = access.credentials;
  return nb::make_tuple(access.endpoint, access.region, access.virtual_host, to_python(access.ca_bundle),
                        access_key, secret_key, session_token,
                        expires ? std::optional(Seconds(expires->time_since_epoch()).count()) : std::nullopt);
}

std::vector<nb::bytes> read_ranges(const SourceHandle& self,
                                   const std::vector<std::pair<std::uint64_t, std::uint64_t>>& ranges) {
  std::vector<nb::bytes> parts;
  std::vector<ByteSource::Read> reads;
  for (const auto& [offset, wanted] : ranges) {
    const std::size_t size = std::min(wanted, self.source->size() - std::min(offset, self.source->size()));
    PyObject* part = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size));
    if (part == nullptr) throw nb::python_error();
    parts.push_back(nb::steal<nb::bytes>(part));
    reads.push_back({offset, {reinterpret_cast<std::byte*>(PyBytes_AsString(part)), size}});
  }
  without_gil([&] { self.source->read_many(reads); });
  return parts;
}

void bind_source_and_sink(nb::module_& module) {
  nb::class_<SourceHandle>(module, "Source", "An open object.")
      .def_prop_ro("name", [](const SourceHandle& self) { return to_python(self.source->name()); })
      .def_prop_ro("size", [](const SourceHandle& self) { return self.source->size(); })
      .def_prop_ro("version",
                   [](const SourceHandle& self) { return to_python(self.source->identity().version); })
      .def(
          "read",
          [](const SourceHandle& self, std::uint64_t offset, std::uint64_t size) {
            return read_ranges(self, {{offset, size}})[0];
          },
          "offset"_a = 0, "size"_a = UINT64_MAX)
      .def("read_many", read_ranges, "ranges"_a, "The bytes of each (offset, size).")
      .def(
          "read_into",
          [](const SourceHandle& self, std::uint64_t offset, const Buffer& out) {
            const ByteSource::Read read{offset, std::as_writable_bytes(std::span(out.data(), out.size()))};
            without_gil([&] { self.source->read_many({&read, 1}); });
            return std::min<std::uint64_t>(out.size(),
                                           self.source->size() - std::min(offset, self.source->size()));
          },
          "offset"_a, "out"_a.noconvert());

  nb::class_<SinkHandle>(module, "Sink", "An object being written.")
      .def(
          "write",
          [](const SinkHandle& self, const ConstBuffer& bytes) {
            without_gil(
                [&] { self.open_sink().write(std::as_bytes(std::span(bytes.data(), bytes.size()))); });
          },
          "data"_a.noconvert())
      .def(
          "commit",
          [](SinkHandle& self) {
            const std::optional<std::string> version = released([&]() -> std::optional<std::string> {
              const SinkHandle last = std::exchange(self, {});
              try {
                return last.open_sink().commit();
              } catch (const WriteConflict&) {
                return std::nullopt;
              }
            });
            return version ? std::optional(to_python(*version)) : std::nullopt;
          },
          "The new version, or None if the condition did not hold.")
      .def(
          "close", [](SinkHandle& self) { without_gil([&] { self.sink.reset(); }); },
          "Drops what has not been committed.");
}

}  // namespace

void bind_storage(nb::module_& module) {
  nb::enum_<LocalReads>(module, "LocalReads")
      .value("buffered", LocalReads::kBuffered)
      .value("direct", LocalReads::kDirect)
      .value("mmap", LocalReads::kMapped)
      .value("bulk", LocalReads::kBulk);
  nb::enum_<S3Options::Addressing>(module, "Addressing")
      .value("auto", S3Options::Addressing::kAuto)
      .value("path", S3Options::Addressing::kPath)
      .value("virtual", S3Options::Addressing::kVirtualHost);
  bind_source_and_sink(module);
  nb::class_<CacheOptions>(module, "CacheOptions")
      .def("__init__",
           [](CacheOptions* self, const nb::str& folder, std::uint64_t max_bytes, double run_start,
              int epochs) {
             new (self) CacheOptions{from_python(folder), max_bytes, time_at(run_start), epochs};
           })
      .def_ro_static("most_epochs", &CacheOptions::kMaxEpochs)
      .def_ro_static("ample_share", &ClipStore::Room::kAmpleShare);

  nb::class_<StorageHandle>(module, "Storage")
      .def("__init__", construct_storage, "local_reads"_a, "ca_bundle"_a, "headers"_a, "retries"_a,
           "timeout"_a, "endpoint"_a, "region"_a, "profile"_a, "addressing"_a, "credentials"_a.none(),
           "provider_chain"_a.none(), "adapter"_a)
      .def("s3_fields", s3_access)
      .def(
          "cached",
          [](const StorageHandle& self, const CacheOptions& cache) {
            return StorageHandle{released([&] { return cached_storage(self.storage, cache); }), self.options};
          },
          "cache"_a)
      .def(
          "open",
          [](const StorageHandle& self, const nb::str& location) {
            return SourceHandle{
                released([&, text = from_python(location)] { return self.storage->open(text); })};
          },
          "location"_a)
      .def(
          "list",
          [](const StorageHandle& self, const nb::str& location) {
            const auto entries =
                released([&, text = from_python(location)] { return self.storage->list(text); });
            std::optional<std::vector<std::pair<nb::str, bool>>> named;
            if (!entries) return named;
            named.emplace();
            for (const auto& [name, is_folder] : *entries) named->emplace_back(to_python(name), is_folder);
            return named;
          },
          "location"_a, "(name, is_folder) for what lies directly in a folder; None if it is no folder.")
      .def(
          "walk",
          [](const StorageHandle& self, const nb::str& location,
             const Function<nb::str, nb::int_, nb::str>& visit) {
            return released([&, text = from_python(location)] {
              return self.storage->walk(text, [&](std::span<const Storage::Object> page) {
                with_gil([&] {
                  for (const auto& [name, size, version] : page)
                    visit(to_python(name), size, to_python(version));
                });
              });
            });
          },
          "location"_a, "visit"_a,
          "Calls visit(name, size, version) for each object. False if it is no folder.")
      .def(
          "create",
          [](const StorageHandle& self, const nb::str& location, std::optional<std::string> if_version,
             std::uint64_t size_hint) {
            return SinkHandle{released([&, text = from_python(location)] {
              return self.storage->create(text, {std::move(if_version), size_hint});
            })};
          },
          "location"_a, "if_version"_a.none() = nb::none(), "size_hint"_a = 0)
      .def(
          "remove",
          [](const StorageHandle& self, const nb::str& location) {
            without_gil([&, text = from_python(location)] { self.storage->remove(text); });
          },
          "location"_a);

  module.def("join_location", [](const nb::str& folder, const nb::str& name) {
    return to_python(join_location(from_python(folder), from_python(name)));
  });
  module.def("without_secrets",
             [](const nb::str& location) { return to_python(without_secrets(from_python(location))); });
}

}  // namespace stoker::python
