"""Datasets: ordered tables whose rows name media."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stoker import _core


class Dataset:
    """An ordered, immutable table of rows. `stoker.open` makes one."""

    __module__ = "stoker"

    def __init__(self, native: _core.Dataset) -> None:
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._native.column_names()

    def __getitem__(self, name: str) -> Any:
        """A column: a read-only NumPy array of numbers, or a list of texts."""
        return self._native.column(name).values()

    @property
    def fingerprint(self) -> str:
        """A hash of the ordered rows."""
        return self._native.fingerprint()

    def locate(self, row: int, column: str = "path") -> str:
        """Where the media that this cell names is opened."""
        return self._native.locate(self._native.column(column), row)


def _column(values: Iterable[Any]) -> _core.Column:
    cells = [os.fspath(value) if isinstance(value, os.PathLike) else value for value in values]
    if all(isinstance(cell, str) for cell in cells):
        return _core.Column.of_texts(cells)
    array = np.asarray(cells)
    if array.dtype.kind == "b":
        return _core.Column.of_bools(array.view(np.uint8))
    if array.dtype.kind in "iu":
        return _core.Column.of_ints(array.astype(np.int64))
    return _core.Column.of_floats(array.astype(np.float64))


def open(source: Any) -> Dataset:
    """Opens a folder, a CSV file, a list of paths or a dict of lists."""
    if isinstance(source, str | os.PathLike):
        return Dataset(_core.Dataset.open(os.fsdecode(source)))
    table = source if isinstance(source, Mapping) else {"path": source}
    return Dataset(_core.Dataset.from_columns([(name, _column(table[name])) for name in table], ""))
