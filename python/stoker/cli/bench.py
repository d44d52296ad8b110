"""Measure how fast a pipeline delivers batches, and whether a model would wait for it."""

import argparse
import dataclasses
import time
from pathlib import Path
from typing import Any

import stoker as sk
from stoker.cli import bench_page, html, pipeline, values
from stoker.cli.feed import endless
from stoker.cli.outcome import Outcome
from stoker.cli.progress import Progress

_WARM_UP_SHARE = 0.1
# With fewer, the work on batches that were made ahead distorts the figures.
_ENOUGH_BATCHES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pipeline.add_argument(parser)
    parser.add_argument(
        "--step-ms",
        type=values.positive,
        metavar="N",
        help="also feed a simulated model that takes N ms a batch",
    )
    parser.add_argument(
        "--seconds",
        type=values.positive,
        default=10.0,
        metavar="S",
        help="about how long to run (default: 10)",
    )
    html.add_argument(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    html.check_destination(arguments.html)
    build = pipeline.resolve(arguments.pipeline)
    with Progress() as progress:
        progress.show(0, "waiting for the first batch")
        start = time.perf_counter()
        with build() as loader:
            feed = _Feed(loader, arguments.pipeline, arguments.seconds, progress)
            feed.take()
            first_batch_seconds = time.perf_counter() - start
            feed.warm_up(arguments.seconds * _WARM_UP_SHARE)
            trace = loader.trace() if arguments.html else None
            # Speed is taken without the model: while one works, the loader spends CPU on batches to come.
            phase_seconds = arguments.seconds * (1 - _WARM_UP_SHARE) / (2 if arguments.step_ms else 1)
            facts = feed.measure_speed(phase_seconds)
            busy, last = None, facts["seconds"]
            if arguments.step_ms:
                busy, last = feed.measure_busy(phase_seconds, arguments.step_ms / 1000)
            stats = loader.stats(last)
            facts |= {
                "first_batch_seconds": first_batch_seconds,
                "peak_memory_bytes": peak_memory_bytes(),
                "step_ms": arguments.step_ms,
                "busy_share": busy,
                "rows": len(loader.data),
                "batch_size": loader.batch_size,
                "threads": loader.threads,
                "verdict": stats["verdict"],
                "advice": [dataclasses.asdict(advice) for advice in loader.advice(last)],
                "report": loader.report(last),
                "stats": stats,
            }
            if trace:
                bench_page.write(
                    arguments.html, arguments.pipeline, loader, facts, trace, feed.deliveries, last
                )
    return Outcome(facts, _describe(facts))


class _Feed:
    """Takes batches epoch after epoch, as a training loop does."""

    def __init__(self, loader: sk.Loader, name: str, total_seconds: float, progress: Progress) -> None:
        self._batches = endless(loader, name)
        self._total_seconds, self._progress = total_seconds, progress
        self._first_delivery: float | None = None
        self._delivered = 0
        self.deliveries: list[tuple[float, int]] = []  # When, and how many samples by then.

    def take(self) -> int:
        """Waits for a batch, and returns how many samples it held."""
        size = len(next(self._batches)[1].rows)
        self._delivered += size
        self.deliveries.append((time.monotonic(), self._delivered))
        self._first_delivery = self._first_delivery or time.perf_counter()
        share = (time.perf_counter() - self._first_delivery) / self._total_seconds
        self._progress.show(share, f"{self._delivered} samples")
        return size

    def warm_up(self, seconds: float) -> None:
        start = time.perf_counter()
        while time.perf_counter() - start < seconds:
            self.take()

    def measure_speed(self, seconds: float) -> dict[str, Any]:
        start, cpu_start = time.perf_counter(), time.process_time()
        samples = batches = 0
        while not samples or time.perf_counter() - start < seconds:
            samples += self.take()
            batches += 1
        elapsed, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        return {
            "samples_per_second": samples / elapsed,
            "cpu_ms_per_sample": 1000 * cpu_seconds / samples,
            "samples": samples,
            "batches": batches,
            "seconds": elapsed,
        }

    def measure_busy(self, seconds: float, step_seconds: float) -> tuple[float, float]:
        """The model's share of the time, and that time. It sleeps, as a host does while the GPU works."""
        time.sleep(step_seconds)  # The loader takes a first long step for a pause.
        self.take()
        start = time.perf_counter()
        steps, waited = 0, 0.0
        while not steps or time.perf_counter() - start < seconds:
            time.sleep(step_seconds)
            wait_start = time.perf_counter()
            self.take()
            waited += time.perf_counter() - wait_start
            steps += 1
        elapsed = time.perf_counter() - start
        return 1 - waited / elapsed, elapsed


def peak_memory_bytes() -> int:
    # getrusage's maximum would include the process that started this one.
    lines = Path("/proc/self/status").read_bytes().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(b"VmHWM:"))


def _describe(facts: dict[str, Any]) -> str:
    rows = [
        ("pipeline", f"rows {facts['rows']}, batch size {facts['batch_size']}, threads {facts['threads']}"),
        ("samples a second", f"{facts['samples_per_second']:.1f}"),
        ("CPU per sample", f"{facts['cpu_ms_per_sample']:.1f} ms"),
        ("first batch", f"{facts['first_batch_seconds']:.2f} s"),
        ("peak memory", f"{facts['peak_memory_bytes'] / 2**20:.0f} MiB"),
    ]
    if facts["busy_share"] is not None:
        rows.append(("model busy", f"{facts['busy_share']:.1%} with steps of {facts['step_ms']:g} ms"))
    rows.append(("verdict", facts["verdict"] or "none yet"))
    if facts["batches"] < _ENOUGH_BATCHES:
        rows.append(("batches timed", f"only {facts['batches']}, so all this is rough: give more --seconds"))
    return "\n".join(f"{name:<18}{value}" for name, value in rows) + f"\n\n{facts['report']}"
