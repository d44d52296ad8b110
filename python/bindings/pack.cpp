#include "stoker/pack.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <utility>
#include <vector>

#include "bindings.h"

namespace stoker::python {
namespace {

// A row of numbers for each task, so that Python can cut and change a list of millions.
constexpr std::size_t kTaskNumbers = 5;
static_assert(sizeof(PackTask) == kTaskNumbers * sizeof(std::int64_t));
using Tasks =
    nb::ndarray<nb::numpy, const std::int64_t, nb::shape<-1, kTaskNumbers>, nb::c_contig, nb::device::cpu>;

ShardOptions shard_options(const StorageHandle& storage, std::optional<int> threads,
                           std::uint64_t shard_bytes, bool saves_early, const nb::object& progress) {
  ShardOptions options{storage.storage, threads, shard_bytes, saves_early};
  if (progress.is_none()) return options;
  options.progress = [held = Held(progress)](const PackProgress& state) {
    with_gil([&] { held.get()(state.files_done, state.files, state.files_failed); });
  };
  return options;
}

void construct_packing(Packing* self, const Dataset& source, const nb::str& dest, std::optional<PackAs> form,
                       std::optional<int> short_side, std::optional<int> stride,
                       std::optional<double> quality, bool append,
                       const std::optional<std::vector<nb::str>>& media, OnBadFile on_error,
                       OnChangedRow on_changed, double max_errors, const ShardOptions& shards) {
  PackOptions options{form,         short_side, stride,     quality,    append,
                      std::nullopt, on_error,   on_changed, max_errors, shards};
  if (media) {
    options.media.emplace();
    for (const nb::str& name : *media) options.media->push_back(from_python(name));
  }
  std::optional<Packing> packing;
  without_gil([&, place = from_python(dest)] { packing.emplace(source, place, options); });
  new (self) Packing(std::move(*packing));
}

void bind_values(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<PackAs>(module, "PackAs")
      .value("video", PackAs::kVideo)
      .value("frames", PackAs::kFrames)
      .value("copy", PackAs::kCopy);
  nb::enum_<OnBadFile>(module, "OnBadFile")
      .value("fail", OnBadFile::kRaise)
      .value("skip", OnBadFile::kSkip)
      .value("keep", OnBadFile::kKeep);
  nb::enum_<OnChangedRow>(module, "OnChangedRow")
      .value("fail", OnChangedRow::kRaise)
      .value("add", OnChangedRow::kAdd)
      .value("skip", OnChangedRow::kSkip);
  nb::class_<ShardOptions>(module, "ShardOptions")
      .def(nb::new_(&shard_options), "storage"_a, "threads"_a.none(), "shard_bytes"_a, "saves_early"_a,
           "progress"_a.none());
  nb::class_<PackSettings>(module, "PackSettings")
      .def_ro("form", &PackSettings::as)
      .def_ro("short_side", &PackSettings::short_side)
      .def_ro("stride", &PackSettings::stride)
      .def_ro("quality", &PackSettings::quality);
  nb::class_<Fidelity>(module, "Fidelity")
      .def_ro("frames", &Fidelity::frames)
      .def_ro("mean_psnr", &Fidelity::mean_psnr)
      .def_ro("worst_frame_psnr", &Fidelity::worst_frame_psnr);
  nb::class_<PackResult>(module, "PackResult")
      .def_ro("version", &PackResult::version)
      .def_ro("rows", &PackResult::rows)
      .def_ro("rows_added", &PackResult::rows_added)
      .def_ro("rows_known", &PackResult::rows_known)
      .def_ro("rows_skipped", &PackResult::rows_skipped)
      .def_ro("rows_relabelled", &PackResult::rows_relabelled)
      .def_ro("rows_changed", &PackResult::rows_changed)
      .def_ro("files_repeated", &PackResult::files_repeated)
      .def_ro("files_gone", &PackResult::files_gone)
      .def_ro("files_renamed", &PackResult::files_renamed)
      .def_ro("files", &PackResult::files)
      .def_ro("files_scaled", &PackResult::files_scaled)
      .def_ro("images_unscaled", &PackResult::images_unscaled)
      .def_ro("files_truncated", &PackResult::files_truncated)
      .def_ro("source_bytes", &PackResult::source_bytes)
      .def_ro("packed_bytes", &PackResult::packed_bytes)
      .def_ro("fidelity", &PackResult::fidelity)
      .def_ro("worst_file_psnr", &PackResult::worst_file_psnr);
}

}  // namespace

void bind_pack(nb::module_& module) {
  using namespace nb::literals;
  bind_values(module);
  nb::class_<Packing>(module, "Packing")
      .def("__init__", construct_packing, "source"_a, "dest"_a, "form"_a.none(), "short_side"_a.none(),
           "stride"_a.none(), "quality"_a.none(), "append"_a, "media"_a.none(), "on_error"_a, "on_changed"_a,
           "max_errors"_a, "shards"_a)
      .def("dest", [](const Packing& self) { return to_python(self.dest()); })
      .def("settings", [](const Packing& self) { return self.settings(); })
      .def("encoder", [](const Packing& self) { return to_python(self.encoder()); })
      .def("media_columns",
           [](const Packing& self) {
             std::vector<nb::str> names;
             for (const std::string& name : self.media_columns()) names.push_back(to_python(name));
             return names;
           })
      .def(
          "tasks",
          [](const Packing& self) {
            static constexpr PackTask kNone;
            return Tasks(self.tasks().empty() ? &kNone : self.tasks().data(),
                         {self.tasks().size(), kTaskNumbers});
          },
          nb::rv_policy::reference_internal,
          "For each: its number, column, row and item, and what is expected of it.")
      .def("estimate_bytes",
           [](const Packing& self) { return released([&] { return self.estimate_bytes(); }); })
      .def("begin", [](Packing& self) { without_gil([&] { self.begin(); }); })
      .def("write_shards", [](Packing& self) { without_gil([&] { self.write_shards(); }); })
      .def("record",
           [](Packing& self, const nb::bytes& receipt) {
             without_gil([&, bytes = std::string(receipt.c_str(), receipt.size())] { self.record(bytes); });
           })
      .def("commit", [](Packing& self) { return released([&] { return self.commit(); }); })
      .def("has_too_many_errors", &Packing::has_too_many_errors)
      .def("errors", [](const Packing& self) {
        nb::typed<nb::list, nb::any> errors{nb::list()};
        const nb::object type = nb::module_::import_("stoker._errors").attr("DataError");
        for (const DataError& error : self.errors())
          errors.append(type(to_python(error.path()), to_python(error.reason()), error.row()));
        return errors;
      });
  module.def("latest_pack_version", [](const nb::str& pack, const StorageHandle& storage) {
    return released([&, place = from_python(pack)] { return latest_pack_version(place, *storage.storage); });
  });
  module.def("write_shards", [](const Dataset& source, const Tasks& tasks, const nb::str& dest,
                                OnBadFile on_error, const ShardOptions& options) {
    const std::span list(reinterpret_cast<const PackTask*>(tasks.data()), tasks.shape(0));
    const std::string receipt = released(
        [&, place = from_python(dest)] { return write_shards(source, list, place, on_error, options); });
    return nb::bytes(receipt.data(), receipt.size());
  });
}

}  // namespace stoker::python
