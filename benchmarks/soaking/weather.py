"""A real S3 server behind a proxy that makes trouble."""

import collections
import contextlib
import dataclasses
import random
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[2] / "tests/python"))
from fault_proxy import RESET, FaultProxy, Request, s3_error
from s3_server import running_s3

# The share of requests that meets each.
_FAULTS = {
    "throttled": 0.02,
    "server error": 0.01,
    "reset": 0.01,
    "cut short": 0.01,
    "slow": 0.01,
    "silent": 0.005,
}
KINDS = (*_FAULTS, "in an outage")
# An outage outlasts the retries, so that it reaches the program.
_PATIENCE = {"retries": 4, "timeout": 2}
_OUTAGE_SECONDS = 15
_SECONDS_BETWEEN_OUTAGES = (20, 120)


class Weather:
    """A rule for the proxy. `counts` has the requests by their fate."""

    def __init__(self, seed: int) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self._random, self._lock = random.Random(seed), threading.Lock()
        self._outage_end, self._next_outage = 0.0, time.monotonic() + _SECONDS_BETWEEN_OUTAGES[0]

    def _fate(self) -> str:
        if (now := time.monotonic()) > self._next_outage:
            self._outage_end = now + _OUTAGE_SECONDS
            self._next_outage = self._outage_end + self._random.uniform(*_SECONDS_BETWEEN_OUTAGES)
        if now < self._outage_end:
            return "in an outage"
        return self._random.choices([*_FAULTS, "served"], [*_FAULTS.values(), 1 - sum(_FAULTS.values())])[0]

    def __call__(self, request: Request) -> Any:
        with self._lock:
            fate, share = self._fate(), self._random.random()
            if fate == "cut short" and request.method == "HEAD":
                fate = "served"
            self.counts[fate] += 1
        match fate:
            case "throttled":
                return s3_error(503, "SlowDown")
            case "server error":
                return s3_error(500, "InternalError")
            case "reset" | "in an outage":
                return RESET
            case "cut short":
                reply = request.forward()
                return dataclasses.replace(reply, cut_at=int(share * len(reply.body)))
            case "slow":
                time.sleep(share * _PATIENCE["timeout"])
            case "silent":
                time.sleep(2 * _PATIENCE["timeout"])
        return request.forward()


@contextlib.contextmanager
def troubled_store(files: Path, home: Path, weather: Weather) -> Iterator[tuple[str, dict[str, Any]]]:
    """Gives the URL of a copy of the folder `files`, and the `storage=` that reaches it through the proxy."""
    home.mkdir()
    with running_s3(home) as s3, FaultProxy(s3.port) as proxy:
        proxy.rule, proxy.requests = weather, collections.deque(maxlen=0)
        yield s3.upload(files), {**s3.storage, **_PATIENCE, "endpoint": proxy.endpoint}
