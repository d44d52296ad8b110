"""Whether memory and open files stay flat over many epochs, and over many distinct files.

Each run is cut into fifths, and the first is warm-up. The exit status is 1 if the last fifth has more open
files than the second beyond one for each thread, or its median memory is more than 5% above the second's.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import stoker as sk

# Containers that are indexed in different ways.
ENCODINGS = {
    "h264.mp4": ["-c:v", "libx264", "-g", "12"],
    "h264.ts": ["-c:v", "libx264", "-g", "12"],
    "vp9.webm": ["-c:v", "libvpx-vp9", "-g", "12"],
    "mpeg4.avi": ["-c:v", "mpeg4", "-bf", "2"],
}
VIDEO = sk.Video("path", sk.Clip(4, stride=2), [sk.RandomResizedCrop(112), sk.Flip()], dtype="float32")
PARTS = 5


def write_files(folder: Path, count: int) -> list[Path]:
    """The last two are bad, so that failures are soaked too."""
    folder.mkdir()
    source = ["-f", "lavfi", "-i", "testsrc2=size=128x96:rate=24:duration=1"]
    for name, codec in ENCODINGS.items():
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *source, *codec, folder / name], check=True)
    names = list(ENCODINGS)
    originals = [names[row % len(names)] for row in range(count - 2)]
    paths = [shutil.copyfile(folder / name, folder / f"{row}-{name}") for row, name in enumerate(originals)]
    (folder / "page.mp4").write_text("<html>Not found</html>")
    return [*paths, folder / "page.mp4", folder / "missing.mp4"]


def soak(paths: list[Path], epochs: int) -> bool:
    readings = []
    options = {"batch_size": 8, "shuffle": True, "on_error": "replace"}
    with sk.Loader(sk.open(paths), {"video": VIDEO}, **options) as loader:
        for _ in range(epochs):
            for _ in loader:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                readings.append((pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd"))))
            loader.state_dict()
        if {error.row for error in loader.errors} != {len(paths) - 2, len(paths) - 1}:
            raise SystemExit(f"the wrong rows failed: {loader.errors[:5]}")

    parts = [readings[len(readings) * i // PARTS : len(readings) * (i + 1) // PARTS] for i in range(PARTS)]
    memory = [statistics.median(size for size, _ in part) for part in parts]
    files = [max(count for _, count in part) for part in parts]
    flat = memory[-1] <= 1.05 * memory[1] and files[-1] <= files[1] + loader.threads
    print(f"{len(paths):,} files, {epochs} epochs, {loader.threads} threads: {'flat' if flat else 'GROWING'}")
    print("  median resident MB", *(f"{size / 1e6:7.1f}" for size in memory))
    print("  most open files   ", *(f"{count:7}" for count in files), flush=True)
    return flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=50, help="over 400 files")
    parser.add_argument("--files", type=int, default=20_000, help="for one epoch")
    args = parser.parse_args()
    flat = True
    with tempfile.TemporaryDirectory(prefix="stoker-soak-") as folder:
        os.environ["STOKER_CACHE_DIR"] = str(Path(folder, "cache"))
        for name, files, epochs in [("epochs", 400, args.epochs), ("files", args.files, 1)]:
            paths = write_files(Path(folder, name), files)
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
                flat &= fresh_process.submit(soak, paths, epochs).result()
    return int(not flat)


if __name__ == "__main__":
    sys.exit(main())
