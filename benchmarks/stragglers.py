"""How busy a model stays when 5% of the clips cost 20 times the rest, with batches in order.

Each loader is first run flat out, to find its capacity. A simulated model then asks for 85% of that, on the
same samples. The exit status is 1 if Stoker keeps it busy for less than 97% of the time.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import stoker as sk
from racing import peers
from racing.draws import Draw, draw
from racing.entrant import Entrant, describe
from racing.process import ContenderError, Process
from racing.workloads import WORKLOADS, Files
from straggling import paced_runs

SLOW_SHARE = 0.05
COST_RATIO = 20
TARGET = 0.97
QUICK_FRAMES = 16
# Eight frames across a file with one keyframe, so that the cost follows the file's length.
WORKLOAD = dataclasses.replace(WORKLOADS["uniform"], set_name="pair")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def encode(path: Path, frames: int) -> None:
    # Muted colours, since the peers' scalers differ too much from Stoker's on saturated ones.
    pattern = "testsrc2=size=568x320:rate=30,hue=s=0.2,noise=c0s=6:c0f=t"
    source = ["-f", "lavfi", "-i", pattern, "-frames:v", str(frames)]
    codec = ["-c:v", "libx264", "-preset", "veryfast", "-x264-params", "keyint=infinite:scenecut=0"]
    subprocess.run(["ffmpeg", "-nostdin", "-y", "-v", "error", *source, *codec, path], check=True)


def cost_seconds(path: Path, samples: int) -> float:
    data = sk.open([path])
    order = sk.Shuffle(epoch_size=samples + 3)
    with sk.Loader(data, {"video": WORKLOAD.video}, order=order, threads=1) as loader:
        times = [time.process_time() for _ in loader]
    return (times[-1] - times[2]) / samples


def encode_pair(folder: Path) -> tuple[Path, Path, float]:
    """A quick video, one whose length is fitted to the wanted cost, and the ratio that they have."""
    folder.mkdir()
    quick, slow, frames = folder / "quick.mp4", folder / "slow.mp4", QUICK_FRAMES * COST_RATIO
    encode(quick, QUICK_FRAMES)
    for _ in range(4):
        encode(slow, frames)
        ratio = float(np.median([cost_seconds(slow, 3) / cost_seconds(quick, 60) for _ in range(3)]))
        if COST_RATIO <= ratio < 1.15 * COST_RATIO:
            break
        frames = round(frames * 1.07 * COST_RATIO / ratio)
    return quick, slow, ratio


def link_rows(folder: Path, sources: Iterable[Path]) -> list[str]:
    """A path for each row, so that no two samples share a decode."""
    folder.mkdir()
    paths = []
    for row, source in enumerate(sources):
        paths.append(str(folder / f"{row}.mp4"))
        os.link(source, paths[-1])
    return paths


def best_peer(names: Sequence[str], quick: Draw, slow: Draw) -> tuple[str, dict, float] | None:
    """The peer and setting with the least CPU time on the mix, and its own ratio of slow to quick."""
    results = []
    for name in names:
        progress(f"trying the settings of {name}")
        with Process() as process:
            try:
                entrant = Entrant(name, process)
                entrant.tune(quick, [[slow, *[quick] * 19]])
                costs = entrant.cpu_time([quick] * 19), entrant.cpu_time([slow] * 2)
                mean = (1 - SLOW_SHARE) * costs[0] + SLOW_SHARE * costs[1]
                progress(f"  {1000 * mean:.1f} ms a sample with {describe(entrant.setting)}")
                results.append((mean, name, entrant.setting, costs[1] / costs[0]))
            except ContenderError as error:
                progress(f"{name} is left out: {error}")
    return min(results)[1:] if results else None


def show(name: str, ratio: float, result: paced_runs.Result) -> None:
    print(
        f"{name:<44} {ratio:10.1f} {result.capacity:11.1f} {result.demand:7.1%} {result.busy:11.1%}",
        flush=True,
    )


def main() -> int:
    ranked = [name for name in peers.PEERS if name not in peers.UNRANKED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200, help="timed steps in each run")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--peers", nargs="*", choices=ranked, default=ranked)
    parser.add_argument("--prefetch-factor", type=int, default=2, help="the DataLoader's; 2 is its default")
    parser.add_argument("--seed", type=int, default=0, help="settles which rows are slow")
    args = parser.parse_args()

    plan = paced_runs.Plan(args.cores, args.batch_size, args.steps)
    is_slow = np.random.default_rng(args.seed).permutation(plan.samples) < SLOW_SHARE * plan.samples
    with tempfile.TemporaryDirectory(prefix="stoker-stragglers-") as folder:
        scratch = Path(folder)
        os.environ["STOKER_CACHE_DIR"] = str(scratch / "cache")
        progress("encoding")
        *pair, ratio = encode_pair(scratch / WORKLOAD.set_name)
        paths = link_rows(scratch / "rows", (pair[slow] for slow in is_slow.tolist()))
        sk.open(paths).probe()  # So that both of Stoker's runs find the index warm.
        (scratch / "copies").mkdir()
        draws = draw(WORKLOAD, Files(WORKLOAD, scratch, scratch / "copies"), 2, seed=0)
        peer = best_peer(args.peers, *draws)

        print(f"{args.cores} cores, {args.steps} steps of {args.batch_size} samples")
        print(f"{'':<44} slow/quick   samples/s  demand  model busy")
        with Process() as process:
            ours = process.call(paced_runs.stoker, WORKLOAD.video, paths, plan, timeout=3600)
        show("Stoker", ratio, ours)
        if peer:
            name, setting, ratio = peer
            requests = [
                dataclasses.replace(draws[slow].request, path=path)
                for slow, path in zip(is_slow.tolist(), paths, strict=True)
            ]
            with Process() as process:
                run = paced_runs.torch_loader, name, setting, requests, plan, args.prefetch_factor
                theirs = process.call(*run, timeout=3600)
            show(f"DataLoader + {name}, prefetch_factor={args.prefetch_factor}", ratio, theirs)
            print(f"{name}: {describe(setting)}")
    return int(ours.busy < TARGET)


if __name__ == "__main__":
    sys.exit(main())
