"""PyAV, driven by hand: seek, decode, and put only the wanted frames through swscale."""

import functools
from collections.abc import Iterator, Sequence

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter

from racing.peers.common import SHORT_PROBE, filter_chain, normalise, torch_resize
from racing.reader import Reader, Setting
from racing.request import Request


class PyAv(Reader):
    skips = False

    @staticmethod
    def version() -> str:
        return av.__version__

    @staticmethod
    def settings(request: Request) -> list[Setting]:
        if not request.size:
            return [{"format": "rgb24"}]
        return [
            {"resize": "filter", "format": "gbrp", "probe": "short"},
            {"resize": "filter", "format": "rgb24", "probe": "short"},
            {"resize": "torch", "format": "rgb24"},
        ]

    def read(self, request: Request, out: np.ndarray | None) -> np.ndarray:
        container = self.opened(request, lambda: self._open(request.path))
        frames = self._frames(container, request)
        if not request.size:
            return np.stack([self._rgb(frame) for frame in frames]).transpose(0, 3, 1, 2)
        if self.setting["resize"] == "filter":
            pictures = self._filter(frames, request)
        else:
            clips = (torch.from_numpy(self._rgb(frame))[None].permute(0, 3, 1, 2) for frame in frames)
            pictures = (torch_resize(clip, request)[0] for clip in clips)
        with container:
            return normalise(pictures, request, out)

    def _open(self, path: str) -> av.container.InputContainer:
        container = av.open(path, container_options=SHORT_PROBE if "probe" in self.setting else None)
        container.streams.video[0].thread_count = 1
        return container

    def _frames(self, container: av.container.InputContainer, request: Request) -> Iterator[av.VideoFrame]:
        stream = container.streams.video[0]
        wanted = [round(seconds / stream.time_base) for seconds in request.timestamps]

        def decode() -> Iterator[av.VideoFrame]:
            for packet in container.demux(stream):
                if self.skips:
                    stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
                yield from packet.decode()

        for pts, seek in zip(wanted, request.seeks, strict=True):
            if seek:
                container.seek(pts, stream=stream)
                frames = decode()
            yield next(frame for frame in frames if frame.pts >= pts)

    @functools.cached_property
    def _reformatter(self) -> VideoReformatter:
        return VideoReformatter()

    def _rgb(self, frame: av.VideoFrame) -> np.ndarray:
        return self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()

    def _filter(self, frames: Iterator[av.VideoFrame], request: Request) -> Iterator[Sequence[np.ndarray]]:
        graph = None
        for frame in frames:
            graph = graph or self._graph(frame, request)
            graph.push(frame)
            picture = graph.pull()
            if self.setting["format"] == "rgb24":
                yield picture.to_ndarray().transpose(2, 0, 1)
            else:
                green, blue, red = (
                    np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
                    for plane in picture.planes
                )
                yield red, green, blue

    def _graph(self, frame: av.VideoFrame, request: Request) -> av.filter.Graph:
        graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add(
            "buffer",
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={frame.time_base}"
            f":colorspace={frame.colorspace}:range={frame.color_range}",
        )
        chain = [graph.add(*step) for step in filter_chain(request, self.setting["format"])]
        graph.link_nodes(source, *chain, graph.add("buffersink")).configure()
        return graph


class SkippingPyAv(PyAv):
    """Also tells the decoder, packet by packet, to drop the non-reference pictures that nobody wants."""

    skips = True
