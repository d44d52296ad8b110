"""Datasets: ordered tables whose rows name media."""

import functools
import numbers
import operator
import os
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker import _core
from stoker._arguments import flag
from stoker._columns import array_of, column_of, is_ordered
from stoker._follow.recipe import Recipe, Source, Step, cannot_follow
from stoker._locations import is_url
from stoker._media_names import MEDIA_NAME
from stoker._pickling import pack, unpack
from stoker._storage import Storage, StorageOptions, native_storage
from stoker._stored import storage_among
from stoker._tables import Table, listing_columns, newest_version, read_table

StrPath = str | os.PathLike[str]
Format = Literal[
    "folder",
    "files",
    "frames",
    "csv",
    "tsv",
    "list",
    "json",
    "jsonl",
    "tar",
    "parquet",
    "arrow",
    "delta",
    "iceberg",
    "hudi",
    "pack",
]
Version = int | str

_SHARD = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|parquet|parq|pq|arrows?|feather)($|\?)", re.IGNORECASE)
# What to pass in place of an object of deltalake, pyiceberg or pyarrow.dataset, by an attribute that it has.
_REMEDIES = {
    "table_uri": "table.table_uri, with version=table.version()",
    "metadata_location": "table.metadata_location",
    "scanner": "its folder or dataset.files; or dataset.to_table(), which loads it",
}
_FOLLOWED = "follow=True is for packs and for Delta, Iceberg and Hudi tables"


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Dataset:
    """An ordered, immutable table whose rows name media. `stoker.open` makes one."""

    __module__ = "stoker"
    _recipe: Recipe | None = None  # If it follows its source.

    def __init__(self, native: _core.Dataset, storages: Sequence[Storage] = ()) -> None:
        if not isinstance(native, _core.Dataset):
            raise TypeError("a Dataset is made by stoker.open(source)")
        self._native = native
        # One for each source: those that `native` holds, as objects that pickle.
        self._storages = list(storages) or [native_storage(None)] * len(native.roots())
        self._arrays: dict[str, NDArray[Any]] = {}

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        versions = ", ".join(filter(None, self._native.versions()))
        at = (f" at version {versions}" if versions else "") + (", following" if self.follows else "")
        return f"<stoker.Dataset of {len(self):,} rows{at}: {', '.join(self.columns)}>"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows as a stream of Arrow's C interface, as `pyarrow.table(data)` and its like ask for it."""
        return _core.to_arrow(self._native)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A column, as a read-only array of int64, float64, bool, or objects: `str`, bytes or lists."""
        if not isinstance(name, str):
            raise TypeError("a Dataset is indexed by a column's name; choose rows with take() or filter()")
        # Kept, so that `data["path"][i]` in a loop does not convert the column at every turn.
        if name not in self._arrays:
            array = array_of(self._native.column(name), self._storages)
            array.flags.writeable = False
            self._arrays[name] = array
        return self._arrays[name]

    def __getstate__(self) -> dict[str, Any]:
        return {
            "columns": [(name, pack(self._native.column(name), self._storages)) for name in self.columns],
            "roots": self.roots,
            "sources": self._native.sources(),
            "versions": self._native.versions(),
            "storages": self._storages,
            "recipe": self._recipe,
            "holders": _core.saved_holders(self._native),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        columns = [(name, unpack(name, packed)) for name, packed in state["columns"]]
        native = _core.Dataset.from_sources(columns, state["roots"], state["sources"])
        native = native.with_versions(state["versions"]).with_storages(state["storages"])
        self._native = _core.with_saved_holders(native, state["holders"])
        self._storages = state["storages"]
        self._recipe = state.get("recipe")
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
    def version(self) -> Version | None:
        """The snapshot that was read, as `version=` takes it; None if there is none, or several."""
        versions = set(self.versions)
        return versions.pop() if len(versions) == 1 else None

    @property
    def versions(self) -> list[Version | None]:
        """The version of each source that `stoker.concat` joined."""
        texts = self._native.versions()
        return [int(text) if re.fullmatch(r"0|-?[1-9][0-9]*", text) else text or None for text in texts]

    @property
    def follows(self) -> bool:
        """Whether a `Loader` takes up newer versions of it. The dataset itself never changes."""
        return self._recipe is not None

    def pinned(self) -> "Dataset":
        """The same rows, which no longer follow their source."""
        return self._following(None) if self.follows else self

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
        if self.follows:
            if not isinstance(rows, slice):
                raise cannot_follow("row numbers", "give take() a slice, or filter() a function of the row")
            return self._at_each_version("take", rows)
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        return Dataset(self._native.take(self._positions(rows)), self._storages)

    def filter(self, keep: ArrayLike | Callable[[dict[str, Any]], object]) -> "Dataset":
        """The rows to keep, by a boolean for each row or by a function of the row's dict.

        Booleans are much faster: `data.filter(data["label"] < 10)`.
        """
        if self.follows:
            if not callable(keep):
                raise cannot_follow("a boolean for each row", "give filter() a function of the row")
            return self._at_each_version("filter", keep)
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

    def with_columns(self, columns: Mapping[str, Any]) -> "Dataset":
        """With these columns added or replaced, or removed where None is given.

        A column is its cells, or a function of the dataset that returns them. Roots, versions and storage
        are kept. `{"video": data["mp4"], "mp4": None}` renames a column.
        """
        if not isinstance(columns, Mapping):
            raise TypeError(f"with_columns takes a dict of columns, not {type(columns).__name__}")
        names = texts_in("the keys", list(columns)) or []
        given = {name: columns[name] for name in names if columns[name] is not None}
        if self.follows:
            if fixed := [name for name, cells in given.items() if not callable(cells)]:
                raise cannot_follow(
                    f"the cells of {fixed[0]!r}", "give a function of the dataset that returns them"
                )
            return self._at_each_version("with_columns", dict(columns))
        added = [(name, column_of(name, own(self) if callable(own) else own)) for name, own in given.items()]
        for name, column in added:
            if len(column) != len(self):
                raise ValueError(f"column {name!r} has {len(column)} rows, but the dataset has {len(self)}")
        removed = {name for name in names if columns[name] is None}
        if unknown := removed - set(self.columns):
            raise ValueError(f"there is no column {min(unknown)!r} to remove; the columns are {self.columns}")
        # Names are found in any letter case, so a column that is to go would take in its namesake.
        if clash := [name for name, _ in added if name.casefold() in map(str.casefold, removed)]:
            raise ValueError(f"{clash[0]!r} differs only in letter case from a column to remove")
        native = self._native.with_columns(added)
        return Dataset(native.select([n for n in native.column_names() if n not in removed]), self._storages)

    def probe(self, column: str = "path", *, threads: int | None = None) -> "Dataset":
        """Opens each media file once, and adds frames, fps, duration, height, width and error.

        `error` is "" or says why the file cannot be read. Columns that have these names are replaced.

        Args:
            column: The column that names the videos.
            threads: By default one for each core, or 32 for URLs. A network file system gains from more.
        """
        if self.follows:
            return self._at_each_version("probe", column, threads=threads)
        return Dataset(self._native.probe(column, threads), self._storages)

    def _following(self, recipe: Recipe | None) -> "Dataset":
        twin = object.__new__(Dataset)
        twin.__dict__ |= self.__dict__ | {"_recipe": recipe}
        return twin

    def _at_each_version(self, method: str, *arguments: Any, **options: Any) -> "Dataset":
        assert self._recipe is not None
        step = Step(operator.methodcaller(method, *arguments, **options), [self._recipe])
        return step.make(self.pinned())._following(step)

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
    source: StrPath | Iterable[StrPath] | Mapping[str, Any] | ArrowStream,
    *,
    format: Format | None = None,
    names: Iterable[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    classes: Iterable[str] | None = None,
    columns: Iterable[str] | None = None,
    root: StrPath | None = None,
    version: Version | None = None,
    follow: bool = False,
    storage: StorageOptions | Mapping[str, Any] | None = None,
) -> Dataset:
    """Opens a dataset, without opening any of its media. Each option overrides what is otherwise detected.

    Args:
        source: The path or URL of a folder, a manifest (delimited text, JSON Lines or a JSON array), tar
            shards, a table (Parquet, Arrow, Delta, Iceberg or Hudi), a pack or one media file; a pattern with
            `*` or `{000..099}`; a list of paths; a dict of columns; or anything with `__arrow_c_stream__`.
        format: What the source is. "files" is a folder whose metadata files are ignored, "frames" one whose
            sub-folders each hold a video's pictures, and "list" is one path a line.
        names: The columns' names, in place of a header's.
        header: Whether the manifest has a header.
        delimiter: What parts the cells. " " stands for any run of spaces and tabs.
        decimal: The decimal mark.
        classes: The class names in the order of their labels, so that a split which lacks a class does not
            shift the others.
        columns: The columns to keep. Shards and tables do not read the others.
        root: What relative paths resolve against. By default the folder, the manifest's folder, or for a
            list or a dict the working directory.
        version: That of a pack, or of a Delta, Iceberg or Hudi table. By default the latest.
        follow: A `Loader` takes the newest version of the pack or table at the start of each epoch.
        storage: Endpoints and credentials, for the source and for its media. By default those of the
            environment.

    Raises:
        DataError: The source is missing, damaged or ambiguous.
        StorageError: A store failed.
        ImportError: The table's format needs a library that is not installed.
    """
    class_names, column_names = texts_in("classes", classes), texts_in("columns", columns)
    root = None if root is None else os.fsdecode(root)
    if isinstance(version, bool) or not isinstance(version, str | numbers.Integral | None):
        raise TypeError(f"version must be a number or text, not {type(version).__name__}")
    pinned = None if version is None else str(version)
    if flag("follow", follow) and version is not None:
        raise ValueError("give version= or follow=True, not both; load_state_dict() finds a state's version")
    if isinstance(source, Iterator) and not hasattr(source, "__arrow_c_stream__"):
        source = list(source)
    stores = native_storage(storage_among(source) if storage is None else storage)

    shards = shards_in(source, format)
    if shards is not None or isinstance(source, str | os.PathLike):
        if header is not None and not isinstance(header, bool):
            raise TypeError(f"header must be True or False, not {header!r}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        for option, value in {"format": format, "delimiter": delimiter}.items():
            if not isinstance(value, str | None):
                raise TypeError(f"{option} must be text, not {type(value).__name__}")

        needed = column_names and class_names and [*column_names, "class", "label", "cls"]
        tables: list[Table] = []
        formats: list[str] = []

        def read(format: str, folder: str, files: list[str], home: str) -> _core.Dataset:
            tables.append(
                Table(folder, files, home, stores, pinned, needed or column_names, root is not None)
            )
            formats.append(format)
            return read_table(format, tables[-1])

        for_text = texts_in("names", names), header, delimiter, decimal
        options = _core.OpenOptions(format, *for_text, class_names, column_names, root, pinned, stores, read)
        with listing_columns(tables):
            if isinstance(source, str | os.PathLike):
                data = Dataset(_core.Dataset.open(os.fsdecode(source), options), [stores])
            else:
                data = Dataset(_core.Dataset.open_shards(shards or [], options), [stores])
        if not follow:
            return data
        if data.version is None or not isinstance(source, str | os.PathLike):
            raise ValueError(f"{_FOLLOWED}, and this source has no version")
        if not tables:
            location, formats = _folder_of_pack(os.fsdecode(source)), ["pack"]
            newest = functools.partial(_newest_of_pack, location, stores)
        elif tables[0].files:
            raise ValueError(
                "follow=True needs an Iceberg table's folder, since a metadata file never changes"
            )
        else:
            location, newest = tables[0].folder, functools.partial(newest_version, formats[0], tables[0])
        # Absolute, since the working directory may change.
        same: dict[str, Any] = {"root": None if root is None else data.root, "storage": stores}
        same |= {"format": formats[0], "classes": class_names, "columns": column_names}
        again = functools.partial(open, location, **same)
        return data._following(Source(_core.without_secrets(location), stores, again, newest))

    if follow:
        raise ValueError(f"{_FOLLOWED}, but the source is a {type(source).__name__}")
    for_files = {
        "format": format,
        "names": names,
        "header": header,
        "delimiter": delimiter,
        "decimal": decimal,
        "version": version,
    }
    for option, given in for_files.items():
        if given is not None:
            raise ValueError(
                f"{option}= is for files and folders, but the source is a {type(source).__name__}"
            )
    native = _dataset_of(source, root or "")
    if column_names is not None:
        native = native.select(column_names)
    if class_names is not None:
        native = native.with_classes(class_names)
    return Dataset(native.with_storages([stores]), [stores])


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of each dataset in turn. Each keeps its root, and `sources` tells where a row came from.

    Where a dataset lacks a column, text is empty and numbers are NaN. Labels are not renumbered: open the
    datasets with the same `classes` to make them agree.
    """
    parts = list(datasets) if is_ordered(datasets) else None
    if parts is None or not all(isinstance(part, Dataset) for part in parts):
        raise TypeError("concat takes a list of Datasets")
    if any(part.follows for part in parts):
        step = Step(_concat_of, [part._recipe or part for part in parts])
        return concat([part.pinned() for part in parts])._following(step)
    # Sources that are reached in the same way share one storage, and with it a loader's cache.
    storages: list[Storage] = []
    for own in (storage for part in parts for storage in part._storages):
        storages.append(next((other for other in storages if other._options == own._options), own))
    return Dataset(_core.Dataset.concat([part._native for part in parts]).with_storages(storages), storages)


