#include "stoker/loader.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>

#include "bindings.h"

namespace stoker::python {
namespace {

Order shuffle_order(const std::optional<Column>& weights, std::optional<std::int64_t> epoch_size,
                    std::optional<std::int64_t> block) {
  Shuffle shuffle{{}, epoch_size, block};
  for (std::int64_t row = 0; weights && row < weights->size(); ++row)
    shuffle.weights.push_back(weights->float_at(row));
  return shuffle;
}

Order bucket_order(const nb::object& by, const nb::object& batch_size, bool same_across_ranks, bool shuffle) {
  Buckets buckets{.same_across_ranks = same_across_ranks, .shuffle = shuffle};
  if (nb::isinstance<nb::list>(by)) {
    buckets.by = nb::cast<std::vector<std::string>>(by);
  } else {
    buckets.by = [held = Held(by)](std::int64_t epoch, std::uint64_t seed) {
      return held.use([&](const nb::object& assign) { return nb::cast<NamedColumns>(assign(epoch, seed)); });
    };
  }
  if (!batch_size.is_none()) {
    buckets.batch_size = [held = Held(batch_size)](const NamedColumns& bucket) {
      return held.use(
          [&](const nb::object& size_of) { return nb::cast<std::int64_t>(size_of(NamedColumns(bucket))); });
    };
  }
  return buckets;
}

Order custom_order(const nb::object& start) {
  return CustomOrder{[held = Held(start)](std::int64_t epoch, std::uint64_t seed) {
    const Held next = held.use([&](const nb::object& call) { return Held(call(epoch, seed)); });
    return [next] {
      return next.use(
          [](const nb::object& call) { return nb::cast<std::optional<std::vector<std::int64_t>>>(call()); });
    };
  }};
}

nb::object values_to_python(const Values& values, Framework framework) {
  const auto list_of = [](const auto& members, auto convert) {
    nb::list list;
    for (const auto& member : members) list.append(convert(member));
    return nb::object(std::move(list));
  };
  const auto arrays_of = [&](const std::vector<Array>& arrays) {
    return list_of(arrays, [&](const Array& array) { return to_python(array, framework); });
  };
  if (const auto* array = std::get_if<Array>(&values)) return to_python(*array, framework);
  if (const auto* arrays = std::get_if<std::vector<Array>>(&values)) return arrays_of(*arrays);
  if (const auto* column = std::get_if<Column>(&values)) return nb::cast(*column);
  return list_of(std::get<std::vector<std::vector<Array>>>(values), arrays_of);
}

// (values by field, info by field)
nb::tuple fields_to_python(const std::vector<FieldValues>& fields, Framework framework) {
  nb::dict values;
  nb::dict infos;
  for (const FieldValues& field : fields) {
    const nb::str name = to_python(field.name);
    values[name] = values_to_python(field.values, framework);
    nb::dict info;
    for (const auto& [fact, facts] : field.info)
      info[fact.c_str()] = values_to_python(facts, Framework::kNumpy);
    if (!field.info.empty()) infos[name] = info;
  }
  return nb::make_tuple(values, infos);
}

// (fields, rows, duplicate, replaced, bucket, what map returned)
nb::tuple batch_to_python(const Batch& batch, Framework framework) {
  nb::list mapped;
  for (const std::any& result : batch.mapped) mapped.append(std::any_cast<const Held&>(result).get());
  return nb::make_tuple(fields_to_python(batch.fields, framework), to_python(batch.rows),
                        to_python(batch.duplicate), to_python(batch.replaced), NamedColumns(batch.bucket),
                        mapped);
}

void use_map(LoaderOptions& options, const nb::object& map, Framework framework) {
  options.map = [held = Held(map), framework](const Sample& sample, const Context& context) {
    return std::any(held.use([&](const nb::object& call) {
      keep_thread_state();
      return Held(call(fields_to_python(sample, framework), Context(context)));
    }));
  };
}

void bind_samples(nb::module_& module) {
  nb::class_<Samples>(module, "Samples")
      .def(nb::init<Dataset, const NamedFields&, std::uint64_t>())
      .def("get", [](const Samples& samples, std::int64_t row, std::int64_t epoch, Framework framework) {
        Context context;
        const Sample sample = released([&] { return samples.get(row, epoch, &context); });
        return std::pair(nb::typed<nb::tuple, nb::any, nb::ellipsis>(fields_to_python(sample, framework)),
                         std::move(context));
      });
}

// Even the short calls release the GIL: they may wait for a thread that is waiting for it.
template <auto Method, typename... Arguments>
auto call(Loader& loader, Arguments... arguments) {
  const auto work = [&] { return (loader.*Method)(arguments...); };
  if constexpr (std::is_void_v<decltype(work())>) {
    without_gil(work);
  } else {
    return released(work);
  }
}

}  // namespace

void bind_loader(nb::module_& module) {
  nb::enum_<OnError>(module, "OnError")
      .value("fail", OnError::kRaise)
      .value("skip", OnError::kSkip)
      .value("replace", OnError::kReplace);

  nb::enum_<Collate>(module, "Collate")
      .value("stack", Collate::kStack)
      .value("pad", Collate::kPad)
      .value("list", Collate::kList);
  bind_samples(module);

  nb::class_<LoaderOptions>(module, "LoaderOptions")
      .def(nb::init<>())
      .def_rw("batch_size", &LoaderOptions::batch_size)
      .def_rw("drop_last", &LoaderOptions::drop_last)
      .def_rw("seed", &LoaderOptions::seed)
      .def_rw("rank", &LoaderOptions::rank)
      .def_rw("world_size", &LoaderOptions::world_size)
      .def_rw("threads", &LoaderOptions::threads)
      .def_rw("memory_bytes", &LoaderOptions::memory_bytes)
      .def("set_cache", [](LoaderOptions& options, const CacheOptions& cache) { options.cache = cache; })
      .def_rw("in_order", &LoaderOptions::in_order)
      .def_rw("on_error", &LoaderOptions::on_error)
      .def_rw("max_errors", &LoaderOptions::max_errors)
      .def_rw("timeout_seconds", &LoaderOptions::timeout_seconds)
      .def_rw("gpu", &LoaderOptions::gpu)
      .def_rw("keep_on_host", &LoaderOptions::keep_on_host)
      .def_rw("collate", &LoaderOptions::collate)
      .def("monitor",
           [](LoaderOptions& options) {
             if (!options.monitor) options.monitor = Monitor::create();
             return options.monitor;
           })
      .def("use_map", use_map)
      .def("use_shuffle",
           [](LoaderOptions& options, const std::optional<Column>& weights,
              std::optional<std::int64_t> epoch_size, std::optional<std::int64_t> block) {
             options.order = shuffle_order(weights, epoch_size, block);
           })
      .def(
          "use_buckets",
          [](LoaderOptions& options, const nb::object& by, const nb::object& batch_size, bool same,
             bool shuffle) { options.order = bucket_order(by, batch_size, same, shuffle); },
          nb::arg("by"), nb::arg("batch_size").none(), nb::arg("same_across_ranks"), nb::arg("shuffle"))
      .def("use_custom",
           [](LoaderOptions& options, const nb::object& start) { options.order = custom_order(start); });

  nb::class_<Loader>(module, "Loader")
      .def("__init__",
           [](Loader* self, const Dataset& data, const NamedFields& fields, const LoaderOptions& options) {
             without_gil([&] { new (self) Loader(data, fields, options); });
           })
      .def("next",
           [](Loader& loader,
              Framework framework) -> std::optional<nb::typed<nb::tuple, nb::any, nb::ellipsis>> {
             const std::optional<Batch> batch = call<&Loader::next>(loader);
             if (!batch) return std::nullopt;
             return batch_to_python(*batch, framework);
           })
      .def("skip_finished_epoch", call<&Loader::skip_finished_epoch>)
      .def("rewind", call<&Loader::rewind>)
      .def("epoch", call<&Loader::epoch>)
      .def("set_epoch", call<&Loader::set_epoch, std::int64_t>)
      .def("steps", call<&Loader::steps>)
      .def("state", call<&Loader::state>)
      .def("load_state", call<&Loader::load_state, std::string>)
      .def("threads", &Loader::threads)
      .def("close", call<&Loader::close>)
      .def("errors", [](Loader& loader) {
        nb::typed<nb::list, nb::any> errors;
        for (const DataError& error : call<&Loader::errors>(loader)) {
          errors.append(nb::make_tuple(to_python(error.path()), to_python(error.reason()), error.row()));
        }
        return errors;
      });
}

}  // namespace stoker::python
