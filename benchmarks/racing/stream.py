"""Wall-clock speed and memory of a stream of batches, measured alike for Stoker and the peers."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class StreamPlan:
    """A stream's parts: warm-up, timed, watched for memory, and a tail that keeps all cores busy."""

    cores: int
    batch_size: int
    timed_per_core: int

    @property
    def samples(self) -> int:
        return self.cores * self.batch_size * (self.timed_per_core + 3)


def measure_stream(start: Callable[[], Iterator[object]], plan: StreamPlan) -> dict[str, float]:
    """Call with all imports done: neither their time nor their memory counts."""
    idle_bytes = _memory_bytes()
    begun = time.perf_counter()
    batches = start()
    skip(batches, 1)
    first_batch = time.perf_counter() - begun
    skip(batches, plan.cores - 1)

    timed = plan.cores * plan.timed_per_core
    begun = time.perf_counter()
    skip(batches, timed)
    seconds = time.perf_counter() - begun

    # Reading the page tables takes milliseconds, so memory is watched only once the clock has stopped.
    consumer = threading.Thread(target=skip, args=(batches, plan.cores))
    consumer.start()
    peak_bytes = _memory_bytes()
    while consumer.is_alive():
        consumer.join(0.02)
        peak_bytes = max(peak_bytes, _memory_bytes())
    return {
        "samples_per_second": timed * plan.batch_size / seconds,
        "first_batch_seconds": first_batch,
        "peak_memory_bytes": peak_bytes - idle_bytes,
    }


def skip(batches: Iterator[object], count: int) -> None:
    for _ in range(count):
        next(batches)


def _memory_bytes() -> int:
    """Of this process and its children. Proportional set sizes count a shared page once."""
    pid = os.getpid()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    total = 0
    for process in [pid, *children]:
        lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
        total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total * 1024