def _folder_of_pack(source: str) -> str:
    location = source if is_url(source) else str(pathlib.Path(source).absolute())
    return re.sub(r"(/stoker-pack\.json|/+)(?=$|\?)", "", location, count=1)


def _newest_of_pack(location: str, storage: Storage) -> str:
    # None is found if the pack is gone, or may no longer be read. Opening it says which.
    return str(
        _core.latest_pack_version(location, storage) or open(location, storage=storage._options).version
    )


def _concat_of(*datasets: Dataset) -> Dataset:
    return concat(datasets)


def texts_in(option: str, values: Iterable[str] | None) -> list[str] | None:
    if values is None:
        return None
    texts = list(values) if is_ordered(values) else None
    if texts is None or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{option} must be a list of texts")
    return [str(text) for text in texts]


def shards_in(source: object, format: str | None) -> list[str] | None:
    """The files, if the source is a list of shards and not of media."""
    if not isinstance(source, list | tuple) or not source:
        return None
    if format is None and isinstance(source[0], str | os.PathLike) and _holds_only_shards(source[0]):
        format = "parquet"  # Any of the three.
    is_shard = _SHARD.search if format is None else lambda _: format in ("tar", "parquet", "arrow")
    if all(isinstance(path, str | os.PathLike) and is_shard(os.fsdecode(path)) for path in source):
        return list(map(os.fsdecode, source))
    return None


