#include "stoker/volume.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace stoker::python {
namespace {

using namespace nb::literals;
using Facts = nb::typed<nb::dict, nb::str, nb::any>;
using Show = nb::typed<nb::callable, nb::any(nb::int_, nb::int_)>;

template <typename... Named>
Facts facts(Named&&... named) {
  return nb::borrow<Facts>(
      nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(std::forward<Named>(named)...));
}

nb::object text_or_none(const std::string& text) {
  return text.empty() ? nb::none() : nb::object(to_python(text));
}

VolumeProgress progress_of(const Show& show) {
  return [&show](std::uint64_t files, std::uint64_t bytes) { with_gil([&] { show(files, bytes); }); };
}

Facts facts_of(const ScrubReport& report) {
  nb::list lost;
  for (const auto& [name, reason] : report.lost)
    lost.append(facts("name"_a = to_python(name), "reason"_a = to_python(reason)));
  nb::list nodes;
  for (const auto& [location, problem, faults] : report.nodes) {
    nodes.append(
        facts("location"_a = to_python(location), "problem"_a = text_or_none(problem), "faults"_a = faults));
  }
  return facts("files"_a = report.files, "bytes"_a = report.bytes, "degraded"_a = report.degraded,
               "repaired"_a = report.repaired, "lost"_a = lost, "nodes"_a = nodes);
}

void create(const StorageHandle& storage, const nb::str& path, const std::vector<nb::str>& nodes, int parity,
            std::uint32_t chunk_bytes) {
  VolumeLayout layout{{}, parity, chunk_bytes};
  for (const nb::str& node : nodes) layout.nodes.push_back(from_python(node));
  without_gil([&, file = from_python(path)] { create_volume(file, layout, *storage.options); });
}

Facts status(const StorageHandle& storage, const nb::str& path) {
  const VolumeStatus found =
      released([&, file = from_python(path)] { return volume_status(file, *storage.options); });
  nb::list nodes;
  for (const VolumeStatus::Node& node : found.nodes) {
    nodes.append(facts("location"_a = to_python(node.location), "problem"_a = text_or_none(node.problem),
                       "missed_writes"_a = node.missed_writes, "free_bytes"_a = node.free_bytes,
                       "total_bytes"_a = node.total_bytes));
  }
  return facts("id"_a = found.id, "parity"_a = found.parity, "chunk_bytes"_a = found.chunk_bytes,
               "nodes_to_write"_a = found.nodes_to_write, "nodes"_a = nodes);
}

Facts scrub(const StorageHandle& storage, const nb::str& path, bool repair, const Show& show) {
  return facts_of(released([&, file = from_python(path)] {
    return (repair ? repair_volume : scrub_volume)(file, *storage.options, progress_of(show));
  }));
}

Facts replace(const StorageHandle& storage, const nb::str& path, int number, const nb::str& location,
              const Show& show) {
  return facts_of(released([&, file = from_python(path), place = from_python(location)] {
    return replace_volume_node(file, number, place, *storage.options, progress_of(show));
  }));
}

Facts collect(const StorageHandle& storage, const nb::str& path, double older_than, bool dry_run,
              const Show& show) {
  const GarbageReport report = released([&, file = from_python(path)] {
    return collect_volume_garbage(file, {std::chrono::duration<double>(older_than), dry_run},
                                  *storage.options, progress_of(show));
  });
  nb::list problems;
  for (const std::string& problem : report.problems) problems.append(to_python(problem));
  return facts("writes"_a = report.writes, "bytes"_a = report.bytes, "recent_writes"_a = report.recent_writes,
               "problems"_a = problems);
}

}  // namespace

void bind_volume(nb::module_& module) {
  module.def("create_volume", create, "storage"_a, "path"_a, "nodes"_a, "parity"_a, "chunk_bytes"_a = 0);
  module.def("volume_status", status, "storage"_a, "path"_a);
  module.def("scrub_volume", scrub, "storage"_a, "path"_a, "repair"_a, "show"_a);
  module.def("replace_volume_node", replace, "storage"_a, "path"_a, "number"_a, "location"_a, "show"_a);
  module.def("collect_volume_garbage", collect, "storage"_a, "path"_a, "older_than"_a, "dry_run"_a, "show"_a);
}

}  // namespace stoker::python
