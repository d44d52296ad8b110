"""What a training pod asks for, from a dry run of its pipeline."""

import importlib.util
import json
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import stoker as sk
from stoker import _core
from stoker._fields import Field
from stoker._wording import byte_size
from stoker.cli.bench import peak_memory_bytes
from stoker.cli.feed import Feed, endless
from stoker.cli.job.portable import Portable
from stoker.cli.outcome import JobError, UsageError
from stoker.cli.progress import Progress
from stoker.cli.scan.survey import COLUMN, Split

GIB = 2**30
ASSUMED_STEP_MS = 250.0
SHARED_MEMORY_PER_RANK = GIB  # For NCCL and worker processes. A container's own /dev/shm has 64 MiB.
SCRATCH_BYTES = 2 * GIB  # For indexes and logs.
_MODEL_MEMORY_PER_RANK = 2 * GIB
_HEADROOM = 1.25
_UNMEASURED_CORES = 4
_UNMEASURED_MEMORY = GIB
_FILES_SAMPLED = 32
_LARGEST_UNASKED_CACHE = 100 * GIB


@dataclass(frozen=True)
class Measured:
    """Of one rank. `data_bytes` is the size of all media, if that is known."""

    cpu_ms_per_sample: float
    bytes_per_sample: float
    samples_per_batch: float
    peak_memory_bytes: float
    data_bytes: float | None = None

    @classmethod
    def from_bench(cls, path: Path) -> "Measured":
        try:
            facts = json.loads(path.read_bytes())
            figures = (
                float(facts["cpu_ms_per_sample"]),
                float(facts["stats"]["bytes_per_sample"] or 0),
                facts["samples"] / facts["batches"],
                float(facts["peak_memory_bytes"]),
            )
            if all(0 <= figure < 1e15 for figure in figures):
                return cls(*figures)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None
        except (ValueError, TypeError, KeyError, ArithmeticError):
            pass
        raise UsageError(f"{path}: this is not what `stoker bench PIPELINE --json` prints")


def _loader(pipeline: Portable, forgiving: bool) -> sk.Loader:
    """Without the cache, which would hide what the store must give, and without what only the cluster has."""
    file = pipeline.file
    overrides: dict[str, Any] = {"data": pipeline.data, "rank": 0, "world_size": 1, "cache": None}
    if file.uses_gpu:
        overrides["device"] = "cpu"
    if lacks_framework := importlib.util.find_spec(file.framework) is None:
        overrides["framework"] = "numpy"
    fields = {name: _for_this_machine(field, lacks_framework) for name, field in file.fields.items()}
    if fields != file.fields:  # A mistake in an overridden key would lose its line.
        overrides["fields"] = fields
    return file.loader(**overrides, **({"on_error": "skip"} if forgiving else {}))


def _for_this_machine(field: Field, lacks_framework: bool) -> Field:
    if isinstance(field, sk.Video):
        field = replace(field, decoder="cpu")
    if lacks_framework and isinstance(field, sk.Video | sk.Image) and field.dtype == "bfloat16":
        field = replace(field, dtype="float16")  # Of the same size, and NumPy has it.
    return field


def try_a_batch(pipeline: Portable) -> None:
    """Raises what the pipeline would, but for a few bad files."""
    with _loader(pipeline, forgiving=True) as loader:
        _first_batch(loader, endless(loader, pipeline.path))


def _first_batch(loader: sk.Loader, feed: Feed) -> None:
    try:
        next(info for _, info in feed if len(info.rows))
    except JobError as error:
        raise JobError(f"{error}: {loader.errors[0]}" if loader.errors else error) from None


def dry_run(pipeline: Portable, seconds: float, forgiving: bool) -> Measured:
    with Progress() as progress, _loader(pipeline, forgiving) as loader:
        progress.show(0, "a dry run: waiting for the first batch")
        feed = endless(loader, pipeline.path)
        _first_batch(loader, feed)
        start, cpu_start = time.monotonic(), time.process_time()
        sizes: list[int] = []
        while not any(sizes) or time.monotonic() - start < seconds:
            sizes.append(len(next(feed)[1].rows))
            progress.show((time.monotonic() - start) / seconds, "a dry run")
        cpu_ms = 1000 * (time.process_time() - cpu_start)
        read = loader.stats()["bytes_per_sample"] or 0
    return Measured(cpu_ms / sum(sizes), read, max(sizes), peak_memory_bytes(), _media_bytes(pipeline))


def _media_bytes(pipeline: Portable) -> float:
    """From evenly spaced files of each column that a field reads."""
    assert pipeline.data is not None
    total = 0.0
    for column in pipeline.media_columns:
        files: sk.Dataset = Split(pipeline.path, pipeline.data, column).files()
        sample = files.take(np.linspace(0, len(files) - 1, min(len(files), _FILES_SAMPLED), dtype=np.int64))
        found: Any = _core.scan_files(sample._native, COLUMN, False, None, lambda done: None)
        total += float(np.mean(found["bytes"])) * len(files)
    return total / pipeline.share


@dataclass(frozen=True)
class Requests:
    """Of one pod. `basis` says where they come from."""

    cores: float
    memory_bytes: int
    cache_bytes: int
    bytes_per_second: float | None
    basis: list[str]


def requests_for(
    pipeline: Portable, measured: Measured | None, ranks: int, step_ms: float | None, is_remote: bool
) -> Requests:
    cores, memory, bandwidth = float(_UNMEASURED_CORES), float(_UNMEASURED_MEMORY), None
    basis = ["Nothing was measured, so the requests are guesses."]
    if measured:
        rate = measured.samples_per_batch * 1000 / (step_ms or ASSUMED_STEP_MS)
        cores, memory = _HEADROOM * rate * measured.cpu_ms_per_sample / 1000, measured.peak_memory_bytes
        bandwidth = ranks * rate * measured.bytes_per_sample
        step = f"{step_ms:g} ms" if step_ms else f"{ASSUMED_STEP_MS:g} ms (assumed: give --step-ms)"
        basis = [
            f"In a dry run, a sample took {measured.cpu_ms_per_sample:.3g} ms of CPU and read "
            f"{byte_size(measured.bytes_per_sample)}; the process peaked at {byte_size(memory)}.",
            f"At a step of {step}, each rank takes {rate:.4g} samples a second.",
        ]
    memory += pipeline.loader_memory + _MODEL_MEMORY_PER_RANK + SHARED_MEMORY_PER_RANK
    cache = _cache_bytes(pipeline, measured) if is_remote or pipeline.cache_epochs > 1 else 0
    # One more core for each rank's training loop.
    return Requests(math.ceil(ranks * (cores + 1)), whole_gib(ranks * memory), cache, bandwidth, basis)


def _cache_bytes(pipeline: Portable, measured: Measured | None) -> int:
    """A shuffle brings every file to every node in time, so each wants room for all."""
    if measured is None or measured.data_bytes is None or pipeline.cache_epochs > 1:
        return pipeline.cache_bytes or 0
    wanted = whole_gib(_HEADROOM * measured.data_bytes)
    if pipeline.cache_bytes:
        return min(wanted, pipeline.cache_bytes)
    return wanted if wanted <= _LARGEST_UNASKED_CACHE else 0


def whole_gib(size: float) -> int:
    return math.ceil(size / GIB) * GIB
