"""Takes a batch apart into clips and pictures that can be drawn."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk
from stoker._core import without_secrets

SHEET_WIDTH = 4096
GAP = 4

Pictures = sk.Video | sk.Image


@dataclass(frozen=True)
class Strip:
    """One view of one video or image."""

    pictures: NDArray[np.uint8]  # THWC.
    is_still: bool
    facts: dict[str, Any]


class NotPictures(Exception):
    """The user's map or collate function has made something else of a field."""


def strips_of(loader: sk.Loader, batch: Any, info: sk.BatchInfo, index: int, name: str) -> Iterator[Strip]:
    """Each view of each item of one sample's field."""
    field, row, own = loader.fields[name], int(info.rows[index]), info[name]
    assert isinstance(field, Pictures)
    if not isinstance(batch, Mapping):
        raise NotPictures(f"the batch is of type {type(batch).__name__}, not a dict")
    if name not in batch:
        raise NotPictures(f"the batch holds only {list(batch)}")
    cell = _members(batch[name], len(info.rows))[index]
    shapes = own.shape[index]
    is_list = isinstance(shapes, list) or shapes.ndim == 2
    for item, values in enumerate(_members(cell, len(shapes)) if is_list else [cell]):
        shape, frames, padded, box, flipped = (
            np.asarray(fact[index][item] if is_list else fact[index])
            for fact in (own.shape, own.frames, own.padded, own.box, own.flipped)
        )
        if not shape.any():  # An item that only pads the list.
            continue
        has_views = len(shape) > len(field.layout)
        array = _array(values, field, len(shape))
        if has_views and len(array) not in (shape[0], len(box)):  # The latter, if it was padded.
            raise NotPictures(f"a sample has {len(array)} views where {shape[0]} were expected")
        for view, clip in enumerate(array[: shape[0]] if has_views else [array]):
            at = view if has_views else ...
            pictures = _as_thwc(clip, field.layout)
            shown = _evenly(pictures)
            numbers = frames[at].reshape(-1)
            facts = {
                "field": name,
                "row": row,
                "item": item if is_list else None,
                "view": view if has_views else None,
                "path": without_secrets(loader.data.locate(row, field.column, item)),
                "frames": numbers.tolist(),
                "shown": numbers[shown].tolist() if len(numbers) == len(pictures) else None,
                "padded": int(padded[at].sum()),
                "box": box[at].tolist(),
                "flipped": bool(flipped[at]),
            }
            yield Strip(_to_bytes(pictures[shown], field), isinstance(field, sk.Image), facts)


def _members(values: Any, count: int) -> Any:
    has_length = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    if not has_length or len(values) != count:
        raise NotPictures(f"it is {_described(values)} where {count} entries were expected")
    return values


def _described(values: Any) -> str:
    if isinstance(values, list | tuple):
        return f"a list of {len(values)}"
    return (
        f"of shape {tuple(values.shape)}" if hasattr(values, "shape") else f"of type {type(values).__name__}"
    )


def _array(values: Any, field: Pictures, axes: int) -> NDArray[Any]:
    channel_axis = field.layout.index("C") - len(field.layout)
    if getattr(values, "ndim", None) != axes or values.shape[channel_axis] != 3 or 0 in values.shape:
        raise NotPictures(f"a sample is {_described(values)}, not pictures in the layout {field.layout}")
    if hasattr(values, "is_floating_point"):  # A torch tensor, whose bfloat16 NumPy lacks.
        values = (values.float() if values.is_floating_point() else values).detach().cpu()
    return np.asarray(values)


def _as_thwc(clip: NDArray[Any], layout: str) -> NDArray[Any]:
    if "T" not in layout:
        clip, layout = clip[None], "T" + layout
    return clip.transpose([layout.index(axis) for axis in "THWC"])


def _evenly(pictures: NDArray[Any]) -> NDArray[np.int64]:
    """As many as fit on the sheet."""
    count, _, width, _ = pictures.shape
    columns = min(count, max(2, (SHEET_WIDTH - GAP) // (width + GAP)))
    return np.linspace(0, count - 1, columns).round().astype(np.int64)


def _to_bytes(pictures: NDArray[Any], field: Pictures) -> NDArray[np.uint8]:
    if pictures.dtype.kind not in "iu":
        mean = np.asarray(0 if field.mean is None else field.mean, np.float32)
        std = np.asarray(1 if field.std is None else field.std, np.float32)
        pictures = np.rint((np.nan_to_num(pictures.astype(np.float32)) * std + mean) * 255)
    return pictures.clip(0, 255).astype(np.uint8)
