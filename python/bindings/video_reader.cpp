#include "stoker/video_reader.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <utility>

#include "bindings.h"

namespace stoker::python {
namespace {

using Content = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename Open>
void construct_reader(VideoReader* self, Open open) {
  std::optional<VideoReader> reader;
  without_gil([&] { reader.emplace(open()); });
  new (self) VideoReader(std::move(*reader));
}

}  // namespace

void bind_video_reader(nb::module_& module) {
  nb::class_<VideoInfo>(module, "VideoInfo")
      .def_ro("frames", &VideoInfo::frames)
      .def_ro("duration", &VideoInfo::duration)
      .def_ro("fps", &VideoInfo::fps)
      .def_prop_ro("height", [](const VideoInfo& info) { return info.size.height; })
      .def_prop_ro("width", [](const VideoInfo& info) { return info.size.width; })
      .def_prop_ro("original_height", [](const VideoInfo& info) { return info.original_size.height; })
      .def_prop_ro("original_width", [](const VideoInfo& info) { return info.original_size.width; })
      .def_ro("codec", &VideoInfo::codec)
      .def_ro("pixel_format", &VideoInfo::pixel_format)
      .def_ro("bit_depth", &VideoInfo::bit_depth)
      .def_ro("rotation", &VideoInfo::rotation)
      .def_ro("mirrored", &VideoInfo::mirrored)
      .def_ro("pixel_aspect_ratio", &VideoInfo::pixel_aspect_ratio);

  nb::class_<VideoReader>(module, "VideoReader")
      .def("__init__",
           [](VideoReader* self, const nb::str& location, const StorageHandle& stores) {
             construct_reader(self, [&, path = from_python(location)] { return stores.storage->open(path); });
           })
      .def("__init__",
           [](VideoReader* self, const Content& content) {
             const auto owner = std::make_shared<Content>(content);
             construct_reader(self, [&] {
               return memory_source(std::as_bytes(std::span(content.data(), content.size())), owner);
             });
           })
      .def("info", &VideoReader::info)
      .def("timestamps", &VideoReader::timestamps)
      .def("keyframes", &VideoReader::keyframes)
      .def("frame_at", &VideoReader::frame_at)
      .def("read", [](VideoReader& reader, const std::vector<std::int64_t>& frames,
                      const std::vector<Op>& ops, const OutputFormat& output, std::uint64_t seed,
                      const std::vector<Variable>& variables, Framework framework) {
        Array clip;
        without_gil([&] { clip = reader.read(frames, ops, output, seed, variables); });
        return to_python(clip, framework);
      });
}

}  // namespace stoker::python
