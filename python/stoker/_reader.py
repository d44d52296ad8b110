"""Exact random access to the frames of one video."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, BinaryIO, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._arguments import INT64, is_sequence, items, real, seed_bits, whole
from stoker._context import VideoInfo, media_info
from stoker._hooks import Hooks
from stoker._locations import is_url
from stoker._ops import Op, native_ops
from stoker._output import Framework, Layout, PerChannel, delivered, native_framework, output_format
from stoker._spec import Numbers
from stoker._storage import native_storage
from stoker._stored import StoredBytes

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | StoredBytes


def path_or_content(source: Source) -> str | memoryview:
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if isinstance(source, StoredBytes):
        source = bytes(source)
    content = source.read() if hasattr(source, "read") else source
    if not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"media are given as a path, bytes or a binary file, not {type(source).__name__}")
    view = memoryview(content)
    # What cannot change under the reader is used where it is.
    return view.cast("B") if view.readonly and view.contiguous and view.nbytes else memoryview(view.tobytes())


def _frozen(values: NDArray[Any]) -> NDArray[Any]:
    values.flags.writeable = False
    return values


class VideoReader:
    """The frames of one video, from a path, a URL or its bytes. `storage` is as in `stoker.open`.

    Frame i is the i-th picture that a plain sequential decode shows, and is the same bytes however it is
    reached. `reader[i]` is a uint8 array of shape (3, height, width); slices and lists give several.

    A reader can be shared by threads, pickled, and used after `fork`. A bad file raises `DataError`.
    """

    def __init__(self, source: Source, *, storage: Mapping[str, Any] | None = None) -> None:
        self._source = path_or_content(source)
        self._storage = native_storage(storage)
        self._open: _core.VideoReader | None = (
            _core.VideoReader(self._source, self._storage)
            if isinstance(self._source, str)
            else _core.VideoReader(np.frombuffer(self._source, np.uint8))
        )
        if isinstance(self._source, str) and not is_url(self._source) and not os.path.isabs(self._source):
            self._source = os.path.join(os.getcwd(), self._source)  # For a copy that is unpickled elsewhere.
        self._info = media_info(VideoInfo, self._native.info())

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._source if isinstance(self._source, str) else self._source.tobytes()
        return _reopen, (type(self), source, self._storage)

    def __repr__(self) -> str:
        source = self._source
        name = repr(_core.without_secrets(source)) if isinstance(source, str) else f"{len(source)} bytes"
        return f"<VideoReader {name}: {len(self)} frames of {self.info.height}x{self.info.width}>"

    @property
    def _native(self) -> _core.VideoReader:
        if self._open is None:
            raise ValueError("the reader is closed")
        return self._open

    def close(self) -> None:
        """Lets go of the file and the decoder now, rather than when the reader is collected."""
        self._open = None

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def info(self) -> VideoInfo:
        return self._info

    @cached_property
    def timestamps(self) -> NDArray[np.float64]:
        """When each frame is first shown, in seconds from the first."""
        return _frozen(np.array(self._native.timestamps(), np.float64))

    @cached_property
    def keyframes(self) -> NDArray[np.int64]:
        """The numbers of the frames at which decoding can start."""
        return _frozen(np.array(self._native.keyframes(), np.int64))

    def __len__(self) -> int:
        return self._info.frames

    def __getitem__(self, key: SupportsIndex | slice | Iterable[int]) -> Any:
        if isinstance(key, slice):
            return self.read(range(len(self))[key])
        if isinstance(key, tuple):
            raise TypeError("a reader takes one subscript: a frame number, a slice or a list")
        return (
            self.read(items("indices", key))
            if is_sequence(key)
            else self.read([whole("index", key, INT64)])[0]
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def read(
        self,
        indices: Iterable[int],
        ops: Sequence[Op] = (),
        *,
        layout: Layout = "TCHW",
        dtype: Any = "uint8",
        mean: PerChannel = None,
        std: PerChannel = None,
        seed: int | None = None,
        framework: Framework = "numpy",
    ) -> Any:
        """These frames, in this order, as one array. Negative numbers count from the end.

        `ops`, `layout`, `dtype`, `mean` and `std` are as for `Video`. Random ops choose afresh at each call,
        unless there is a `seed`.
        """
        numbers = Numbers(self, Hooks())
        native = native_framework(framework, [dtype])
        clip = self._native.read(
            [whole("each index", index, INT64) for index in items("indices", indices)],
            native_ops(ops, numbers),
            output_format(layout, dtype, mean, std),
            secrets.randbits(64) if seed is None else seed_bits(seed),
            numbers.variables,
            native,
        )
        return delivered(clip, native)

    def read_at(self, times: Iterable[float], ops: Sequence[Op] = (), **options: Any) -> Any:
        """The frames shown at these times, in seconds. The other arguments are those of `read`."""
        indices = [self._native.frame_at(real("each time", time)) for time in items("times", times)]
        return self.read(indices, ops, **options)


def _reopen(kind: type[VideoReader], source: str | bytes, storage: Any) -> VideoReader:
    return kind(source, storage=storage)
