"""What each of a loader's threads did, and when."""

import json
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from stoker import _core


class TraceEvent(NamedTuple):
    """A stretch of one thread's time.

    Attributes:
        name: A stage, or "gil"; on the caller's thread also "model", "pause" and "wait".
        thread: "caller", "worker 1", "fetcher 1" and so on.
        start: On the clock of `time.monotonic()`.
        seconds: Asleep or not.
        path: The file in hand, without a URL's secrets.
        row: The row in hand.
    """

    name: str
    thread: str
    start: float
    seconds: float
    path: str | None
    row: int | None


class Trace:
    """Records from `Loader.trace` until `stop`, or the end of its `with` block. Dropping it discards it.

    Attributes:
        events: Once it has stopped, in the order of their starts.
        dropped: How many older events there was no room for.
    """

    def __init__(
        self, monitor: _core.Monitor, path: str | os.PathLike[str] | None, max_events: int, rank: int
    ) -> None:
        self.events: list[TraceEvent] = []
        self.dropped = 0
        self._rank = rank
        self._path = None if path is None else Path(path).absolute()
        # Better now than after the run.
        if self._path is not None and not self._path.parent.is_dir():
            raise FileNotFoundError(f"{self._path}: the trace cannot be saved, since there is no such folder")
        if self._path is not None and self._path.is_dir():
            raise IsADirectoryError(f"{self._path}: the trace cannot be saved, since that is a folder")
        monitor.start_trace(max_events)
        self._monitor = monitor
        # Nothing else could stop it, and the loader could never be traced again.
        self._recording = weakref.finalize(self, _discard, monitor, os.getpid())
        self._recording.atexit = False  # An exit handler may still want to save it.

    def stop(self) -> None:
        """Fills `events`, and saves them if a path was given. Work that is still under way is left out."""
        if not self._recording.detach():
            return
        events, self.dropped = self._monitor.stop_trace()
        self.events = sorted(map(TraceEvent._make, events), key=lambda event: event.start)
        if self._path is not None:
            self.save(self._path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Stops, and writes Chrome's JSON trace format, which Perfetto opens."""
        self.stop()
        with open(path, "w", encoding="ascii") as file:
            file.write(f'{{"otherData": {{"dropped": {self.dropped}}}, "traceEvents": [')
            for number, record in enumerate(self._records()):
                file.write((",\n" if number else "\n") + json.dumps(record))
            file.write("\n]}\n")

    def __enter__(self) -> "Trace":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _records(self) -> Iterator[dict[str, Any]]:
        process = self._rank + 1  # Perfetto keeps 0 for the kernel.
        yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": f"rank {self._rank}"}}
        names = sorted({event.thread for event in self.events}, key=thread_order)
        numbers = {name: process * 10_000 + number for number, name in enumerate(names)}
        for name, number in numbers.items():
            yield {"ph": "M", "pid": process, "tid": number, "name": "thread_name", "args": {"name": name}}
        for event in self.events:
            # In whole microseconds, or rounding could make neighbours overlap, and Perfetto drop one.
            start, end = round(event.start * 1e6), round((event.start + event.seconds) * 1e6)
            if end == start:
                continue
            record = {"ph": "X", "pid": process, "tid": numbers[event.thread], "name": event.name}
            about = {"path": event.path and readable(event.path), "row": event.row}
            about = {key: value for key, value in about.items() if value is not None}
            yield record | {"ts": start, "dur": end - start, "args": about}


def readable(path: str) -> str:
    """With escapes for bytes that are not UTF-8, and for characters that a terminal would act on."""
    text = path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _discard(monitor: _core.Monitor, process: int) -> None:
    if os.getpid() == process:  # After fork(), the counters are the parent's.
        monitor.stop_trace()


def thread_order(name: str) -> tuple[int, int]:
    kind, _, number = name.partition(" ")
    return ("caller", "worker", "fetcher").index(kind), int(number or 0)
