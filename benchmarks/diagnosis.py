"""Holds a loader's verdicts and predicted gains against planted bottlenecks, and measures its counters' cost.

WORKLOADS is the folder that make_workloads.sh fills. The gains need two idle cores, and `cost` needs perf.
"""

import argparse
import collections
import contextlib
import functools
import http.server
import multiprocessing
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import stoker as sk

FLOATS: dict[str, Any] = {"dtype": "float32", "mean": 0.45, "std": 0.225}
CROP = [sk.RandomResizedCrop(224, scale=(0.3, 1)), sk.Flip()]
CLIP = sk.Video("path", sk.Clip(16, stride=4), CROP, **FLOATS)
SEGMENTS = sk.Video("path", sk.Segments(8), [sk.Resize(short_side=256), sk.Crop(224)], **FLOATS)
DENSE = sk.Video("path", sk.Clip(32, stride=2), [sk.RandomResizedCrop(160)])
FRAME = sk.Video("path", sk.At([0]), CROP)
IMAGE = sk.Image("path", CROP, **FLOATS)
LINK_BYTES_PER_SECOND = 4e6
ROUNDS = 3
# An upper bound: it takes in every other look at a clock, and the opening and closing of the data's files.
COUNTING = re.compile(
    r"stoker::(Meter|Recorder|TraceBuffer|CoreWatch|Tally|steady_seconds|rank_visit|.*Metered|.*count_clips)"
    r"|Stretch|vdso|clock_gettime|_clock::now|_sys_(openat|read|close)\b|__fput"
)


class SlowLink(http.server.BaseHTTPRequestHandler):
    """Serves ranges of files, one reply at a time, at the speed of a slow link."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    folder = Path()
    link = threading.Lock()

    def do_GET(self) -> None:
        whole = (self.folder / Path(self.path).name).read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(whole) - 1}"))
        body = whole[first : last + 1]
        if self.command == "GET":
            with self.link:
                time.sleep(len(body) / LINK_BYTES_PER_SECOND)
        self.send_response(206 if self.headers["Range"] else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{len(whole)}"')
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def behind_slow_link(folder: Path) -> Iterator[sk.Dataset]:
    SlowLink.folder = folder
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), SlowLink) as server:
        server.socket.listen(512)
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield sk.open(
                [f"http://127.0.0.1:{server.server_port}/{f.name}" for f in sorted(folder.iterdir())]
            )
        finally:
            process.kill()


class Run(NamedTuple):
    """`rate` is by the benchmark's own clock, for samples after the warm-up."""

    loader: sk.Loader
    rate: float
    advice: dict[str, sk.Advice]


def train(
    data: sk.Dataset,
    field: sk.Field,
    seconds: float,
    warm_up: float = 0,
    step: float = 0.002,
    trace: bool = False,
    **options: Any,
) -> Run:
    data.take(np.arange(min(len(data), 8))).probe()
    rows = data.take(np.arange(100_000) % len(data))
    options = {"batch_size": 2, "threads": 2, "shuffle": True} | options
    with sk.Loader(rows, {"x": field}, **options) as loader:
        if trace:
            loader.trace()
        start, times = time.perf_counter(), []
        for number, _ in enumerate(loader):
            if number > 0 and time.perf_counter() - start > warm_up:
                times.append(time.perf_counter())
            if len(times) > 4 and times[-1] - times[0] > seconds:
                break
            time.sleep(step)
        elapsed, samples = times[-1] - times[0], (len(times) - 1) * loader.batch_size
        advice = {one.change: one for one in loader.advice(last=elapsed + 0.05)}
    return Run(loader, samples / elapsed, advice)


def busy_python(sample: dict[str, Any], ctx: sk.Context) -> None:
    end = time.thread_time() + 0.08
    while time.thread_time() < end:
        pass


def verdicts(workloads: Path) -> None:
    small, large = sk.open(workloads / "short-gop"), sk.open(workloads / "720p")
    jitter = sk.Video("path", CLIP.frames, [sk.RandomResizedCrop(576), sk.ColorJitter(contrast=0.4, hue=0.1)])
    for planted in ("model", "storage", "decode", "transform", "python"):
        found = collections.Counter[str]()
        for seed in range(10):
            with behind_slow_link(workloads / "short-gop") as remote:
                data = {"storage": remote, "decode": large}.get(planted, small)
                options: dict[str, Any] = {"model": {"step": 0.4}, "python": {"map": busy_python}}.get(
                    planted, {}
                )
                loader = train(
                    data, jitter if planted == "transform" else CLIP, 1, seed=seed, **options
                ).loader
            found[loader.stats()["verdict"]] += 1
        print(f"{planted:<10}{dict(found)}\n{loader.report()}\n", flush=True)


def compare(
    name: str, change: str, before: Callable[[], Run], after: Callable[[dict[str, int]], Run]
) -> None:
    """In turns, and by medians, since a shared machine's speed drifts."""
    predicted, measured = [], []
    for _ in range(ROUNDS):
        first = before()
        if change not in first.advice:
            print(f"{name:<24}{change} is not advised: {first.loader.report()}", flush=True)
            return
        advice = first.advice[change]
        predicted.append(advice.gain)
        measured.append(after(advice.options).rate / first.rate)
    guess, gain = statistics.median(predicted), statistics.median(measured)
    print(
        f"{name:<24}{advice.options!s:<36}predicted {guess:.2f}, measured {gain:.2f} "
        f"({min(measured):.2f} to {max(measured):.2f}): {guess / gain - 1:+.0%}",
        flush=True,
    )


