"""A job cut into parts that pickle, each for one task on another machine."""

import dataclasses
import io
import math
import os
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._dataset import Dataset
from stoker._pack.job import COLUMN, ROW, Job, write_shards
from stoker._storage import KEY_VARIABLES, PLACE_VARIABLES, Storage

_MOST_FILES = 16_384  # As in a shard.
PARTS_PER_SLOT = 3  # So that one slow part does not leave the others idle for long.
# Cells that are in memory travel with their part, and Spark refuses tasks above 128 MiB.
MOST_PICKLED_BYTES = 32 << 20
# A source that is itself a pack has all its inventory in the pickle of any row.
_MOST_REPEATED_BYTES = 1 << 20


class Parts:
    """Runs of neighbouring files, with about a shard's worth of originals in each.

    Attributes:
        settings: What all parts have in common.
        whole_source: If it is not None, the parts hold no rows of their own, and need this.
        sizes: The files in each of `pickles`.
    """

    def __init__(self, job: Job, slots: int) -> None:
        self._data = Dataset(job.data._native.select(job.media), job.data._storages)
        tasks = job.tasks.copy()
        kept = self._data.columns
        tasks[:, COLUMN] = np.array([kept.index(n) if n in kept else -1 for n in job.data.columns])[
            tasks[:, COLUMN]
        ]
        by_bytes = math.ceil(job.estimate_bytes() / max(job.request.shard_bytes, 1))
        count = min(len(tasks), max(by_bytes, math.ceil(len(tasks) / _MOST_FILES), PARTS_PER_SLOT * slots))

        self.settings = pickled((job.dest, dataclasses.replace(job.request, media=None, progress=None)))
        self.whole_source: bytes | None = None
        repeated = len(pickled(self._data.take(tasks[:1, ROW])))
        if repeated > _MOST_REPEATED_BYTES and len(whole := pickled(self._data)) < repeated * count / 2:
            self.whole_source = whole
        parts = [part for run in np.array_split(tasks, count) for part in self._parts_of(run)]
        self.pickles = [payload for payload, _ in parts]
        self.sizes = [size for _, size in parts]

    def _parts_of(self, tasks: NDArray[np.int64]) -> Iterator[tuple[bytes, int]]:
        own, data = tasks.copy(), None
        if self.whole_source is None:
            rows, own[:, ROW] = np.unique(tasks[:, ROW], return_inverse=True)
            data = self._data.take(rows)
        payload = pickled((data, own))
        if len(payload) <= MOST_PICKLED_BYTES or tasks[0, ROW] == tasks[-1, ROW]:
            yield payload, len(tasks)
        else:
            for half in np.array_split(tasks, 2):
                yield from self._parts_of(half)


def write_part(settings: bytes, part: bytes, whole_source: bytes | None, threads: int) -> bytes:
    """Returns a receipt for `Job.record`."""
    dest, request = pickle.loads(settings)
    data, tasks = pickle.loads(part)
    data = data if whole_source is None else pickle.loads(whole_source)
    return write_shards(data, tasks, dest, dataclasses.replace(request, threads=threads))


def pickled(value: object) -> bytes:
    from pyspark.cloudpickle import CloudPickler  # It also takes a lambda as `credentials`.

    class ForExecutors(CloudPickler):  # type: ignore[misc]
        def reducer_override(self, part: object) -> Any:
            if isinstance(part, Storage):
                return Storage, (_with_environment(part._options),)
            return super().reducer_override(part)

    ForExecutors(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def _with_environment(options: dict[str, Any]) -> dict[str, Any]:
    """Executors do not inherit the variables by which this process reaches its stores."""
    has_identity = options.get("anonymous") or {"access_key", "credentials", "profile"} & options.keys()
    has_keys = os.environ.get("AWS_ACCESS_KEY_ID") and os.environ.get("AWS_SECRET_ACCESS_KEY")
    found = {
        name: next(filter(None, map(os.environ.get, variables)), None)
        for name, variables in PLACE_VARIABLES.items()
    }
    if has_keys and not has_identity:
        found |= {name: os.environ.get(variable) or None for name, variable in KEY_VARIABLES.items()}
    return found | options
