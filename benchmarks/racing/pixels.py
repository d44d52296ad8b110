"""Checks that two contenders made the same clip."""

import math

import numpy as np

from racing.request import MEAN, STD

AGREEMENT_DB = 38.0
_IDENTICAL_DB = 99.0


def lattice(clip: np.ndarray) -> np.ndarray:
    """Every frame's pixels on a 7 by 7 lattice, as bytes. No codec's block size is a multiple of 7."""
    points = clip[:, :, ::7, ::7]
    if clip.dtype == np.uint8:
        return points.copy()
    colours = points * np.float32(STD)[:, None, None] + np.float32(MEAN)[:, None, None]
    return np.rint(colours * 255).clip(0, 255).astype(np.uint8)


def psnr(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        raise ValueError(f"the clip's lattice has shape {theirs.shape}, not {ours.shape}")
    error = float(np.mean(np.square(ours.astype(np.float32) - theirs)))
    return 10 * math.log10(255**2 / error) if error else _IDENTICAL_DB
