#include "stoker/scan.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <type_traits>
#include <utility>

#include "bindings.h"

namespace stoker::python {
namespace {

template <typename T>
std::pair<T*, nb::capsule> kept(T value) {
  auto* held = new T(std::move(value));
  return {held, nb::capsule(held, [](void* pointer) noexcept { delete static_cast<T*>(pointer); })};
}

// `count` numbers that lie `step_bytes` apart.
template <typename T>
nb::object view(const T* first, std::size_t count, std::size_t step_bytes, const nb::capsule& owner) {
  static constexpr T kNothing{};
  const auto step = static_cast<std::int64_t>(step_bytes / sizeof(T));
  return nb::ndarray<nb::numpy, const T, nb::ndim<1>>(count > 0 ? first : &kNothing, {count}, owner, {step})
      .cast();
}

nb::object array_of(std::vector<std::uint64_t> values) {
  const auto [held, owner] = kept(std::move(values));
  return view(held->data(), held->size(), sizeof(std::uint64_t), owner);
}

nb::object arrays_of(Scan result) {
  const auto held = kept(std::move(result));
  const Scan& scan = *held.first;
  nb::dict arrays;
  const auto add = [&]<typename T>(const char* name, T ScannedFile::*member) {
    using Number = std::conditional_t<std::is_enum_v<T>, std::uint8_t, T>;
    const auto* first =
        scan.files.empty() ? nullptr : reinterpret_cast<const Number*>(&(scan.files.front().*member));
    arrays[name] = view(first, scan.files.size(), sizeof(ScannedFile), held.second);
  };
  add("sketch", &ScannedFile::sketch);
  add("content", &ScannedFile::content);
  add("bytes", &ScannedFile::bytes);
  add("modified", &ScannedFile::modified);
  add("frames", &ScannedFile::frames);
  add("height", &ScannedFile::height);
  add("width", &ScannedFile::width);
  add("duration", &ScannedFile::duration);
  add("fps", &ScannedFile::fps);
  add("gop", &ScannedFile::gop);
  add("brightness", &ScannedFile::brightness);
  add("codec", &ScannedFile::codec);
  add("format", &ScannedFile::format);
  add("reason", &ScannedFile::reason);
  add("kind", &ScannedFile::kind);
  add("problem", &ScannedFile::problem);
  add("decoded", &ScannedFile::decoded);
  arrays["signatures"] =
      view(reinterpret_cast<const std::uint64_t*>(scan.signatures.data()),
           scan.signatures.size() * std::tuple_size_v<MotionSignature>, sizeof(std::uint64_t), held.second);
  nb::list texts;
  for (const std::string& text : scan.texts) texts.append(to_python(text));
  arrays["texts"] = texts;
  return {std::move(arrays)};
}

ScanOptions scan_options_of(bool deep, std::optional<int> threads, const nb::object& progress) {
  return {deep, threads, [&progress](std::int64_t done) { with_gil([&] { progress(done); }); }};
}

}  // namespace

void bind_scan(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "scan_files",
      [](const Dataset& data, const nb::str& column, bool deep, std::optional<int> threads,
         const nb::object& progress) {
        const ScanOptions options = scan_options_of(deep, threads, progress);
        return arrays_of(
            released([&, name = from_python(column)] { return scan_files(data, name, options); }));
      },
      "data"_a, "column"_a, "deep"_a, "threads"_a.none(), "progress"_a,
      "A dict with an array for each member of ScannedFile, `signatures` end to end, and `texts`.");
  module.def(
      "hash_files",
      [](const Dataset& data, const nb::str& column, std::optional<int> threads, const nb::object& progress) {
        const ScanOptions options = scan_options_of(false, threads, progress);
        return array_of(
            released([&, name = from_python(column)] { return hash_files(data, name, options); }));
      },
      "data"_a, "column"_a, "threads"_a.none(), "progress"_a);
  module.def("hash_cells",
             [](const Column& column) { return array_of(released([&] { return hash_cells(column); })); });
}

}  // namespace stoker::python
