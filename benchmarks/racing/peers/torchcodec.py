"""TorchCodec: its VideoDecoder, its low-level demuxer and packet decoder, and its JPEG decoder."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchcodec
from torchcodec import decoders
from torchcodec.transforms import RandomCrop, Resize

from racing.peers.common import as_clip, normalise, torch_resize
from racing.reader import Reader, Setting
from racing.request import Request


class PlacedCrop(RandomCrop):
    """The decoder's own RandomCrop, at the place that Stoker drew."""

    def __init__(self, top: int, left: int, height: int, width: int) -> None:
        super().__init__((height, width))
        self._spec = f"crop, {height}, {width}, {left}, {top}"

    def _make_transform_spec(self, input_dims: tuple[int | None, int | None]) -> str:
        return self._spec


class TorchCodec(Reader):
    @staticmethod
    def version() -> str:
        return torchcodec.__version__

    @staticmethod
    def settings(request: Request) -> list[Setting]:
        if not request.size:
            return [{"seek_mode": "exact"}, {"seek_mode": "approximate"}]
        return [
            {"api": "low-level", "resize": "torch"},
            {"seek_mode": "approximate", "resize": "torch"},
            {"seek_mode": "approximate", "resize": "decoder"},
            {"seek_mode": "exact", "resize": "torch"},
            {"seek_mode": "exact", "resize": "decoder"},
        ]

    def read(self, request: Request, out: np.ndarray | None) -> np.ndarray:
        if "api" in self.setting:
            pictures = (torch_resize(picture[None], request)[0] for picture in self._pictures(request))
            return normalise(pictures, request, out)
        clip = self.opened(request, lambda: self._open(request)).get_frames_at(list(request.frames)).data
        if not request.size:
            return clip.numpy()
        resized = self.setting["resize"] == "decoder"
        return normalise(clip.numpy() if resized else torch_resize(clip, request), request, out)

    def _open(self, request: Request) -> decoders.VideoDecoder:
        transforms = None
        if self.setting.get("resize") == "decoder":
            transforms = [*([PlacedCrop(*request.box)] if request.box else []), Resize(request.size)]
        return decoders.VideoDecoder(
            request.path, seek_mode=self.setting["seek_mode"], transforms=transforms, num_ffmpeg_threads=1
        )

    @functools.cached_property
    def _converter(self) -> "decoders.ColorConverter":
        return decoders.ColorConverter()

    def _pictures(self, request: Request) -> Iterator[torch.Tensor]:
        demuxer = decoders.Demuxer(request.path)
        decoder = decoders.VideoPacketDecoder(demuxer.streams[0].codec_parameters)

        def decode() -> Iterator["decoders.RawFrame"]:
            for packet in demuxer:
                yield from decoder.decode(packet)
            yield from decoder.drain()

        for seconds, seek in zip(request.timestamps, request.seeks, strict=True):
            if seek:
                demuxer.seek(seconds + 1e-4)
                decoder.reset()
                frames = decode()
            yield self._converter.convert(next(f for f in frames if f.pts_seconds > seconds - 1e-4)).data


class TorchCodecJpeg(Reader):
    @staticmethod
    def version() -> str:
        return torchcodec.__version__

    @staticmethod
    def settings(request: Request) -> list[Setting]:
        return [{"source": "path"}, {"source": "bytes"}]

    def read(self, request: Request, out: np.ndarray | None) -> np.ndarray:
        source = request.path if self.setting["source"] == "path" else Path(request.path).read_bytes()
        return normalise(torch_resize(as_clip(decoders.decode_jpeg(source)), request), request, out)