def _holds_only_shards(folder: StrPath) -> bool:
    """Whether it is a local folder with shards and no media, unlike a folder of frames."""
    found = False
    for _, _, names in os.walk(os.fsdecode(folder)):
        if any(re.search(MEDIA_NAME, name) for name in names):
            return False
        found = found or any(map(_SHARD.search, names))
    return found


def _dataset_of(source: object, root: str) -> _core.Dataset:
    if isinstance(source, Dataset):
        raise TypeError("the source is a Dataset already")
    if isinstance(source, Mapping):
        names = texts_in("the keys", list(source)) or []
        return _core.Dataset.from_columns([(name, column_of(name, source[name])) for name in names], root)
    # A pandas Series would need pyarrow for its stream.
    is_table = getattr(source, "ndim", 2) != 1
    if is_table and hasattr(source, "__arrow_c_stream__"):
        return _core.from_arrow(source, root)
    for attribute, remedy in _REMEDIES.items():
        if hasattr(source, attribute):
            raise TypeError(f"Stoker does not read a {type(source).__name__}; pass {remedy}")
    if hasattr(source, "columns") or hasattr(source, "column_names"):
        raise TypeError(f"Stoker does not read a {type(source).__name__}; pass its columns as a dict")
    if not is_ordered(source):
        raise TypeError(f"source must be a path, a list of paths or a dict, not {type(source).__name__}")
    paths = column_of("path", source)
    if not paths.holds_media():
        raise TypeError("a list must hold paths or bytes, not numbers")
    return _core.Dataset.from_columns([("path", paths)], root)
