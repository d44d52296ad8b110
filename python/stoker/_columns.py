"""Between Python's values and native columns."""

import itertools
import numbers
import os
from collections.abc import Iterable, KeysView, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._storage import Storage
from stoker._stored import StoredBytes, cells_of_bytes, column_of_stored

_Bytes = bytes | bytearray | memoryview


def is_ordered(values: object) -> bool:
    """Whether these are several values, in an order that every process agrees on."""
    unordered = isinstance(values, Set) and not isinstance(values, KeysView)
    return isinstance(values, Iterable) and not unordered and not isinstance(values, str | _Bytes | Mapping)


def column_of(name: str, values: Any) -> _core.Column:
    """A column of texts, paths, bytes or numbers, or of lists of them. None and NaN mark what is missing."""
    if not is_ordered(values):
        raise TypeError(f"column {name!r} must be a list or an array, not {type(values).__name__}")
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim == 2:
            offsets = np.arange(len(values) + 1, dtype=np.int64) * values.shape[1]
            return _core.Column.of_lists(_items(name, values.ravel()), offsets)
        if values.ndim != 1:
            raise ValueError(f"column {name!r} must have one or two dimensions, not the shape {values.shape}")
        if values.dtype.kind in "biuf":
            return _numbers(name, values)
        if values.dtype.kind in "mM":
            raise TypeError(f"column {name!r} holds {values.dtype}; convert it to seconds or to text")
        values = values.tolist()
    cells = list(values)
    kinds = set(map(type, cells))
    if kinds <= {str}:
        return _core.Column.of_texts(cells)
    if any(issubclass(kind, list | tuple | range | np.ndarray) or _is_tensor(kind) for kind in kinds):
        return _lists(name, cells)
    if any(issubclass(kind, _Bytes | StoredBytes) for kind in kinds):
        return _bytes(name, cells)
    if any(issubclass(kind, str | os.PathLike) for kind in kinds) or kinds == {type(None)}:
        return _core.Column.of_texts([_text(name, row, cell) for row, cell in enumerate(cells)])
    for kind in kinds - {type(None)}:
        if not issubclass(kind, numbers.Real | np.bool_):
            allowed = "texts, paths, bytes, numbers or lists of these"
            raise TypeError(f"column {name!r} holds {kind.__name__}, but cells are {allowed}")
    if all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return _numbers(name, np.array(cells, dtype=bool))
    whole = all(issubclass(kind, numbers.Integral | np.bool_) for kind in kinds)
    try:
        return _numbers(name, np.array(list(map(int, cells)), np.int64) if whole else np.array(cells, float))
    except OverflowError:
        raise _too_large(name) from None


def _is_tensor(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and np.isnan(cell))


def _items(name: str, values: Any) -> _core.Column:
    items = column_of(name, values)
    if items.is_list():
        raise ValueError(f"column {name!r} holds lists of lists; flatten each cell")
    return items


def _lists(name: str, cells: list[Any]) -> _core.Column:
    cells = [cell.tolist() if _is_tensor(type(cell)) else cell for cell in cells]
    if not any(map(is_ordered, cells)):  # They were arrays without a dimension.
        return column_of(name, cells)
    items: list[Any] = []
    offsets = [0]
    for cell in cells:
        if is_ordered(cell):
            items += cell
        elif not _is_missing(cell) and cell != "":
            items.append(cell)
        offsets.append(len(items))
    return _core.Column.of_lists(_items(name, items), np.array(offsets, np.int64))


def _bytes(name: str, cells: list[Any]) -> _core.Column:
    """Cells of bytes, with any stored cells and paths among them."""
    blobs, stored, paths = [], [], []
    kinds = np.empty(len(cells), np.int8)
    for row, cell in enumerate(cells):
        if isinstance(cell, _Bytes) or _is_missing(cell):
            kinds[row] = 0
            blobs.append(b"" if _is_missing(cell) else bytes(cell))
        elif isinstance(cell, StoredBytes):
            kinds[row] = 1
            stored.append(cell)
        else:
            kinds[row] = 2
            paths.append(_text(name, row, cell, "bytes"))
    parts = [_core.Column.of_bytes(blobs), column_of_stored(name, stored), _core.Column.of_texts(paths)]
    return _core.Column.concat(parts, name).take(np.argsort(np.argsort(kinds, kind="stable")))


def _text(name: str, row: int, cell: object, held: str = "text") -> str:
    if isinstance(cell, str | os.PathLike):
        return os.fsdecode(cell)
    if _is_missing(cell):
        return ""
    raise TypeError(f"column {name!r} holds {held}, but row {row} holds {type(cell).__name__}")


def _numbers(name: str, values: NDArray[Any]) -> _core.Column:
    if values.dtype.kind == "b":
        return _core.Column.of_bools(np.ascontiguousarray(values, np.uint8))
    if values.dtype.kind == "f":
        return _core.Column.of_floats(np.ascontiguousarray(values, np.float64))
    if int(values.max(initial=0)) >= 2**63:
        raise _too_large(name)
    return _core.Column.of_ints(np.ascontiguousarray(values, np.int64))


def _too_large(name: str) -> ValueError:
    return ValueError(f"column {name!r} holds a number beyond 64 bits; pass it as text")


def array_of(column: _core.Column, storages: Sequence[Storage]) -> NDArray[Any]:
    """The cells. Lists of numbers are the rows of a matrix if they have one length, and else arrays."""
    cells: Any
    if column.is_list():
        items, offsets = array_of(column.items(), storages), column.list_offsets()
        lengths = np.diff(offsets)
        if column.holds_media():
            items = items.tolist()
        elif len(lengths) and (lengths == lengths[0]).all():
            return items.reshape(len(lengths), lengths[0])
        cells = (items[start:end] for start, end in itertools.pairwise(offsets.tolist()))
    elif column.holds_media():
        cells = cells_of_bytes(column, storages) if column.is_bytes() else column.values()
    else:
        return np.asarray(column.values())
    return np.fromiter(cells, object, len(column))


def bucket_values(columns: Iterable[tuple[str, _core.Column]]) -> dict[str, Any]:
    """The values of columns that have one row."""
    return {name: column.cell(0) for name, column in columns}
