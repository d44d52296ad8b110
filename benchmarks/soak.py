"""Long runs. The exit status is 1 if any check fails.

By itself: whether memory and open files stay flat over many epochs, and over many distinct files.

With --minutes: a program reads good and bad files from MinIO through a proxy that makes trouble. It is killed
at random moments, and resumes from its last save. Each epoch must hold each good row once, each batch must be
that of a local run without faults, and two long lives must stay flat. It is paced to leave the machine free.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import stoker as sk
from soaking.consumer import SABOTAGE
from soaking.files import ENCODINGS, encode
from soaking.growth import growth, reading

VIDEO = sk.Video("path", sk.Clip(4, stride=2), [sk.RandomResizedCrop(112), sk.Flip()], dtype="float32")


def write_files(folder: Path, count: int) -> list[Path]:
    """The last two are bad, so that failures are soaked too."""
    folder.mkdir()
    for name, codec in ENCODINGS.items():
        encode("128x96", 1, *codec, folder / name)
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
            readings += [reading() for _ in loader]
            loader.state_dict()
        if {error.row for error in loader.errors} != {len(paths) - 2, len(paths) - 1}:
            raise SystemExit(f"the wrong rows failed: {loader.errors[:5]}")
    title = f"{len(paths):,} files, {epochs} epochs, {loader.threads} threads"
    return not growth(title, readings, spare_files=loader.threads)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--epochs", type=int, default=50, help="over 400 files")
    parser.add_argument("--files", type=int, default=20_000, help="for one epoch")
    faults = parser.add_argument_group("faults, kills and resumes")
    faults.add_argument("--minutes", type=float, help="how long; three are enough to meet every fault")
    faults.add_argument("--look-ahead", type=int, metavar="K", help="the cache's epochs")
    faults.add_argument("--step-seconds", type=float, default=0.8, help="the pause after each batch")
    faults.add_argument("--seed", type=int, default=0, help="of the faults and the kills")
    faults.add_argument("--sabotage", choices=SABOTAGE, help="goes wrong on purpose, to show a check fail")
    args = parser.parse_args()
    if args.minutes is None and (args.look_ahead or args.sabotage):
        parser.error("--look-ahead and --sabotage need --minutes")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that MinIO is stopped.
    flat = True
    with tempfile.TemporaryDirectory(prefix="stoker-soak-") as folder:
        os.environ["STOKER_CACHE_DIR"] = str(Path(folder, "cache"))
        if args.minutes is not None:
            from soaking.faults import soak_with_faults  # Only this needs MinIO and botocore.

            return int(not soak_with_faults(args, Path(folder)))
        for name, files, epochs in [("epochs", 400, args.epochs), ("files", args.files, 1)]:
            paths = write_files(Path(folder, name), files)
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
                flat &= fresh_process.submit(soak, paths, epochs).result()
    return int(not flat)


if __name__ == "__main__":
    sys.exit(main())
