"""What runs in Stoker's process."""

import importlib
import time
from collections.abc import Sequence
from typing import Any

import stoker as sk
from racing.process import loaded_ffmpeg
from racing.stream import StreamPlan, measure_stream, skip

# A new loader's first samples pay for its threads, decoders and buffers.
WARM_UP_SAMPLES = 3


def versions() -> dict[str, str]:
    return {"version": sk.__version__, "ffmpeg": loaded_ffmpeg()}


def cpu_time(video: sk.Video, paths: Sequence[str], count: int, seed: int) -> tuple[float, list[list[int]]]:
    """CPU seconds a sample, of all threads, and the frames, for `count` rows after the warm-up."""
    # With memory to spare it would start costly samples early, and do timed work before the clock starts.
    with _loader(video, paths, threads=1, memory=0, seed=seed) as loader:
        batches = iter(loader)
        skip(batches, WARM_UP_SAMPLES)
        start = time.process_time()
        frames = [next(batches).info["video"].frames[0].tolist() for _ in range(count)]
        return (time.process_time() - start) / count, frames


def stream_seconds(video: sk.Video, paths: Sequence[str], batch_size: int, threads: int, seed: int) -> float:
    """The time from an epoch's first batch to its last."""
    with _loader(video, paths, batch_size=batch_size, threads=threads, seed=seed) as loader:
        batches = iter(loader)
        skip(batches, 1)
        start = time.perf_counter()
        skip(batches, len(loader) - 1)
        return time.perf_counter() - start


def epoch_seconds(video: sk.Video, paths: Sequence[str], plan: StreamPlan) -> float:
    start = time.perf_counter()
    with _loader(video, paths, batch_size=plan.batch_size, threads=plan.cores) as loader:
        skip(iter(loader), len(loader))
        return time.perf_counter() - start


def stream(video: sk.Video, paths: Sequence[str], plan: StreamPlan) -> dict[str, float]:
    importlib.import_module("torch")
    options = {"batch_size": plan.batch_size, "threads": plan.cores, "framework": "torch"}
    return measure_stream(lambda: iter(_loader(video, paths, **options)), plan)


def _loader(video: sk.Video, paths: Sequence[str], **options: Any) -> sk.Loader:
    return sk.Loader(sk.open(list(paths)), {"video": video}, **options)
