"""Counts the instructions that picking frames with `fn(ctx)` adds to the training clip. Needs valgrind.

Both loaders make the same frames and crops. Each is run for one sample and for several, and the difference
leaves out the start-up.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

import stoker as sk


def make_clips(folder: str, count: int, starts: list[int] | None) -> list[int]:
    def pick(ctx: sk.Context) -> Any:
        # All the work of a real function, and then the start that the native sampler drew.
        ctx.rng.integers(ctx.info.frames - 60)
        return starts[ctx.index] + 4 * np.arange(16)

    def first_epoch_only(data: sk.Dataset, epoch: int, rng: np.random.Generator) -> list[list[int]]:
        return [[row] for row in range(count)] if epoch == 0 else []

    data = sk.open(folder)
    ops = [sk.RandomResizedCrop(224, scale=(0.3, 1)), sk.Flip()]
    frames = sk.Clip(16, stride=4) if starts is None else pick
    video = sk.Video("path", frames, ops, dtype="float32", mean=0.45, std=0.225)
    rows = data.take(np.arange(count) % len(data))
    with sk.Loader(rows, {"video": video}, order=first_epoch_only, threads=1, timeout=None) as loader:
        return [int(batch.info["video"].frames[0, 0]) for batch in loader]


def instructions(folder: str, count: int, starts: list[int] | None) -> int:
    with tempfile.NamedTemporaryFile() as profile:
        valgrind = [
            "valgrind",
            "--tool=cachegrind",
            "--cache-sim=no",
            f"--cachegrind-out-file={profile.name}",
        ]
        job = [sys.executable, __file__, folder, "--samples", str(count), "--make", json.dumps(starts)]
        result = subprocess.run(
            ["env", "PYTHONHASHSEED=0", "OPENBLAS_NUM_THREADS=1", *valgrind, *job],
            capture_output=True,
            text=True,
            check=True,
        )
    return int(re.findall(r"I\s+refs:\s+([\d,]+)", result.stderr)[0].replace(",", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the 320p set")
    parser.add_argument("--samples", type=int, default=7)
    parser.add_argument("--make", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder, count = arguments.folder, arguments.samples
    if arguments.make:
        make_clips(folder, count, json.loads(arguments.make))
        return
    starts = make_clips(folder, count, None)
    native, hooked = (
        (instructions(folder, count, given) - instructions(folder, 1, given)) / (count - 1)
        for given in (None, starts)
    )
    print(f"instructions a sample: Clip {native:,.0f}, fn(ctx) {hooked:,.0f}, {hooked / native - 1:+.2%}")


if __name__ == "__main__":
    main()
