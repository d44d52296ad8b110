"""Loaders' counters, served to Prometheus."""

import errno
import itertools
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoker import _core
from stoker._arguments import whole
from stoker._loader import Loader

if TYPE_CHECKING:
    from prometheus_client import Metric

_PREFIX = "stoker_loader_"
_RECENT_SECONDS = 60
_MAX_LOCAL_RANKS = 64
_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_VERDICTS = ("model", "storage", "decode", "transform", "python", "transfer")

# By name: the key of stats(), and the help.
_COUNTERS = {
    "batches": ("batches", "Batches delivered."),
    "samples": ("samples", "Samples delivered."),
    "errors": ("errors", "Failures to read a sample."),
    "read_bytes": ("read_bytes", "Bytes read from storage or the cache."),
    "network_bytes": ("network_bytes", "Bytes received from servers."),
    "requests": ("requests", "HTTP requests sent."),
    "retries": ("retries", "HTTP requests sent again after a failure."),
    "cache_hit_bytes": ("cache_hit_bytes", "Bytes read that the cache had."),
    "cache_miss_bytes": ("cache_miss_bytes", "Bytes read that the cache lacked."),
    "indexes_built": ("indexes_built", "Files that had to be indexed."),
    "frames_decoded": ("frames_decoded", "Pictures decoded for samples."),
    "frames_delivered": ("frames_delivered", "Frames written into samples."),
    "gil_wait_seconds": ("gil_wait_seconds", "Time that threads waited to enter a Python function."),
}
# Only of a loader whose cache has epochs.
_LOOK_AHEAD_COUNTERS = {
    "hit_clips": "Clips that the cache had ready.",
    "miss_clips": "Clips that were decoded when they were due.",
    "made_clips": "Clips made for later epochs.",
    "no_room_clips": "Clips that the cache or its disk had no room for.",
    "written_bytes": "Bytes of the clips made for later epochs.",
    "cpu_seconds": "CPU time spent on clips for later epochs.",
}
# Only of a loader that has a GPU.
_GPU_COUNTERS = {
    "transfer_bytes": "Bytes copied to the GPU.",
    "nvdec_clips": "Clips that NVDEC decoded.",
    "nvdec_fallback_clips": "Clips that were asked of NVDEC and decoded on the CPU.",
    "cufile_bytes": "Bytes of tensors read through cuFile.",
    "staged_bytes": "Bytes of tensors read through pinned host memory.",
}
_GPU_GAUGES = {
    "utilization": "The share of the last minute in which the GPU ran any kernel.",
    "memory_bytes": "Stoker's memory on the GPU.",
    "pinned_bytes": "Host memory that Stoker has pinned for the GPU.",
}
_GAUGES = {
    "demand_samples_per_second": "The rate that the model asked for, in the last minute.",
    "supply_samples_per_second": "The rate that the loader could give, in the last minute.",
    "free_cores": "This rank's share of the idle cores, in the last minute.",
    "threads": "Threads that decode.",
    "epoch": "The epoch of the latest batch.",
}
_OTHERS = {
    "loop_seconds": ("counter", "The training loop's time: in the model, waiting, paused or starting up."),
    "stage_seconds": ("counter", "Threads' time in each stage: on a core, asleep or waiting for a core."),
    "batch_latency_seconds": ("histogram", "How long the training loop waited for a batch."),
    "verdict": ("gauge", "1 for what limited training in the last minute."),
    "data_info": ("gauge", "The version of the data."),
}


class MetricsServer:
    """What `serve_metrics` returns. It serves until `close`, or the end of its `with` block or the process.

    Attributes:
        port: Where it listens.
        url: Of the metrics.
    """

    def __init__(self, server: Any) -> None:
        self._server = server
        host, self.port = server.server_address[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}/metrics"
        self._process = os.getpid()

    def close(self) -> None:
        """Stops serving, and frees the port."""
        if os.getpid() == self._process:  # A child of fork() has no thread to wait for.
            self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> "MetricsServer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def serve_metrics(
    loaders: Loader | Mapping[str, Loader],
    *,
    port: int = 9410,
    host: str | None = None,
    job: str | None = None,
) -> MetricsServer:
    """Serves loaders' counters to Prometheus, from a thread. It needs the `prometheus` extra.

    Args:
        loaders: One, which is labelled "train", or several by name.
        port: That of the machine's first rank, and the others count on from it. 0 takes any that is free.
        host: The address to listen on: by default STOKER_METRICS_HOST, or else 127.0.0.1. There is no
            authentication.
        job: The label that tells runs apart. By default STOKER_JOB, Slurm's name for the job, or else
            the script's.
    """
    named = dict(loaders) if isinstance(loaders, Mapping) else {"train": loaders}
    if not named or not all(isinstance(n, str) and isinstance(one, Loader) for n, one in named.items()):
        raise TypeError("loaders must be a Loader, or a dict of them by name")
    if not 0 <= whole("port", port) < 2**16:
        raise ValueError(f"port must be from 0 to 65535, not {port}")
    if host is None:
        host = os.environ.get("STOKER_METRICS_HOST") or "127.0.0.1"
    if not isinstance(host, str) or not host:
        raise ValueError(f"host must be an address, such as '127.0.0.1', not {host!r}")
    try:
        import prometheus_client
    except ImportError as error:
        raise ImportError("serving metrics needs prometheus-client: pip install prometheus-client") from error

    job = job or os.environ.get("STOKER_JOB") or os.environ.get("SLURM_JOB_NAME")
    job = job or Path(sys.argv[0]).stem.lstrip("-") or "stoker"
    registry = prometheus_client.CollectorRegistry()
    registry.register(_Collector(named, str(job)))  # type: ignore[arg-type, unused-ignore]
    ports = _ports(port, max(loader.world_size for loader in named.values()))
    for one in ports:
        try:
            return MetricsServer(prometheus_client.start_http_server(one, host, registry)[0])
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    taken = f"port {ports[0]} is" if len(ports) == 1 else f"ports {ports[0]} to {ports[-1]} are"
    raise OSError(errno.EADDRINUSE, f"metrics cannot be served on {host}: {taken} in use; give another port")


