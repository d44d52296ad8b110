"""Whose arrays a reader returns. As in decord, each thread chooses for itself."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

__all__ = ["reset_bridge", "set_bridge", "use_torch"]


class NDArray:
    """Pictures as the native bridge returns them."""

    def __init__(self, pixels: npt.NDArray[np.uint8]) -> None:
        self._pixels = pixels

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pixels.shape

    @property
    def dtype(self) -> str:
        return self._pixels.dtype.name

    def __len__(self) -> int:
        return len(self._pixels)

    def __repr__(self) -> str:
        return f"<stoker.decord.NDArray shape={self.shape}>"

    def asnumpy(self) -> npt.NDArray[np.uint8]:
        """A copy, as in decord, so that changing it changes no later one."""
        return self._pixels.copy()


class _Choice(threading.local):
    name = "native"


_choice = _Choice()


def set_bridge(new_bridge: str) -> None:
    """Takes "native" or "torch"."""
    if new_bridge not in ("native", "torch"):
        raise ValueError(f"the bridge must be 'native' or 'torch', not {new_bridge!r}")
    _choice.name = new_bridge


def reset_bridge() -> None:
    set_bridge("native")


@contextlib.contextmanager
def use_torch() -> Iterator[None]:
    """Gives torch tensors inside a `with` block."""
    before = _choice.name
    set_bridge("torch")
    try:
        yield
    finally:
        set_bridge(before)


def bridge_out(pixels: npt.NDArray[np.uint8]) -> Any:
    if _choice.name == "native":
        return NDArray(pixels)
    import torch

    return torch.from_numpy(pixels)
