"""How long a very large manifest takes to open and to give its first shuffled batch, and in how much memory.

Only the files of that batch exist, so the batch cannot depend on any other. Each format is measured in a
fresh process. The exit status is 1 if one misses the target of 10 s and 1.5 GB.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import stoker as sk

MOST_SECONDS = 10
MOST_BYTES = 1.5e9
CLASSES = 700
BATCH_SIZE = 8
LINES = {
    "csv": ("path,label\n", "{},{}\n"),
    "spaces": ("", "{} {}\n"),
    "jsonl": ("", '{{"path": "{}", "label": {}}}\n'),
}


def path_of(row: int) -> str:
    """A name in the style of Kinetics, 58 characters long."""
    return f"train/action_of_class_{row % CLASSES:03}/clip_{row:09}_000120_000130.mp4"


def write_manifest(path: Path, form: str, rows: int) -> None:
    header, line = LINES[form]
    with path.open("w") as out:
        out.write(header)
        out.writelines(line.format(path_of(row), row % CLASSES) for row in range(rows))


def write_first_batch(folder: Path, rows: int) -> None:
    """The order depends only on the seed and the number of rows, so a table of numbers foretells it."""
    with sk.Loader(
        sk.open({"row": np.arange(rows)}), {"row": "row"}, batch_size=BATCH_SIZE, shuffle=True
    ) as loader:
        first = next(iter(loader))["row"].tolist()
    video = folder / "video.mp4"
    pattern = ["-f", "lavfi", "-i", "testsrc2=size=568x320:rate=30:duration=4"]
    subprocess.run(["ffmpeg", "-v", "error", *pattern, video], check=True)
    for row in first:
        (folder / path_of(row)).parent.mkdir(parents=True, exist_ok=True)
        (folder / path_of(row)).hardlink_to(video)


def measure(manifest: Path, rows: int) -> dict[str, float]:
    start = time.perf_counter()
    data = sk.open(manifest)
    opened = time.perf_counter()
    fields = {"video": sk.Video("path", sk.Clip(16, stride=4), [sk.RandomResizedCrop(224)]), "label": "label"}
    with sk.Loader(data, fields, batch_size=BATCH_SIZE, shuffle=True) as loader:
        batch = next(iter(loader))
        delivered = time.perf_counter()
    if len(data) != rows or not np.array_equal(batch["label"], batch.info.rows % CLASSES):
        raise SystemExit(f"{manifest} was misread")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"open": opened - start, "batch": delivered - opened, "peak": peak}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--formats", nargs="+", choices=LINES, default=list(LINES))
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure, args.rows)))
        return 0

    missed = False
    print(f"{args.rows:,} rows\nformat   file MB   open s   first batch s   peak MB")
    with tempfile.TemporaryDirectory() as folder:
        write_first_batch(Path(folder), args.rows)
        manifest = Path(folder, "train.txt")
        for form in args.formats:
            write_manifest(manifest, form, args.rows)
            command = [sys.executable, __file__, "--rows", str(args.rows), "--measure", str(manifest)]
            cache = {"STOKER_CACHE_DIR": str(Path(folder, "cache", form))}
            result = json.loads(subprocess.check_output(command, env=os.environ | cache))
            met = result["open"] < MOST_SECONDS and result["peak"] < MOST_BYTES
            missed |= not met
            megabytes = manifest.stat().st_size / 1e6
            print(
                f"{form:<6} {megabytes:9.0f} {result['open']:8.1f} {result['batch']:15.2f}",
                f"{result['peak'] / 1e6:9.0f}{'' if met else '   misses the target'}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
