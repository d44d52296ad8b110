#include "stoker/checkpoint.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "bindings.h"
#include "checkpoint/index.h"
#include "checkpoint/writer.h"

namespace stoker::python {
namespace {

using namespace nb::literals;
using Any = nb::typed<nb::list, nb::any>;

// `_checkpoint.arrays.Memory`.
std::shared_ptr<std::byte> memory_of(nb::handle given) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give addresses as numbers.
  auto* address = reinterpret_cast<std::byte*>(nb::cast<std::uintptr_t>(given.attr("address")));
  return {std::make_shared<Held>(given.attr("owner")), address};
}

std::optional<int> gpu_of(nb::handle memory) { return nb::cast<std::optional<int>>(memory.attr("gpu")); }

// From `_checkpoint.arrays.View`s. Dropping them within without_gil() lets go of their owners at once.
std::vector<NamedTensor> tensors_of(const Any& views) {
  std::vector<NamedTensor> tensors;
  for (const nb::handle view : views) {
    tensors.push_back({from_python(nb::cast<nb::str>(view[0])), nb::cast<std::string>(view[1]),
                       nb::cast<Shape>(view[2]), memory_of(view[4]),
                       nb::cast<std::vector<std::int64_t>>(view[3]), gpu_of(view[4])});
  }
  return tensors;
}

// The bytes of each as a flat array, or None where it was given a destination.
Any arrays_by_name(const std::vector<NamedTensor>& tensors) {
  Any arrays;
  for (const NamedTensor& tensor : tensors) {
    const Array bytes{DType::kUint8, {static_cast<std::int64_t>(tensor.size_bytes())}, tensor.data};
    arrays.append(tensor.data.use_count() > 0 ? to_python(bytes) : nb::none());
  }
  return arrays;
}

Any load(TensorReader& self, const Any& given) {
  using Axes = std::vector<std::tuple<std::int64_t, std::int64_t, std::int64_t>>;
  std::vector<TensorRequest> requests;
  for (const nb::handle item : given) {
    TensorRequest& request = requests.emplace_back(TensorRequest{from_python(nb::cast<nb::str>(item[0]))});
    for (const auto& [start, count, step] : nb::cast<Axes>(item[1]))
      request.slice.push_back({start, count, step});
    if (item[2].is_none()) continue;
    request.destination = memory_of(item[2]);
    request.gpu = gpu_of(item[2]);
  }
  return arrays_by_name(released([&] {
    const std::vector<TensorRequest> own = std::move(requests);
    std::vector<NamedTensor> tensors = self.load(own);
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (own[i].destination.use_count() > 0) tensors[i].data.reset();
    }
    return tensors;
  }));
}

void bind_reader(nb::module_& module) {
  nb::class_<TensorReader>(module, "TensorReader")
      .def(
          "__init__",
          [](TensorReader* self, const nb::str& location, const StorageHandle& storage) {
            without_gil(
                [&, text = from_python(location)] { new (self) TensorReader(text, storage.storage); });
          },
          "location"_a, "storage"_a)
      .def(
          "__init__",
          [](TensorReader* self, const nb::typed<nb::dict, nb::str, nb::str>& files,
             const StorageHandle& storage) {
            std::map<std::string, std::string> places;
            for (const auto [name, file] : files)
              places[from_python(nb::cast<nb::str>(name))] = from_python(nb::cast<nb::str>(file));
            new (self) TensorReader(places, storage.storage);
          },
          "files"_a, "storage"_a)
      .def("names", &TensorReader::names)
      .def(
          "describe",
          [](TensorReader& self, const std::vector<std::string>& names) {
            std::vector<std::pair<std::string, Shape>> types;
            for (NamedTensor& tensor : released([&] { return self.describe(names); }))
              types.emplace_back(std::move(tensor.dtype), std::move(tensor.shape));
            return types;
          },
          "names"_a, "The dtype and the shape of each.")
      .def("metadata", [](TensorReader& self) { return released([&] { return self.metadata(); }); })
      .def("load", load, "requests"_a,
           "The bytes of each (name, [(start, count, step) for the first axes], destination or None).")
      .def("was_replaced",
           [](const TensorReader& self) { return released([&] { return self.was_replaced(); }); });
}

// It outlives Python, which prints the failures and does the waiting at exit.
TensorSaver& saver() {
  static auto* const instance = new TensorSaver(/*print_failures=*/false);
  return *instance;
}

// Python's own exit handlers cannot change the status.
void fail_at_exit() {
  ::on_exit(
      [](int status, void*) {
        std::fflush(nullptr);
        if (status == 0) ::_exit(1);
      },
      nullptr);
}

void bind_generations(nb::module_& module) {
  nb::class_<NextGeneration>(module, "NextGeneration")
      .def(
          "__init__",
          [](NextGeneration* self, const nb::str& index, const StorageHandle& storage) {
            without_gil([&, text = from_python(index)] { new (self) NextGeneration(storage.storage, text); });
          },
          "index"_a, "storage"_a)
      .def_prop_ro("number", &NextGeneration::number)
      .def(
          "write",
          [](const NextGeneration& self, const Any& views, std::uint64_t shard_bytes) {
            std::vector<NamedTensor> tensors = tensors_of(views);
            WrittenParts written =
                released([&] { return write_parts(self, std::exchange(tensors, {}), {}, shard_bytes); });
            return std::pair(std::move(written.names), std::move(written.part_of));
          },
          "views"_a, "shard_bytes"_a, "The names of the parts, and which of them has each tensor.")
      .def(
          "commit",
          [](const NextGeneration& self, const std::string& text, const std::vector<std::string>& parts) {
            without_gil([&] { self.commit(text, parts); });
          },
          "text"_a, "parts"_a);
  module.attr("distributed_index") = std::string(kDistributedIndex);
  module.attr("generation_key") = std::string(kGenerationKey);
}

}  // namespace

void bind_checkpoint(nb::module_& module) {
  bind_reader(module);
  bind_generations(module);
  nb::class_<Saving>(module, "Saving")
      .def("wait", [](const Saving& self) { without_gil([&] { self.wait(); }); })
      .def(
          "has_ended",
          [](const Saving& self, std::optional<double> seconds) {
            return released(
                [&] { return self.has_ended(std::chrono::duration<double>(seconds.value_or(HUGE_VAL))); });
          },
          "timeout"_a.none());
  module.def(
      "save_tensors",
      [](const nb::str& location, const Any& views, TensorMetadata metadata,
         std::optional<std::uint64_t> shard_bytes, const StorageHandle& storage) {
        std::vector<NamedTensor> tensors = tensors_of(views);
        std::optional<Saving> saving;
        without_gil([&, text = from_python(location)] {
          saving = saver().save(text, std::exchange(tensors, {}),
                                {std::move(metadata), shard_bytes, storage.storage});
        });
        return std::move(saving).value();
      },
      "location"_a, "views"_a, "metadata"_a, "shard_bytes"_a.none(), "storage"_a);
  module.def(
      "snapshot_tensors",
      [](const Any& views) {
        std::vector<NamedTensor> tensors = tensors_of(views);
        return arrays_by_name(released([&] { return saver().snapshot(std::exchange(tensors, {})); }));
      },
      "views"_a);
  module.def("fail_at_exit", fail_at_exit, "Turns an exit status of 0 into 1.");
}

}  // namespace stoker::python
