"""How soon the first batch comes at 90% of a very large epoch, beside a new start.

Each run is a fresh process, and they take turns. The exit status is 1 if the median resume takes more than a
tenth longer than the median new start, counted from the opened dataset.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import stoker as sk
from large_manifest import BATCH_SIZE, path_of, write_manifest

# More than a loader reads ahead of its first batch.
ROWS_ON_DISK = 2048


def prepare(manifest: Path, rows: int) -> dict[str, Any]:
    """Writes the manifest and the files at both places in the epoch. Returns the state at 90%."""
    write_manifest(manifest, "csv", rows)
    data = sk.open(manifest)
    # One step of a vast job gets there at once, and a state does not depend on the sizes.
    vast = sk.Loader(data, {"label": "label"}, shuffle=True, rank=0, world_size=rows * 9 // 10)
    states = [vast.state_dict()]
    next(iter(vast))
    states.append(vast.state_dict())

    video = manifest.with_name("video.mp4")
    pattern = ["-f", "lavfi", "-i", "testsrc2=size=568x320:rate=30:duration=4"]
    subprocess.run(["ffmpeg", "-v", "error", *pattern, video], check=True)
    for state in states:
        loader = sk.Loader(data, {"label": "label"}, batch_size=ROWS_ON_DISK, shuffle=True)
        loader.load_state_dict(state)
        for row in next(iter(loader)).info.rows.tolist():
            path = manifest.parent / path_of(row)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(video)
    return states[1]


def measure(manifest: Path, state: dict[str, Any] | None) -> dict[str, float]:
    # Every clip costs the same, wherever in the epoch it is.
    video = sk.Video("path", sk.Clip(16, stride=4, at="start"), [sk.Resize((224, 224))])
    start = time.perf_counter()
    data = sk.open(manifest)
    opened = time.perf_counter()
    with sk.Loader(data, {"video": video, "label": "label"}, batch_size=BATCH_SIZE, shuffle=True) as loader:
        if state:
            loader.load_state_dict(state)
        ready = time.perf_counter()
        next(iter(loader))
        delivered = time.perf_counter()
        if loader.state_dict()["done"] != [BATCH_SIZE + (state["done"][0] if state else 0)]:
            raise SystemExit("the loader is not where it should be")
    return {"open": opened - start, "loader": ready - opened, "batch": delivered - opened}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=7, help="of each kind")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(Path(args.measure[0]), json.loads(args.measure[1]))))
        return 0
    if args.rows < 10 * ROWS_ON_DISK:
        parser.error(f"--rows must be at least {10 * ROWS_ON_DISK}")

    runs: dict[str, list[dict[str, float]]] = {"new start": [], "resume": []}
    with tempfile.TemporaryDirectory(prefix="stoker-resume-") as folder:
        manifest = Path(folder, "train.csv")
        state = prepare(manifest, args.rows)
        for number in range(args.runs):
            for kind, results in runs.items():
                saved = json.dumps(state if kind == "resume" else None)
                cache = {"STOKER_CACHE_DIR": str(Path(folder, f"{kind} {number}"))}
                command = [sys.executable, __file__, "--measure", str(manifest), saved]
                results.append(json.loads(subprocess.check_output(command, env=os.environ | cache)))

    medians = {
        kind: {part: statistics.median(run[part] for run in results) for part in results[0]}
        for kind, results in runs.items()
    }
    print(f"{args.rows:,} rows, medians of {args.runs} runs")
    print("            open s   then: loader ready ms   first batch ms")
    for kind, times in medians.items():
        print(f"{kind:<10} {times['open']:7.2f} {1000 * times['loader']:23.1f} {1000 * times['batch']:16.1f}")
    ratio = medians["resume"]["batch"] / medians["new start"]["batch"]
    print(f"resume / new start: {ratio:.2f}")
    return int(ratio > 1.1)


if __name__ == "__main__":
    sys.exit(main())
