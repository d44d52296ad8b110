"""Datasets: ordered tables whose rows name media."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker import _core
from stoker._columns import array_of, column_of, is_ordered, pack, unpack

StrPath = str | os.PathLike[str]
Format = Literal["folder", "files", "frames", "csv", "tsv", "list", "json", "jsonl"]


class Dataset:
    """An ordered, immutable table whose rows name media. `stoker.open` makes one."""

    __module__ = "stoker"

    def __init__(self, native: _core.Dataset) -> None:
        if not isinstance(native, _core.Dataset):
            raise TypeError("a Dataset is made by stoker.open(source)")
        self._native = native
        self._arrays: dict[str, NDArray[Any]] = {}

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<stoker.Dataset of {len(self):,} rows: {', '.join(self.columns)}>"

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A column, as a read-only array of int64, float64, bool, or objects: `str`, `bytes` or lists."""
        if not isinstance(name, str):
            raise TypeError("a Dataset is indexed by a column's name; choose rows with take() or filter()")
        # Kept, so that `data["path"][i]` in a loop does not convert the column at every turn.
        if name not in self._arrays:
            array = array_of(self._native.column(name))
            array.flags.writeable = False
            self._arrays[name] = array
        return self._arrays[name]

    def __getstate__(self) -> dict[str, Any]:
        columns = [(name, pack(self._native.column(name))) for name in self.columns]
        return {"columns": columns, "roots": self.roots, "sources": self._native.sources()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        columns = [(name, unpack(name, packed)) for name, packed in state["columns"]]
        self._native = _core.Dataset.from_sources(columns, state["roots"], state["sources"])
        self._arrays = {}

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self._native.column_names())

    @property
    def fingerprint(self) -> str:
        """A hash of the ordered rows. The root, the media and the file format play no part."""
        return self._native.fingerprint()

    @property
    def root(self) -> str | None:
        """The folder that relative paths resolve against; None if joined datasets have different ones."""
        roots = set(self.roots)
        return roots.pop() if len(roots) == 1 else None

    @property
    def roots(self) -> list[str]:
        """The root of each source that `stoker.concat` joined."""
        return list(self._native.roots())

    @property
    def sources(self) -> NDArray[np.int32]:
        """For each row, which of the joined sources it came from."""
        sources: NDArray[np.int32] = self._native.sources()
        return sources if len(sources) else np.broadcast_to(np.int32(0), len(self))

    def locate(self, row: int, column: str = "path", item: int = 0) -> str:
        """The path at which this row's media is opened. A negative row counts from the end.

        Where the cell is a list, `item` says which of it.
        """
        position = self._positions([operator.index(row)])[0]
        locations = self._native.locate(self._native.column(column), position)
        if not -len(locations) <= item < len(locations):
            raise IndexError(f"there is no item {item} among the {len(locations)} of row {row}")
        return locations[item]

    def take(self, rows: Iterable[int] | slice) -> "Dataset":
        """These rows, in this order. Rows may repeat, and negative ones count from the end."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        return Dataset(self._native.take(self._positions(rows)))

    def filter(self, keep: ArrayLike | Callable[[dict[str, Any]], object]) -> "Dataset":
        """The rows to keep, by a boolean for each row or by a function of the row's dict.

        Booleans are much faster: `data.filter(data["label"] < 10)`.
        """
        if callable(keep):
            names = self.columns
            rows = zip(*(self[name].tolist() for name in names), strict=True)
            keep = [bool(keep(dict(zip(names, row, strict=True)))) for row in rows]
        mask = np.asarray(keep)
        if mask.ndim != 1 or (mask.size and mask.dtype != bool):
            raise TypeError("filter takes a boolean for each row, or a function; for row numbers use take()")
        if len(mask) != len(self):
            raise ValueError(f"filter was given {len(mask)} booleans for {len(self)} rows")
        return self.take(np.flatnonzero(mask))

    def probe(self, column: str = "path", *, threads: int | None = None) -> "Dataset":
        """Opens each video once, and adds the columns frames, fps, duration, height, width and error.

        `error` is "" or says why the file cannot be read. Columns that have these names are replaced.

        Args:
            column: The column that names the videos.
            threads: By default one for each core. A network file system gains from more.
        """
        return Dataset(self._native.probe(column, threads))

    def _positions(self, rows: Iterable[int]) -> NDArray[np.int64]:
        if not is_ordered(rows):
            raise TypeError(f"rows must be a list, an array or a slice, not {type(rows).__name__}")
        given = np.asarray(rows if hasattr(rows, "__array__") else list(rows))
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise TypeError("rows must be integers in one dimension; for booleans use filter()")
        outside = given[(given < -len(self)) | (given >= len(self))]
        if outside.size:
            raise IndexError(f"there is no row {outside[0]} in {len(self)} rows")
        positions = given.astype(np.int64)
        positions[positions < 0] += len(self)
        return positions


def open(
    source: StrPath | Iterable[StrPath] | Mapping[str, Any],
    *,
    format: Format | None = None,
    names: Iterable[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    classes: Iterable[str] | None = None,
    root: StrPath | None = None,
) -> Dataset:
    """Opens a dataset, without opening any of its media. Each option overrides what is otherwise detected.

    Args:
        source: A folder, a manifest (delimited text, JSON Lines or a JSON array), one media file, a list of
            paths, or a dict of columns.
        format: What the source is. "files" is a folder whose metadata files are ignored, and "list" is one
            path a line.
        names: The columns' names, in place of a header's.
        header: Whether the manifest has a header.
        delimiter: What parts the cells. " " stands for any run of spaces and tabs.
        decimal: The decimal mark.
        classes: The class names in the order of their labels, so that a split which lacks a class does not
            shift the others.
        root: What relative paths resolve against. By default the folder, the manifest's folder, or for a
            list or a dict the working directory.

    Raises:
        DataError: The source is missing, damaged or ambiguous.
    """
    class_names = _texts("classes", classes)
    root = None if root is None else os.fsdecode(root)
    if isinstance(source, str | os.PathLike):
        if header is not None and not isinstance(header, bool):
            raise TypeError(f"header must be True or False, not {header!r}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        for option, value in {"format": format, "delimiter": delimiter}.items():
            if not isinstance(value, str | None):
                raise TypeError(f"{option} must be text, not {type(value).__name__}")
        path, column_names = os.fsdecode(source), _texts("names", names)
        return Dataset(
            _core.Dataset.open(path, format, column_names, header, delimiter, decimal, class_names, root)
        )

    for_files = {
        "format": format,
        "names": names,
        "header": header,
        "delimiter": delimiter,
        "decimal": decimal,
    }
    for option, given in for_files.items():
        if given is not None:
            raise ValueError(
                f"{option}= is for files and folders, but the source is a {type(source).__name__}"
            )
    native = _core.Dataset.from_columns(_columns_of(source), root or "")
    return Dataset(native if class_names is None else native.with_classes(class_names))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of each dataset in turn. Each keeps its root, and `sources` tells where a row came from.

    Where a dataset lacks a column, text is empty and numbers are NaN. Labels are not renumbered: open the
    datasets with the same `classes` to make them agree.
    """
    parts = list(datasets) if is_ordered(datasets) else None
    if parts is None or not all(isinstance(part, Dataset) for part in parts):
        raise TypeError("concat takes a list of Datasets")
    return Dataset(_core.Dataset.concat([part._native for part in parts]))


def _texts(option: str, values: Iterable[str] | None) -> list[str] | None:
    if values is None:
        return None
    texts = list(values) if is_ordered(values) else None
    if texts is None or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{option} must be a list of texts")
    return [str(text) for text in texts]


def _columns_of(source: object) -> list[tuple[str, _core.Column]]:
    if isinstance(source, Mapping):
        return [(name, column_of(name, source[name])) for name in _texts("the keys", list(source)) or []]
    if hasattr(source, "columns") or hasattr(source, "column_names"):
        raise TypeError(f"Stoker does not read a {type(source).__name__}; pass its columns as a dict")
    if not is_ordered(source):
        raise TypeError(f"source must be a path, a list of paths or a dict, not {type(source).__name__}")
    paths = column_of("path", source)
    if not paths.holds_media():
        raise TypeError("a list must hold paths or bytes, not numbers")
    return [("path", paths)]