def threads(workloads: Path) -> None:
    def one(name: str, data: sk.Dataset, field: sk.Field, **options: Any) -> None:
        run = functools.partial(train, data, field, 2, 0.3, **options)
        compare(name, "threads", lambda: run(threads=1), lambda advised: run(**advised))

    small = sk.open(workloads / "320p")
    one("320p", small, CLIP)
    one("jpeg", sk.open(workloads / "jpeg"), IMAGE, batch_size=32)
    one("a hook that sleeps", small, FRAME, map=lambda sample, ctx: time.sleep(0.1))


def cache(workloads: Path) -> None:
    # Many fetches share the link, so batches come in bursts, and a rate takes a while to show.
    with tempfile.TemporaryDirectory() as scratch, behind_slow_link(workloads / "short-gop") as remote:
        run = functools.partial(train, remote, CLIP, batch_size=4)
        compare(
            "short-gop", "cache", lambda: run(12, 6), lambda _: run(2, 1.5, cache=sk.Cache(scratch, "1GB"))
        )


def pack(workloads: Path) -> None:
    def one(name: str, source: str, field: sk.Field) -> None:
        def packed(options: dict[str, Any]) -> Run:
            dest = Path(scratch, f"{source}{sorted(options.items())}")
            sk.pack(workloads / source, dest, measure=False, **options)
            return train(sk.open(dest), field, 1.5, 0.3, batch_size=4)

        compare(
            f"{source}, {name}",
            "pack",
            lambda: train(sk.open(workloads / source), field, 3, 1, batch_size=4),
            packed,
        )

    with tempfile.TemporaryDirectory() as scratch:
        for source in ("320p", "720p", "short-gop"):
            one("training clip", source, CLIP)
        one("segments", "720p", SEGMENTS)
        one("dense", "720p", DENSE)


def train_epochs(data: sk.Dataset, warm_up: int, timed: int, **options: Any) -> Run:
    with sk.Loader(data, {"x": CLIP}, batch_size=2, threads=2, shuffle=True, **options) as loader:
        for epochs in (warm_up, timed):
            start = time.perf_counter()
            for _ in range(epochs):
                for _ in loader:
                    time.sleep(0.002)
        elapsed = time.perf_counter() - start
        advice = {one.change: one for one in loader.advice(last=elapsed)}
    return Run(loader, timed * len(data) / elapsed, advice)


def look_ahead(workloads: Path) -> None:
    def one(source: Path, rows: int, scratch: str) -> None:
        def ahead(advised: dict[str, int]) -> Run:
            with tempfile.TemporaryDirectory() as folder:
                epochs = advised["epochs"]
                return train_epochs(data, 1, epochs, cache=sk.Cache(folder, advised["size"], epochs))

        files = sorted(source.iterdir())
        data = sk.open([shutil.copy(files[row % len(files)], f"{scratch}/{row}.mp4") for row in range(rows)])
        data.probe()
        compare(source.name, "look_ahead", lambda: train_epochs(data, 0, 1), ahead)

    with tempfile.TemporaryDirectory() as scratch:
        (plain := Path(scratch, "no B-frames")).mkdir()
        for file in (workloads / "320p").iterdir():
            subprocess.run(["ffmpeg", "-v", "error", "-i", file, "-bf", "0", plain / file.name], check=True)
        for source in (workloads / "320p", workloads / "720p", workloads / "short-gop", plain):
            one(source, 24 if source.name == "720p" else 48, scratch)


def profiled(source: str, trace: str) -> None:
    is_image = source.endswith("jpeg")
    field, size = (IMAGE, 32) if is_image else (CLIP, 8)
    train(sk.open(source), field, 4, trace=trace == "trace", batch_size=size)


def cost(workloads: Path) -> None:
    """The share of a profile's samples, the kernel's included, while the loader's threads run."""
    with tempfile.TemporaryDirectory() as scratch:
        sk.pack(workloads / "320p", f"{scratch}/pack", short_side=256, stride=4)
        for source in (workloads / "320p", Path(scratch, "pack"), workloads / "jpeg"):
            for mode in ("count", "trace"):
                profile = f"{scratch}/perf.data"
                record = ["perf", "record", "-q", "-g", "-e", "cpu-clock", "-F", "5000", "-o", profile]
                subprocess.run([*record, sys.executable, __file__, "profiled", source, mode], check=True)
                script = ["perf", "script", "-i", profile, "-F", "comm,ip,sym,dso", "--no-inline"]
                stacks = subprocess.check_output(script, text=True).strip().split("\n\n")
                working = [i for i, stack in enumerate(stacks) if stack.lstrip().startswith("stoker-loader")]
                stacks = stacks[working[0] : working[-1]]
                counting = sum(COUNTING.search(_down_to_user_code(stack)) is not None for stack in stacks)
                print(
                    f"{source.name:<6}{mode:<7}{counting / len(stacks):.2%} of {len(stacks)} samples",
                    flush=True,
                )


def _down_to_user_code(stack: str) -> str:
    """Frames beyond that need frame pointers, which the build leaves out."""
    frames = stack.strip().splitlines()[1:]
    return "\n".join(frames[: sum("[kernel" in frame for frame in frames) + 1])


def main() -> None:
    if sys.argv[1:2] == ["profiled"]:
        return profiled(*sys.argv[2:])
    parts = {part.__name__: part for part in (verdicts, threads, cache, pack, look_ahead, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("workloads", type=Path)
    arguments = parser.parse_args()
    return parts[arguments.part](arguments.workloads)


if __name__ == "__main__":
    main()
