"""A run through S3 faults, bad files, kills and resumes."""

import argparse
import json
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stoker as sk
from soaking import consumer
from soaking.files import distinct_files
from soaking.growth import PARTS, growth
from soaking.ledger import Ledger
from soaking.weather import KINDS, Weather, troubled_store

# Shares of the run: short lives, and then one that is long enough to show a leak.
_PHASES = [(0.15, 0.3), (0.15, 0.3), (0.1, 0)]
_LONGEST_SHORT_LIFE_SECONDS = 30
_LONGEST_WAIT_SECONDS = 45
_FILES_OF_EACH_KIND = 40
_AMPLE_CACHE_BYTES = 1 << 28
# With the usual budget, a loader fetches many epochs of these tiny files at its start, and then little.
_SMALL_MEMORY, _USUAL_MEMORY, _SHARE_OF_USUAL = "8MiB", "2GiB", 0.1
_SHARE_OF_COLD = 0.3
_SPARE_FILES = 16  # Blocks of the cache that are being read or written.


class _Run:
    def __init__(self, ledger: Ledger, folder: Path, chance: random.Random) -> None:
        self.ledger, self._folder, self._chance = ledger, folder, chance
        self.kills = self.resumes = self.storage_errors = 0
        self.failures: list[str] = []
        self._longest_wait = self._waiting_since = 0.0

    def live(self, seconds: float, settings: dict[str, Any]) -> list[list[int]]:
        """Starts the consumer, kills it after about that long, and returns its readings."""
        (file := self._folder / "settings.json").write_text(json.dumps(settings))
        command = [sys.executable, "-m", consumer.__name__, file]
        paths = [Path(__file__).parents[1], Path(sk.__file__).parents[1]]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        readings: list[list[int]] = []
        with subprocess.Popen(command, bufsize=0, stdout=subprocess.PIPE, env=environment) as process:
            assert process.stdout
            self._waiting_since = time.monotonic()
            end = self._waiting_since + seconds
            try:
                while select.select([process.stdout], [], [], max(0, end - time.monotonic()))[0]:
                    if not (line := process.stdout.readline()):
                        process.wait()
                        break
                    self._note(json.loads(line), readings)
                    if time.monotonic() > end:
                        break
                # It mostly sleeps. Just after a batch, the loader is at work and a save may be under way.
                if self._chance.random() < 0.5 and select.select([process.stdout], [], [], 1)[0]:
                    time.sleep(self._chance.expovariate(1 / 0.005))
            finally:
                process.kill()
            for line in process.stdout:
                self._note(json.loads(line), readings)
        self._end_wait()
        if process.returncode == -signal.SIGKILL:
            self.kills += 1
        else:
            self.failures.append(f"the consumer ended by itself, with status {process.returncode}")
        return readings

    def _end_wait(self) -> None:
        self._longest_wait = max(self._longest_wait, time.monotonic() - self._waiting_since)
        self._waiting_since = time.monotonic()

    def _note(self, report: dict[str, Any], readings: list[list[int]]) -> None:
        if "batch" in report:
            self._end_wait()
            self.ledger.add(report["batch"])
            readings.append(report["reading"])
        elif "resumed_at" in report:
            self.ledger.resume(report["resumed_at"])
            self.resumes += report["resumed_at"] > 0
        else:
            self.storage_errors += 1

    def judge_growth(self, title: str, readings: list[list[int]]) -> None:
        if len(readings) < 2 * PARTS:
            self.failures.append("a long life gave too few batches to judge")
        else:
            self.failures += [f"{what} grew" for what in growth(title, readings, _SPARE_FILES)]

    def judge(self, weather: Weather) -> None:
        ledger = self.ledger
        lost, surplus = ledger.lost_and_surplus()
        rows = sum(len(batch["rows"]) for batch in ledger.batches)
        print(f"{self.kills} kills, {self.resumes} resumes, {self.storage_errors} StorageErrors")
        print("Requests:", ", ".join(f"{count:,} {fate}" for fate, count in weather.counts.most_common()))
        print(f"{rows:,} rows, {ledger.whole_epochs} whole epochs: {len(lost)} lost, {len(surplus)} too many")
        print(f"{ledger.compared:,} batches: {len(ledger.differing_steps)} differ from the reference")
        print(f"The longest wait for a batch was {self._longest_wait:.1f} s")
        if self._longest_wait > _LONGEST_WAIT_SECONDS:
            self.failures.append("the batches stopped for far longer than an outage")
        found = {
            "rows were lost (epoch, row)": lost,
            "rows came twice, or from a bad file (epoch, row)": surplus,
            "batches differ (step)": ledger.differing_steps,
        }
        self.failures += [f"{what}: {cases[:5]}" for what, cases in found.items() if cases]
        met = {
            "whole epoch": ledger.whole_epochs,
            "resume": self.resumes,
            "StorageError": self.storage_errors,
        }
        met |= {f"request that was {kind}": weather.counts[kind] for kind in KINDS}
        self.failures += [f"the run proves too little: it had no {what}" for what in met if not met[what]]


