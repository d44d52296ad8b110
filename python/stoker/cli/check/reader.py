"""One reader of a rollout: it takes batches as fast as they come, and says what they cost."""

import contextlib
import ctypes
import json
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import stoker as sk
from stoker.cli import pipeline
from stoker.cli.check.gate import Facts
from stoker.cli.feed import Feed, endless

_REPORT_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


def readings(loader: sk.Loader, feed: Feed) -> Iterator[Facts]:
    """Running totals, each taken just after a batch."""
    samples, due = 0, 0.0
    for _, info in feed:
        samples += len(info.rows)
        if (now := time.monotonic()) < due:
            continue
        due = now + _REPORT_SECONDS
        stats, times = loader.stats(), os.times()
        stages = stats["stages"]
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        yield {
            "time": now,
            "samples": samples,
            "bytes": stats["read_bytes"],
            "cpu": times.user + times.system,
            "core_wait": sum(stage["core_wait_seconds"] for stage in stages.values()),
            "storage_wait": stages["storage"]["asleep_seconds"],
            "python_wait": stages["python"]["asleep_seconds"],
            "memory_bytes": resident,
            "threads": loader.threads,
        }


def main(argument: str, descriptor: int, parent: int) -> None:
    # The kernel ends it with its parent, even while a hook holds the GIL.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        return
    os.set_inheritable(descriptor, False)
    with contextlib.suppress(BrokenPipeError), open(descriptor, "w", buffering=1) as reports:
        try:
            with pipeline.resolve(argument)() as loader:
                for reading in readings(loader, endless(loader, argument)):
                    print(json.dumps(reading), file=reports)
        except Exception as error:
            message = " ".join(str(error).splitlines()) or type(error).__name__
            is_memory = isinstance(error.__cause__ or error, MemoryError)
            print(json.dumps({"error": message, "is_memory": is_memory}), file=reports)
