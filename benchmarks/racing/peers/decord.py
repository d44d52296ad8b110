"""decord. It can resize while it decodes, but cannot crop first."""

import numpy as np
import torch

from racing.peers.common import normalise, torch_resize
from racing.reader import Reader, Setting
from racing.request import Request

import decord  # isort: skip  # After torch, or the two can crash each other.

decord.bridge.set_bridge("torch")  # Hands frames over without a copy.


class Decord(Reader):
    @staticmethod
    def version() -> str:
        return decord.__version__

    @staticmethod
    def settings(request: Request) -> list[Setting]:
        if not request.size:
            return [{"num_threads": 1}, {"num_threads": 0}]
        resizers = ["torch"] if request.box else ["decoder", "torch"]
        return [{"num_threads": threads, "resize": resize} for threads in (1, 0) for resize in resizers]

    def read(self, request: Request, out: np.ndarray | None) -> np.ndarray:
        resized = self.setting.get("resize") == "decoder"
        height, width = request.size if resized else (-1, -1)
        threads = self.setting["num_threads"]
        video = self.opened(
            request, lambda: decord.VideoReader(request.path, width=width, height=height, num_threads=threads)
        )
        clip: torch.Tensor = video.get_batch(request.frames).permute(0, 3, 1, 2)
        if not request.size:
            return clip.numpy()
        return normalise(clip.numpy() if resized else torch_resize(clip, request), request, out)
