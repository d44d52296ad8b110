"""The steps around `stoker.pack(spark=)`, as the programs of `stoker job spark` call them."""

import contextlib
import dataclasses
import json
import math
import os
import pickle
import re
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._dataset import Dataset, StrPath
from stoker._dataset import open as open_dataset
from stoker._errors import DataError, Error, StorageError
from stoker._locations import is_remote
from stoker._media_names import SUFFIXES
from stoker._pack.job import Job, Request
from stoker._pack.parts import MOST_PICKLED_BYTES, PARTS_PER_SLOT, pickled
from stoker._pack.report import errors_as_dicts
from stoker._pack.spark import check_spark, context_of, run_tasks, slots_of
from stoker._pipeline import filters
from stoker._storage import Storage, StorageOptions, native_storage
from stoker._wording import counted

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = ["Sifted", "check", "sift", "write_report"]

_FACTS = ("frames", "fps", "duration", "height", "width")
_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}
_MOST_ROWS_PER_TASK = 4096
_ROWS_CHECKED = 8
# A check's task holds its slot for this long, so that a quick executor does not take the others' tasks.
_HOLD_SECONDS = 1.0
_TENSOR_FILE = re.compile(rf"\.({'|'.join(SUFFIXES['tensor'])})\b", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Sifted:
    """What `sift` made of a dataset. `str()` says it in words.

    Attributes:
        data: The rows that were kept, with the columns that they had.
        rows: How many there were before.
        dropped: How many rows were the first to fail each condition, by its words.
        unreadable: The rows that a probing condition dropped, since their files cannot be read.
        media: Of the kept rows' files: quantiles of frames, fps, duration, height and width.
    """

    data: Dataset
    rows: int
    dropped: dict[str, int]
    unreadable: list[DataError]
    media: dict[str, dict[str, float]]

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON."""
        counts = {"rows": self.rows, "rows_kept": len(self.data), "dropped": self.dropped}
        return counts | {"unreadable": errors_as_dicts(self.unreadable), "media": self.media}

    def __str__(self) -> str:
        reasons = [f"{count:,} fail '{words}'" for words, count in self.dropped.items() if count]
        if self.unreadable:
            reasons.append(f"{len(self.unreadable):,} cannot be read, such as {self.unreadable[0]}")
        return "; ".join([f"{len(self.data):,} of {counted(self.rows, 'row')} kept", *reasons])


def sift(
    session: "SparkSession",
    data: Dataset,
    conditions: Sequence[Mapping[str, Any]] = (),
    *,
    describe: str | None = None,
) -> Sifted:
    """Keeps the rows that a pipeline file's `filter` would. Cells are tested here, and files on executors.

    Args:
        session: Runs the probes as its tasks.
        data: From `stoker.open`.
        conditions: As in a pipeline file. One that probes and names no column takes `describe`.
        describe: A column of media, whose kept files are probed for `Sifted.media`. None is probed twice.

    Raises:
        ValueError: A condition is wrong, or does not suit the columns.
        Error: No row is left, Spark failed, or executors cannot read what the driver can.
    """
    check_spark(session)
    data = data.pinned()
    tests = [_condition(given, describe) for given in conditions]
    seen: dict[str, tuple[NDArray[np.intp], Dataset]] = {}
    with context_of(session) as context:

        def probe(rows: NDArray[np.intp], column: str) -> Dataset:
            seen[column] = rows, _probe(context, _only(data, [column]).take(rows), column)
            return seen[column][1]

        sifting = filters.sift(data, tests, probe=probe)
        media = {}
        if describe is not None:
            if describe not in seen:
                probe(np.flatnonzero(sifting.kept), describe)
            rows, facts = seen[describe]
            media = _distributions(facts.filter(sifting.kept[rows] & (facts["error"] == "")))
    dropped = dict.fromkeys(map(str, tests), 0)
    for test, count in zip(tests, sifting.dropped, strict=True):
        dropped[str(test)] += count
    sifted = Sifted(data.filter(sifting.kept), len(data), dropped, sifting.unreadable, media)
    if not len(sifted.data):
        raise Error(f"there is nothing to pack: {sifted}")
    return sifted


def _condition(given: Mapping[str, Any], column: str | None) -> filters.Condition:
    arguments: dict[str, Any] = {"is_" if name == "is" else name: value for name, value in given.items()}
    if arguments.get("probe") and arguments.setdefault("column", column) is None:
        raise ValueError(f"the condition {dict(given)} needs a column to probe")
    try:
        return filters.Condition(**arguments)
    except TypeError as error:
        raise ValueError(f"{dict(given)} is no condition: {error}") from None


def _only(data: Dataset, columns: Sequence[str]) -> Dataset:
    return Dataset(data._native.select(list(columns)), data._storages)


def _probe(context: Any, data: Dataset, column: str) -> Dataset:
    """The columns that `Dataset.probe` adds."""
    if not len(data):
        return data.probe(column)
    count = min(
        len(data), max(math.ceil(len(data) / _MOST_ROWS_PER_TASK), PARTS_PER_SLOT * slots_of(context))
    )
    parts = [part for rows in np.array_split(np.arange(len(data)), count) for part in _parts(data, rows)]
    results = run_tasks(context, "stoker: probing", _probe_part, [(payload, column) for _, payload in parts])

    # An executor that lacks a mount must not pass for a run of bad files.
    suspects = {
        int(rows[bad[0]]): (host, facts["error"][bad[0]])
        for (rows, _), (host, facts) in zip(parts, results, strict=True)
        if len(bad := np.flatnonzero(facts["error"] != ""))
    }
    for row, own in zip(suspects, data.take(list(suspects)).probe(column)["error"], strict=True):
        if not own:
            raise _unreachable(*suspects[row], filters.place_of(data, row, column))
    return open_dataset({name: _joined([facts[name] for _, facts in results]) for name in results[0][1]})


def _joined(parts: list[NDArray[Any]]) -> Any:
    """Where cells are lists, a part whose lists have one length has a second axis."""
    if all(part.ndim == 1 and part.dtype != object for part in parts):
        return np.concatenate(parts)
    return [cell for part in parts for cell in part.tolist()]


def _parts(data: Dataset, rows: NDArray[np.intp]) -> Iterator[tuple[NDArray[np.intp], bytes]]:
    payload = pickled(data.take(rows))
    if len(payload) <= MOST_PICKLED_BYTES or len(rows) == 1:
        yield rows, payload
    else:
        for half in np.array_split(rows, 2):
            yield from _parts(data, half)


def _probe_part(payload: bytes, column: str, cores: int) -> tuple[str, dict[str, NDArray[Any]]]:
    data: Dataset = pickle.loads(payload)
    # Threads that wait for a server need no core, and Stoker's own number is for those.
    probed = data.probe(column, threads=None if is_remote(filters.place_of(data, 0, column)) else cores)
    return socket.gethostname(), {name: probed[name] for name in (*_FACTS, "error")}


def _unreachable(host: str, reason: str, place: str) -> Error:
    return Error(f"the executor {host} cannot read {place} ({reason}), though the driver can")


def _distributions(facts: Dataset) -> dict[str, dict[str, float]]:
    found = {}
    for name in _FACTS:
        numbers = np.asarray(facts._native.column(name).items().values(), np.float64)
        if len(numbers := numbers[numbers > 0]):
            quantiles = np.quantile(numbers, list(_QUANTILES.values()), method="nearest").round(3)
            found[name] = dict(zip(_QUANTILES, quantiles.tolist(), strict=True))
    return found


def check(
    session: "SparkSession",
    data: Dataset,
    dest: StrPath,
    columns: Sequence[str] = ("path",),
    settings: Mapping[str, Any] | None = None,
    *,
    storage: StorageOptions | Mapping[str, Any] | None = None,
) -> list[str]:
    """Proves that the executors can pack `data` into `dest`, and returns the names of their hosts.

    One task for each slot checks Stoker's version and the encoder, opens a few files, reads what the driver
    wrote at `dest`, and writes there. What was written is removed.

    Args:
        session: Executors that it has yet to start are not asked.
        data: From `stoker.open`.
        dest: A folder or a URL that is new, empty or a pack.
        columns: Those that hold the media.
        settings: The arguments that `stoker.pack` will get.
        storage: For `dest`. By default the data's.

    Raises:
        Error: It names the host and the cause. For a store, it is a StorageError.
    """
    check_spark(session)
    if not len(data):
        raise Error("there is nothing to pack: the data has no rows")
    store = data._storages[0] if storage is None else native_storage(storage)
    sample = data.pinned().take(np.linspace(0, len(data) - 1, min(len(data), _ROWS_CHECKED), dtype=np.int64))
    expected = {column: sample.probe(column)["error"].tolist() for column in columns}
    for column, errors in expected.items():
        place = filters.place_of(sample, 0, column)
        if all(errors) and not _TENSOR_FILE.search(f"{place} .{column}"):
            raise Error(
                f"the driver reads none of {counted(len(errors), 'file')}, such as {place}: {errors[0]}"
            )
    request = _request(settings or {}, store)
    # It refuses a folder that holds something else, or a pack with other settings. Its path is a whole one.
    dest = Job(sample, os.fsdecode(dest), request).dest

    mark = _core.join_location(dest, f".stoker-check-{secrets.token_hex(8)}")  # A pack overlooks such names.
    payload = pickled((sample, expected, request, mark))
    with context_of(session) as context:
        _write(store, mark, b"driver")
        try:
            # Until an executor has come, the slots are not known.
            context.parallelize([0], 1).map(int).collect()
            hosts = run_tasks(context, "stoker: checking", _check_executor, [(payload,)] * slots_of(context))
        finally:
            _remove(store, mark)
    return sorted(set(hosts))


def _request(settings: Mapping[str, Any], storage: Storage) -> Request:
    own: dict[str, Any] = {name: settings.get(name) for name in ("short_side", "stride", "quality", "media")}
    policies: dict[str, Any] = {"append": True, "on_error": "skip", "on_changed": "skip", "max_errors": 1.0}
    return Request(
        form=settings.get("as_"),
        threads=1,
        shard_bytes=2**29,
        storage=storage,
        progress=None,
        **own,
        **policies,
    )


def _check_executor(payload: bytes, cores: int) -> str:
    start, host = time.monotonic(), socket.gethostname()
    sample, expected, request, mark = pickle.loads(payload)
    for column, known in expected.items():
        for row, error in enumerate(sample.probe(column, threads=cores)["error"]):
            if error and error != known[row]:
                raise Error(f"the source is out of reach: {filters.place_of(sample, row, column)}: {error}")
    with tempfile.TemporaryDirectory() as folder:
        Job(sample, os.path.join(folder, "pack"), request)  # It looks for an encoder.
    try:
        request.storage.open(mark).read()
    except DataError as error:
        raise Error(f"the destination is not the driver's, or may not be read: {error}") from None
    _write(request.storage, own := f"{mark}-{secrets.token_hex(8)}", b"executor")
    _remove(request.storage, own)
    time.sleep(max(0, start + _HOLD_SECONDS - time.monotonic()))
    return host


def write_report(
    report: Mapping[str, Any], path: StrPath, *, storage: StorageOptions | Mapping[str, Any] | None = None
) -> None:
    """Writes JSON to a file or a URL, whole or not at all. A driver's own disk is gone after its job."""
    _write(native_storage(storage), os.fsdecode(path), json.dumps(report, indent=2).encode() + b"\n")


def _write(storage: Storage, location: str, content: bytes) -> None:
    with contextlib.closing(storage.create(location, None, len(content))) as sink:
        sink.write(np.frombuffer(content, np.uint8))
        sink.commit()


def _remove(storage: Storage, location: str) -> None:
    with contextlib.suppress(DataError, StorageError):  # Packing needs no right to delete.
        storage.remove(location)
