"""decord's interface to one video."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker import _reader
from stoker._arguments import INT64, whole
from stoker._errors import DataError
from stoker._ops import Resize
from stoker.decord.bridge import bridge_out


class DECORDError(DataError, RuntimeError):
    """A bad file. decord raises RuntimeError for some and DECORDError for others, so this is both."""


@dataclass(frozen=True)
class Context:
    """Where to decode. As in decord, a CPU's number has no effect."""

    device_id: int = 0


def cpu(dev_id: int = 0) -> Context:
    return Context(dev_id)


@contextlib.contextmanager
def _decord_errors() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DECORDError(error.path, error.reason) from None


class VideoReader:
    """The frames of one video, as uint8 RGB of shape (height, width, 3).

    Args:
        uri: A path, a binary file or bytes.
        ctx: `cpu()`.
        width: What pictures are resized to, or -1 for their own width.
        height: Likewise.
        num_threads: The most threads that decoding may use, or 0 for any number. It uses one.
    """

    def __init__(
        self,
        uri: _reader.Source,
        ctx: Context = cpu(0),  # noqa: B008  It is frozen.
        width: int = -1,
        height: int = -1,
        num_threads: int = 0,
    ) -> None:
        if not isinstance(ctx, Context):
            raise TypeError(f"ctx must be stoker.decord.cpu(), not {ctx!r}")
        whole("num_threads", num_threads, range(2**31))
        with _decord_errors():
            self._reader = _reader.VideoReader(uri)
        own = self._reader.info.size
        size = (
            height if whole("height", height) > 0 else own[0],
            width if whole("width", width) > 0 else own[1],
        )
        self._ops = [] if size == own else [Resize(size)]
        self._position = 0

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, idx: SupportsIndex | slice) -> Any:
        if isinstance(idx, slice):
            return self.get_batch(range(len(self))[idx])
        return bridge_out(self._read(whole("the index", idx, INT64))[0])

    def get_batch(self, indices: ArrayLike) -> Any:
        """These frames, in this order, with shape (frames, height, width, 3)."""
        return bridge_out(self._read(indices))

    def next(self) -> Any:
        """The frame after the last one read, or the one sought. Raises StopIteration past the end."""
        if self._position >= len(self):
            raise StopIteration
        return self[self._position]

    def seek_accurate(self, pos: int) -> None:
        """Makes this the frame that `next` gives."""
        if not 0 <= whole("pos", pos, INT64) < len(self):
            raise IndexError(f"there is no frame {pos} among {len(self)}")
        self._position = int(pos)

    def seek(self, pos: int) -> None:
        """The same as `seek_accurate`. decord's stops at a keyframe nearby."""
        self.seek_accurate(pos)

    def skip_frames(self, num: int = 1) -> None:
        self._position += whole("num", num, range(1, 2**63))

    def get_avg_fps(self) -> float:
        return self._reader.info.fps

    def get_key_indices(self) -> list[int]:
        keyframes: list[int] = self._reader.keyframes.tolist()
        return keyframes

    def get_frame_timestamp(self, idx: ArrayLike | slice) -> NDArray[np.float32]:
        """When each of these frames appears and when the next does, in seconds, along a last axis of 2."""
        frames = self._frames(range(len(self))[idx] if isinstance(idx, slice) else idx)
        times = self._reader.timestamps
        ends = np.where(frames + 1 < len(self), times[(frames + 1) % len(self)], self._reader.info.duration)
        return np.stack([times[frames], ends], -1).astype(np.float32)

    def _frames(self, indices: ArrayLike) -> NDArray[np.int64]:
        # Like decord, this cuts off fractions: much code passes what linspace gave it.
        frames = np.asarray(indices).astype(np.int64)
        outside = frames[(frames < -len(self)) | (frames >= len(self))]
        if outside.size:
            raise IndexError(f"there is no frame {outside[0]} among {len(self)}")
        return frames % len(self)

    def _read(self, indices: ArrayLike) -> NDArray[np.uint8]:
        frames = self._frames(indices).ravel()
        with _decord_errors():
            pixels: NDArray[np.uint8] = self._reader.read(frames, self._ops, layout="THWC")
        if frames.size:
            self._position = int(frames[-1]) + 1
        return pixels
