#include "stoker/mount.h"

#include <nanobind/stl/tuple.h>

#include "bindings.h"

namespace stoker::python {

void bind_mount(nb::module_& module) {
  using namespace nb::literals;
  using Seconds = std::chrono::duration<double>;
  nb::class_<Mount>(module, "Mount")
      .def(
          "__init__",
          [](Mount* self, const StorageHandle& store, const nb::str& location, const nb::str& mount_point,
             double refresh, double timeout, std::uint64_t memory, bool allow_other,
             const nb::typed<nb::callable, nb::any(nb::str)>& log) {
            const auto write = [function = Held(log)](const std::string& line) {
              function.use([&](const nb::object& call) { return call(to_python(line)).is_none(); });
            };
            const MountOptions options{Seconds(refresh), Seconds(timeout), memory, allow_other, write};
            without_gil([&, url = from_python(location), path = from_python(mount_point)] {
              new (self) Mount(store.storage, url, path, options);
            });
          },
          "storage"_a, "location"_a, "mount_point"_a, "refresh"_a, "timeout"_a, "memory"_a, "allow_other"_a,
          "log"_a)
      .def(
          "serve",
          [](Mount& self) {
            const MountCounts counts = released([&] { return self.serve(); });
            return std::tuple(counts.served_bytes, counts.fetched_bytes, counts.failed_requests);
          },
          "Returns the bytes served, the bytes fetched and the number of failures, once it is unmounted.")
      .def("stop", &Mount::stop);
}

}  // namespace stoker::python
