"""SPDL. It runs an FFmpeg filter graph, so frames are cropped and resized before they become RGB.

Its `sample_decode_video` filters every frame that it decodes; a `select` filter over windows does less.
"""

from fractions import Fraction
from importlib import metadata

import numpy as np
import spdl.io
import torch

from racing.peers.common import SHORT_PROBE, filter_chain, normalise, torch_resize
from racing.reader import Reader, Setting
from racing.request import Request


class Spdl(Reader):
    @staticmethod
    def version() -> str:
        spdl.io.utils.get_ffmpeg_versions()  # SPDL loads FFmpeg on first use.
        return metadata.version("spdl-io")

    @staticmethod
    def settings(request: Request) -> list[Setting]:
        if not request.size:
            return [{"windows": "one"}, {"windows": "per GOP"}]
        return [
            {"windows": "per GOP", "resize": "filter", "format": "gbrp", "probe": "short"},
            {"windows": "one", "resize": "filter", "format": "gbrp", "probe": "short"},
            {"windows": "per GOP", "resize": "filter", "format": "rgb24", "probe": "short"},
            {"windows": "per GOP", "resize": "torch", "format": "rgb24"},
        ]

    def read(self, request: Request, out: np.ndarray | None) -> np.ndarray:
        config = spdl.io.demux_config(format_options=SHORT_PROBE) if "probe" in self.setting else None
        demuxer = self.opened(request, lambda: spdl.io.Demuxer(request.path, demux_config=config))
        count = len(request.frames)
        starts = [0] if self.setting["windows"] == "one" else [i for i in range(count) if request.seeks[i]]
        clips = [
            self._decode(demuxer, request, request.timestamps[start:end])
            for start, end in zip(starts, [*starts[1:], count], strict=True)
        ]
        if not request.size:
            return clips[0] if len(clips) == 1 else np.concatenate(clips)
        if self.setting["resize"] == "torch":
            clips = [torch_resize(torch.from_numpy(clip), request) for clip in clips]
        return normalise((picture for clip in clips for picture in clip), request, out)

    def _decode(self, demuxer: spdl.io.Demuxer, request: Request, times: tuple[Fraction, ...]) -> np.ndarray:
        packets = demuxer.demux_video((times[0], times[-1] + Fraction(1, 1000)))
        wanted = "+".join(f"lt(abs(t-{float(seconds):.6f}),1e-4)" for seconds in times)
        in_filter = self.setting.get("resize") == "filter"
        chain = filter_chain(request, self.setting["format"]) if in_filter else [("format", "rgb24")]
        if planar := self.setting.get("format") == "gbrp":
            # SPDL cannot export planar RGB, so the planes pass as YUV.
            chain.append(("mergeplanes", "map0p=2:map1p=0:map2p=1:format=yuv444p"))
        graph = ",".join(f"{name}={options}" for name, options in [("select", f"'{wanted}'"), *chain])
        frames = spdl.io.decode_packets(packets, filter_desc=graph, num_frames=len(times))
        clip = spdl.io.to_numpy(spdl.io.convert_frames(frames))
        return clip if planar else clip.transpose(0, 3, 1, 2)
