"""What runs in the process of a loader that is timed epoch by epoch."""

import time
import zlib
from collections.abc import Iterator, Sequence

import stoker as sk
from racing.stoker_runs import Field

_runs: list[Iterator[tuple[float, list[int]]]] = []


def begin(field: Field, paths: Sequence[str], cache_folder: str | None, epochs: int, machines: int) -> None:
    """It is the only rank on the first of so many machines."""
    for path in paths:
        sk.VideoReader(path)  # Leaves its index in the cache.
    cache = sk.Cache(cache_folder, "100GB", epochs=epochs) if cache_folder else None
    data = sk.open(list(paths))
    options = {"shuffle": True, "threads": 1, "memory": 0, "rank": 0, "world_size": machines}
    _runs.append(_epochs(sk.Loader(data, {"video": field}, cache=cache, **options)))


def epoch() -> tuple[float, list[int]]:
    """The next epoch's CPU seconds, of all threads, and its batches' checksums."""
    return next(_runs[-1])


def _epochs(loader: sk.Loader) -> Iterator[tuple[float, list[int]]]:
    start = time.process_time()
    while True:
        checksums = []
        for batch in loader:
            before = time.thread_time()
            checksums.append(zlib.crc32(batch["video"].data))
            start += time.thread_time() - before
        _wait_for_rest()
        end = time.process_time()
        yield end - start, checksums
        start = end


def _wait_for_rest() -> None:
    """The loader goes on into the next epoch, and must not do so beside another contender."""
    while True:
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.001:
            return
