"""torchvision's JPEG decoder, and torch's resize."""

import numpy as np
import torch
import torchvision
from torchvision.io import ImageReadMode, decode_jpeg, read_file

from racing.peers.common import as_clip, normalise, torch_resize
from racing.reader import Reader, Setting
from racing.request import Request


class TorchVision(Reader):
    @staticmethod
    def version() -> str:
        return torchvision.__version__

    @staticmethod
    def settings(request: Request) -> list[Setting]:
        return [{"read": "python"}, {"read": "torchvision"}]

    def read(self, request: Request, out: np.ndarray | None) -> np.ndarray:
        if self.setting["read"] == "torchvision":
            data = read_file(request.path)
        else:
            with open(request.path, "rb", buffering=0) as file:
                data = torch.frombuffer(bytearray(file.read()), dtype=torch.uint8)
        clip = as_clip(decode_jpeg(data, ImageReadMode.RGB))
        return normalise(torch_resize(clip, request), request, out)
