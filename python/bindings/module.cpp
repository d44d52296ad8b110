#include <nanobind/stl/optional.h>

#include <exception>
#include <stdexcept>

#include "bindings.h"
#include "stoker/errors.h"

namespace stoker::python {
namespace {

template <typename... Arguments>
void raise(const char* type_name, const Arguments&... arguments) {
  const nb::object type = nb::module_::import_("stoker._errors").attr(type_name);
  PyErr_SetObject(type.ptr(), type(arguments...).ptr());
}

void translate(const std::exception_ptr& failure, void*) {
  try {
    std::rethrow_exception(failure);
  } catch (const PythonFailure& error) {
    PyErr_SetObject(error.exception.get().type().ptr(), error.exception.get().ptr());
  } catch (const DataError& error) {
    raise("DataError", to_python(error.path()), to_python(error.reason()), error.row());
  } catch (const StorageError& error) {
    raise("StorageError", to_python(error.what()));
  } catch (const DeviceError& error) {
    raise("DeviceError", to_python(error.what()));
  } catch (const TimeoutError& error) {
    raise("TimeoutError", to_python(error.what()));
  } catch (const Error& error) {
    raise("Error", to_python(error.what()));
  } catch (const std::invalid_argument& error) {
    PyErr_SetObject(PyExc_ValueError, to_python(error.what()).ptr());
  } catch (const std::out_of_range& error) {
    PyErr_SetObject(PyExc_IndexError, to_python(error.what()).ptr());
  }
}

}  // namespace
}  // namespace stoker::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature.
  using namespace stoker::python;
  // Daemon threads may rightly hold readers and loaders when the interpreter ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = STOKER_VERSION;
  watch_for_exit();
  bind_storage(module);
  bind_volume(module);
  bind_dataset(module);
  bind_tables(module);
  bind_scan(module);
  bind_fields(module);
  bind_hooks(module);
  bind_video_reader(module);
  bind_gpu(module);
  bind_stats(module);
  bind_loader(module);
  bind_pack(module);
  bind_checkpoint(module);
  bind_doctor(module);
  bind_mount(module);
}
