"""What a loader delivers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ClipInfo:
    """How a field's clips were cut, as NumPy arrays with the batch axis first.

    Attributes:
        frames: [B, T] frame numbers; -1 where the padding is zeros.
        timestamps: [B, T] seconds; NaN where the padding is zeros.
        padded: [B, T] true for frames that stand in for ones past the video's end.
        box: [B, 4] top, left, height and width of what is shown, in pixels of the upright source.
        flipped: [B] true where left and right are swapped.
    """

    frames: NDArray[np.int64]
    timestamps: NDArray[np.float64]
    padded: NDArray[np.bool_]
    box: NDArray[np.float64]
    flipped: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class BatchInfo:
    """Where a batch's samples came from. `info[field]` is a video field's `ClipInfo`.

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
    _clips: dict[str, ClipInfo]

    def __getitem__(self, field: str) -> ClipInfo:
        if field not in self._clips:
            raise KeyError(f"{field!r} is not a video field; those are {list(self._clips)}")
        return self._clips[field]


class Batch(dict[str, Any]):
    """A dict of each field's values, with `info`. Its arrays are the caller's to keep and to change."""

    info: BatchInfo

    def to(self, *arguments: Any, **options: Any) -> "Batch":
        """A batch whose tensors have gone through torch's `Tensor.to`, with the same `info`.

        Lightning moves a batch with this. Without it, it would rebuild the dict and lose `info`.
        """
        moved = Batch({k: v.to(*arguments, **options) if hasattr(v, "to") else v for k, v in self.items()})
        moved.__dict__.update(self.__dict__)
        return moved
