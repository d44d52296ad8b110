"""What runs in Stoker's process."""

import importlib
import time
from collections.abc import Sequence
from typing import Any

import stoker as sk
from racing.process import loaded_ffmpeg
from racing.stream import StreamPlan, measure_stream, skip

# A new loader's first batches pay for its threads, decoders and buffers.
WARM_UP_BATCHES = 3

Field = sk.Video | sk.Image


def versions() -> dict[str, str]:
    return {"version": sk.__version__, "ffmpeg": loaded_ffmpeg()}


def choices_in(batch: sk.Batch, field: Field) -> list[list[float]]:
    """What tells one draw from another: each clip's frames, or each image's box."""
    info = batch.info["video"]
    return (info.box if isinstance(field, sk.Image) else info.frames).tolist()


def cpu_time(
    field: Field, paths: Sequence[str], batch_size: int, count: int, seed: int
) -> tuple[float, list[list[float]]]:
    """CPU seconds a sample, of all threads, and the choices, for `count` rows after the warm-up."""
    # With memory to spare it would start costly samples early, and do timed work before the clock starts.
    with _loader(field, paths, batch_size=batch_size, threads=1, memory=0, seed=seed) as loader:
        batches = iter(loader)
        skip(batches, WARM_UP_BATCHES)
        start = time.process_time()
        choices = [one for _ in range(count // batch_size) for one in choices_in(next(batches), field)]
        return (time.process_time() - start) / count, choices


def stream_seconds(field: Field, paths: Sequence[str], batch_size: int, threads: int, seed: int) -> float:
    """The time from an epoch's first batch to its last."""
    with _loader(field, paths, batch_size=batch_size, threads=threads, seed=seed) as loader:
        batches = iter(loader)
        skip(batches, 1)
        start = time.perf_counter()
        skip(batches, len(loader) - 1)
        return time.perf_counter() - start


def epoch_seconds(field: Field, paths: Sequence[str], plan: StreamPlan) -> float:
    start = time.perf_counter()
    with _loader(field, paths, batch_size=plan.batch_size, threads=plan.cores) as loader:
        skip(iter(loader), len(loader))
        return time.perf_counter() - start


def stream(field: Field, paths: Sequence[str], plan: StreamPlan) -> dict[str, float]:
    importlib.import_module("torch")
    options = {"batch_size": plan.batch_size, "threads": plan.cores, "framework": "torch"}
    return measure_stream(lambda: iter(_loader(field, paths, **options)), plan)


def _loader(field: Field, paths: Sequence[str], **options: Any) -> sk.Loader:
    return sk.Loader(sk.open(list(paths)), {"video": field}, **options)