def _ports(first: int, world_size: int) -> range:
    if first == 0:
        return range(1)
    # Slurm numbers its tasks, and one task may start all the ranks.
    names = _LOCAL_RANK_VARIABLES[: -1 if os.environ.get("SLURM_NTASKS") != str(world_size) else None]
    local_rank = next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)
    if local_rank is not None:
        return range(first + local_rank, first + local_rank + 1)
    return range(first, min(first + min(world_size, _MAX_LOCAL_RANKS), 2**16))


class _Collector:
    """It holds only the loaders' monitors, so that a loader that is dropped still stops its threads."""

    def __init__(self, loaders: Mapping[str, Loader], job: str) -> None:
        self._watched = [
            ({"job": _label(job), "rank": str(loader.rank), "loader": _label(name)}, loader._monitor)
            for name, loader in loaders.items()
        ]

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import Metric

        kinds = {name: ("counter", text) for name, (_, text) in _COUNTERS.items()}
        kinds |= {name: ("gauge", text) for name, text in _GAUGES.items()} | _OTHERS
        kinds |= {f"look_ahead_{name}": ("counter", text) for name, text in _LOOK_AHEAD_COUNTERS.items()}
        kinds |= {f"gpu_{name}": ("counter", text) for name, text in _GPU_COUNTERS.items()}
        kinds |= {f"gpu_{name}": ("gauge", text) for name, text in _GPU_GAUGES.items()}
        families = {name: Metric(_PREFIX + name, text, kind) for name, (kind, text) in kinds.items()}
        for labels, monitor in self._watched:
            for name, suffix, more_labels, value in _series(monitor):
                families[name].add_sample(_PREFIX + name + suffix, labels | more_labels, value)
        optional = ("gpu_", "look_ahead_")
        yield from (
            family for name, family in families.items() if family.samples or not name.startswith(optional)
        )


def _series(monitor: _core.Monitor) -> Iterator[tuple[str, str, dict[str, str], float]]:
    measured = monitor.stats(None)
    run, recent = measured.as_dict(), monitor.stats(_RECENT_SECONDS).as_dict()
    for name, (key, _) in _COUNTERS.items():
        yield name, "_total", {}, run[key]
    for state in ("model", "wait", "paused", "startup"):
        yield "loop_seconds", "_total", {"state": state}, run[f"{state}_seconds"]
    for stage, state in itertools.product(run["stages"], ("cpu", "asleep", "core_wait")):
        yield (
            "stage_seconds",
            "_total",
            {"stage": stage, "state": state},
            run["stages"][stage][f"{state}_seconds"],
        )

    calls = 0
    for bound, count in measured.latency_buckets():
        calls += count
        if math.isinf(bound):
            yield "batch_latency_seconds", "_bucket", {"le": "+Inf"}, calls
        elif math.frexp(bound)[0] == 0.5 and 2**-13 <= bound <= 2**8:  # The powers of two.
            yield "batch_latency_seconds", "_bucket", {"le": repr(bound)}, calls
    yield "batch_latency_seconds", "_count", {}, calls
    yield "batch_latency_seconds", "_sum", {}, run["wait_seconds"]

    if ahead := run["look_ahead"]:
        for name in _LOOK_AHEAD_COUNTERS:
            yield f"look_ahead_{name}", "_total", {}, ahead[name]
    if gpu := run["gpu"]:
        for name in _GPU_COUNTERS:
            yield f"gpu_{name}", "_total", {}, gpu[name]
        for name in _GPU_GAUGES:
            if recent["gpu"][name] is not None:
                yield f"gpu_{name}", "", {}, recent["gpu"][name]

    for name in _GAUGES:
        if recent[name] is not None:
            yield name, "", {}, recent[name]
    for verdict in _VERDICTS:
        yield "verdict", "", {"verdict": verdict}, float(recent["verdict"] == verdict)
    yield "data_info", "", {"version": _label(run["data_version"] or "")}, 1


def _label(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()