def _lives(seconds: float, chance: random.Random) -> Iterator[tuple[float, bool]]:
    """How long each lasts, and whether it is a long one."""
    for short_share, long_share in _PHASES:
        end = time.monotonic() + short_share * seconds
        while (left := end - time.monotonic()) > 0:
            yield chance.uniform(0.1, min(_LONGEST_SHORT_LIFE_SECONDS, max(left, 1))), False
        if long_share:
            yield long_share * seconds, True


def soak_with_faults(options: argparse.Namespace, folder: Path) -> bool:
    files = distinct_files(videos := folder / "videos", _FILES_OF_EACH_KIND)
    # With the first, the store is read in every epoch. With the second, the cache keeps all that it wants.
    sizes = [sum(file.stat().st_size for file in videos.iterdir()) // 2, _AMPLE_CACHE_BYTES]
    sizes_for_long_lives = iter(sizes)
    chance, weather = random.Random(options.seed), Weather(options.seed)
    print(f"{len(files.names)} files, of which {len(files.good)} are good; seed {options.seed}", flush=True)
    with (
        troubled_store(videos, folder / "minio", weather) as (url, storage),
        consumer.loader_of(sk.open([videos / name for name in files.names]), threads=1) as reference,
    ):
        expected = (consumer.contents(*pair) for pair in consumer.batches(reference))
        run = _Run(Ledger(files, expected), folder, chance)
        settings = {
            "locations": [f"{url}/{name}" for name in files.names],
            "storage": storage,
            "checkpoint": str(folder / "checkpoint.json"),
            "step_seconds": options.step_seconds,
            "sabotage": options.sabotage,
        }
        for seconds, is_long in _lives(60 * options.minutes, chance):
            size = next(sizes_for_long_lives) if is_long else chance.choice(sizes)
            cache = {"path": str(folder / f"cache-{size}"), "size": size}
            cache |= {"epochs": options.look_ahead} if options.look_ahead else {}
            # So kills meet caches that are being filled, and a long life has its busiest moment at its start.
            if is_long or chance.random() < _SHARE_OF_COLD:
                for kept in (cache["path"], os.environ["STOKER_CACHE_DIR"]):
                    shutil.rmtree(kept, ignore_errors=True)
            memory = _USUAL_MEMORY if not is_long and chance.random() < _SHARE_OF_USUAL else _SMALL_MEMORY
            requests = weather.counts.total()
            readings = run.live(seconds, settings | {"cache": cache, "memory": memory})
            if is_long:
                work = f"{len(readings):,} batches, {weather.counts.total() - requests:,} requests"
                title = f"A life of {seconds:.0f} s, {work}, cache {size / 1e6:.1f} MB"
                run.judge_growth(title, readings)
    run.judge(weather)
    print("\n".join(f"FAILED: {failure}" for failure in dict.fromkeys(run.failures)) or "Passed.")
    return not run.failures
