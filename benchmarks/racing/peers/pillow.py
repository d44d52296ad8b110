"""Pillow's JPEG decoder, with its own resize or torch's."""

import dataclasses

import numpy as np
import PIL
import torch
from PIL import Image

from racing.peers.common import normalise, torch_resize
from racing.reader import Reader, Setting
from racing.request import Request


class Pillow(Reader):
    @staticmethod
    def version() -> str:
        return PIL.__version__

    @staticmethod
    def settings(request: Request) -> list[Setting]:
        return [{"resize": "torch"}, {"resize": "pillow"}, {"resize": "pillow", "crop": "in the resize"}]

    def read(self, request: Request, out: np.ndarray | None) -> np.ndarray:
        top, left, height, width = request.box
        box, size = (left, top, left + width, top + height), request.size[::-1]
        with Image.open(request.path, formats=["JPEG"]) as image:
            image.decodermaxblock = 1 << 20  # The whole file in one read.
            if self.setting["resize"] == "torch":
                crop = torch.frombuffer(bytearray(image.crop(box).tobytes()), dtype=torch.uint8)
                clip = crop.view(1, height, width, 3).permute(0, 3, 1, 2)
                return normalise(torch_resize(clip, dataclasses.replace(request, box=None)), request, out)
            if "crop" in self.setting:
                resized = image.resize(size, Image.Resampling.BILINEAR, box)
            else:
                resized = image.crop(box).resize(size, Image.Resampling.BILINEAR)
        return normalise([[np.asarray(plane) for plane in resized.split()]], request, out)
