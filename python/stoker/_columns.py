"""Between Python's values and native columns."""

import numbers
import os
from collections.abc import Iterable, KeysView, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core


def is_ordered(values: object) -> bool:
    """Whether these are several values, in an order that every process agrees on."""
    unordered = isinstance(values, Set) and not isinstance(values, KeysView)
    return isinstance(values, Iterable) and not unordered and not isinstance(values, str | bytes | Mapping)


def column_of(name: str, values: Any) -> _core.Column:
    """A column of texts, paths or numbers. None and NaN mark what is missing."""
    if not is_ordered(values):
        raise TypeError(f"column {name!r} must be a list or an array, not {type(values).__name__}")
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim != 1:
            raise ValueError(f"column {name!r} must have one dimension, not the shape {values.shape}")
        if values.dtype.kind in "biuf":
            return _numbers(name, values)
        if values.dtype.kind in "mM":
            raise TypeError(f"column {name!r} holds {values.dtype}; convert it to seconds or to text")
        values = values.tolist()
    cells = list(values)
    kinds = set(map(type, cells))
    if kinds <= {str}:
        return _core.Column.of_texts(cells)
    if any(issubclass(kind, str | os.PathLike) for kind in kinds) or kinds == {type(None)}:
        return _core.Column.of_texts([_text(name, row, cell) for row, cell in enumerate(cells)])
    for kind in kinds - {type(None)}:
        if not issubclass(kind, numbers.Real | np.bool_):
            raise TypeError(f"column {name!r} holds {kind.__name__}, but cells are texts, paths or numbers")
    if all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return _numbers(name, np.array(cells, dtype=bool))
    whole = all(issubclass(kind, numbers.Integral | np.bool_) for kind in kinds)
    try:
        return _numbers(name, np.array(list(map(int, cells)), np.int64) if whole else np.array(cells, float))
    except OverflowError:
        raise _too_large(name) from None


def _text(name: str, row: int, cell: object) -> str:
    if isinstance(cell, str | os.PathLike):
        return os.fsdecode(cell)
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    raise TypeError(f"column {name!r} holds text, but row {row} holds {type(cell).__name__}")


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


def pack(column: _core.Column) -> Any:
    """Arrays that pickle without a Python object for each cell."""
    return (column.text_bytes(), column.text_offsets()) if column.is_text() else column.values()


def unpack(name: str, packed: Any) -> _core.Column:
    """The inverse of `pack`."""
    return _core.Column.of_packed_texts(*packed) if isinstance(packed, tuple) else _numbers(name, packed)
