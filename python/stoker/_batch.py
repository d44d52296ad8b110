"""What a loader delivers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._device import record_stream


@dataclass(frozen=True, eq=False)
class ClipInfo:
    """How a `Video` or `Image` field was cut, as NumPy arrays with the batch axis first.

    Where the field has views, all but `fps` and `shape` have that axis next. An `Image` has no T. With
    `collate="list"`, those that have a T are lists; for cells that are lists, all are.

    Attributes:
        frames: [B, T] frame numbers; -1 where the padding is zeros.
        timestamps: [B, T] seconds; NaN where the padding is zeros.
        padded: [B, T] true for frames that stand in for ones outside the window, or that `collate` added.
        box: [B, 4] top, left, height and width of what is shown, in pixels of the upright source.
        flipped: [B] true where left and right are swapped.
        fps: [B] the source's frame rate.
        shape: [B, axes] each sample's own shape, before any padding by `collate`.
    """

    frames: NDArray[np.int64]
    timestamps: NDArray[np.float64]
    padded: NDArray[np.bool_]
    box: NDArray[np.float64]
    flipped: NDArray[np.bool_]
    fps: NDArray[np.float64]
    shape: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class AudioClipInfo:
    """How an `Audio` field was cut, as NumPy arrays with the batch axis first, and then any view axis.

    Attributes:
        start: [B] the time of the first sample.
        samples: [B] how many samples come before the track's end. The rest is silence.
        rate: [B] samples a second.
        shape: [B, axes] each sample's own shape, before any padding by `collate`.
    """

    start: NDArray[np.float64]
    samples: NDArray[np.int64]
    rate: NDArray[np.int64]
    shape: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """What a `Tensor` field held.

    Attributes:
        shape: [B, axes] each sample's own shape, before any padding by `collate`.
    """

    shape: NDArray[np.int64]


FieldInfo = ClipInfo | AudioClipInfo | TensorInfo


def field_info(facts: Mapping[str, Any]) -> FieldInfo:
    kind = ClipInfo if "frames" in facts else AudioClipInfo if "rate" in facts else TensorInfo
    return kind(**{name: _without_empty_axes(values) for name, values in facts.items()})


def _without_empty_axes(values: Any) -> Any:
    if isinstance(values, list):
        return [_without_empty_axes(member) for member in values]
    return values if values.ndim else values.item()


def info_of(infos: Mapping[str, Any], field: str) -> Any:
    if field not in infos:
        raise KeyError(f"{field!r} is not a field of media; those are {list(infos)}")
    return infos[field]


@dataclass(frozen=True, eq=False, repr=False)
class BatchInfo:
    """Where a batch's samples came from. `info[field]` is a `ClipInfo`, an `AudioClipInfo` or a `TensorInfo`.

    Attributes:
        rows: [B] the dataset's row numbers.
        duplicate: [B] true for samples repeated only so that all ranks take the same number of steps.
        replaced: [B] true for samples that stand in for a row that failed.
        bucket: The values that its rows share, by name. Empty without `Buckets`.
    """

    rows: NDArray[np.int64]
    duplicate: NDArray[np.bool_]
    replaced: NDArray[np.bool_]
    bucket: dict[str, Any]
    _fields: dict[str, FieldInfo]

    def __getitem__(self, field: str) -> Any:
        return info_of(self._fields, field)

    def __repr__(self) -> str:
        facts = [f"rows {self.rows.tolist()}"]
        marks = {"duplicate": self.duplicate, "replaced": self.replaced}
        facts += [f"{np.count_nonzero(marked)} {name}" for name, marked in marks.items() if marked.any()]
        facts += [f"bucket {self.bucket}"] if self.bucket else []
        facts += [f"info[{name!r}] is a {type(own).__name__}" for name, own in self._fields.items()]
        return f"<stoker.BatchInfo of {', '.join(facts)}>"


def _moved(value: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_moved(member, arguments, options) for member in value]
    if isinstance(value, dict):
        return {name: _moved(member, arguments, options) for name, member in value.items()}
    return value.to(*arguments, **options) if hasattr(value, "to") else value


class Batch(dict[str, Any]):
    """A dict of each field's values, with `info`. Its arrays are the caller's to keep and to change."""

    info: BatchInfo

    def record_stream(self, stream: Any) -> None:
        """Keeps the batch's device memory from reuse until this `torch.cuda.Stream` is done with it too.

        The stream that was current at `next()` needs no call. Torch's own `Tensor.record_stream` does
        nothing for memory that is Stoker's.
        """
        record_stream(self, stream)

    def to(self, *arguments: Any, **options: Any) -> "Batch":
        """A batch whose tensors have gone through torch's `Tensor.to`, with the same `info`.

        Lightning moves a batch with this. Without it, it would rebuild the dict and lose `info`.
        """
        moved = Batch(_moved(self, arguments, options))
        moved.__dict__.update(self.__dict__)
        return moved
