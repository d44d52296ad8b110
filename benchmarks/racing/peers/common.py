"""The steps that the peers share, each in the fastest form that we found."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch.nn.functional import interpolate

from racing.request import MEAN, STD, Request

torch.set_num_threads(1)  # As in a DataLoader worker: more threads only add CPU time.

_GAINS = np.float32(1 / (255 * np.array(STD)))
_OFFSETS = np.float32(-np.array(MEAN) / np.array(STD))

# Cuts short the trial decoding that FFmpeg does when it opens a file.
SHORT_PROBE = {"probesize": "32", "analyzeduration": "0"}


def filter_chain(request: Request, pixel_format: str) -> list[tuple[str, str]]:
    """FFmpeg filters that crop the YUV planes, then resize and convert them in one pass."""
    chain, siting = [], ""
    if request.box:
        top, left, height, width = request.box
        chain.append(("crop", f"{width}:{height}:{left}:{top}:exact=1"))
        # A crop at an odd place leaves the chroma planes one pixel early. Positions are in 256ths of one.
        siting = f":in_h_chr_pos={128 - 256 * (left % 2)}:in_v_chr_pos={128 - 256 * (top % 2)}"
    if request.size:
        chain.append(("scale", f"{request.size[1]}:{request.size[0]}:flags=bilinear{siting}"))
    return [*chain, ("format", pixel_format)]


def torch_resize(clip: torch.Tensor, request: Request) -> np.ndarray:
    """Crops and resizes TCHW bytes. On bytes with their channels last, torch takes its AVX2 path."""
    if request.box:
        top, left, height, width = request.box
        clip = clip[:, :, top : top + height, left : left + width]
    return interpolate(clip, request.size, mode="bilinear", antialias=True).numpy()


def as_clip(picture: torch.Tensor) -> torch.Tensor:
    """Adds the time axis to a CHW view of interleaved bytes, so that torch sees their channels last."""
    return picture.permute(1, 2, 0)[None].permute(0, 3, 1, 2)


def normalise(pictures: Iterable[Sequence[np.ndarray]], request: Request, out: np.ndarray) -> np.ndarray:
    """Flips and normalises red, green and blue planes, one at a time so that each stays in the cache."""
    for picture, slot in zip(pictures, out, strict=True):
        for plane, floats, gain, offset in zip(picture, slot, _GAINS, _OFFSETS, strict=True):
            floats[:] = plane[:, ::-1] if request.flipped else plane
            floats *= gain
            floats += offset
    return out
