"""Pack a dataset into large shards that are cheap to train on. Safe to interrupt, and to repeat."""

import argparse
import time
from typing import Any

import stoker as sk
from stoker._pack.report import errors_as_dicts
from stoker._storage import Storage
from stoker._wording import duration, listed_errors
from stoker.cli.outcome import Outcome, UsageError
from stoker.cli.pipeline import is_yaml, read_file
from stoker.cli.progress import Progress
from stoker.cli.stores import add_store_options, stopping_gently, storage_from

# A flag that is given replaces a pipeline file's setting.
_SETTINGS = (
    *("as_", "short_side", "stride", "quality", "media", "shard_size"),
    *("append", "on_changed", "on_error", "max_errors"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder, a manifest, shards, a table, a pack or a pipeline file")
    add("dest", metavar="DEST", help="a folder or a URL that is new, empty or a pack")
    add("--short-side", type=int, metavar="N", help="scale pictures down so that the shorter side is N")
    add("--stride", type=int, metavar="S", help="make clips at stride S cheaper still, in more space")
    add("--quality", type=float, metavar="Q", help="each video's least mean PSNR, in dB (default: 39)")
    add(
        "--as",
        dest="as_",
        choices=("video", "frames", "copy"),
        help="encode again (the default), store a JPEG for each frame, or keep the original bytes",
    )
    add("--estimate", action="store_true", help="pack a sample, and say what the whole job would give")
    add("--append", action="store_true", default=None, help="add the new files as a new version")
    add(
        "--on-error",
        choices=("raise", "skip", "keep"),
        help="with bad files: make no version (the default), leave their rows out, or store them as they are",
    )
    add(
        "--on-changed",
        choices=("raise", "add", "skip"),
        help="with --append, for rows that name the files of packed rows but differ (default: raise)",
    )
    add("--max-errors", type=float, metavar="SHARE", help="of the files (default: 0.05)")
    add("--media", action="append", metavar="COLUMN", help="a column that names files (default: detected)")
    add("--format", help="what SOURCE is, as for stoker.open (default: detected)")
    add("--root", help="what the relative paths in SOURCE resolve against")
    add("--threads", type=int, metavar="N", help="default: one for each core")
    add("--spark", action="store_true", help="write the shards as Spark tasks, as under spark-submit")
    add("--shard-size", metavar="SIZE", help="default: 512MiB")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    if not arguments.source or not arguments.dest:
        raise UsageError("SOURCE and DEST may not be empty")
    reader, writer = storage_from(arguments.source_option), storage_from(arguments.dest_option)
    try:
        with Progress() as progress, stopping_gently():
            progress.show(0, "reading the source, and looking for what is packed already")
            data, settings = _source(arguments, reader)
            settings |= {name: given for name in _SETTINGS if (given := getattr(arguments, name)) is not None}
            report = sk.pack(
                data,
                arguments.dest,
                **settings,
                estimate=arguments.estimate,
                threads=arguments.threads,
                spark=arguments.spark,
                storage=writer._options,
                progress=_ProgressLine(progress),
            )
    except sk.PipelineError:
        raise
    except ValueError as error:
        raise UsageError(error) from None
    except sk.DataError as error:
        if not (errors := getattr(error, "errors", None)):
            raise
        verdict = error.reason.removeprefix(f"{errors[0].reason}. ")
        facts = {"version": None, "failure": verdict, "errors": errors_as_dicts(errors)}
        return Outcome(facts, f"{verdict}:{listed_errors(errors)}", failed=True)
    return Outcome(report.to_dict(), str(report))


def _source(arguments: argparse.Namespace, reader: Storage) -> tuple[sk.Dataset, dict[str, Any]]:
    """The rows, and a pipeline file's settings."""
    source = arguments.source
    if not is_yaml(source):
        return sk.open(source, format=arguments.format, root=arguments.root, storage=reader._options), {}
    if arguments.format or arguments.root or arguments.source_option:
        raise UsageError(f"{source}: give a pipeline's format, root and storage under its data")
    file = read_file(source)
    return file.data(), dict(file.pack)


class _ProgressLine:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._first: tuple[float, float, int] | None = None

    def __call__(self, done: float, files: int, failed: int) -> None:
        if self._first is None or self._first[2] != files:
            self._first = time.monotonic(), done, files
        elapsed, advance = time.monotonic() - self._first[0], done - self._first[1]
        text = f"{int(done):,} of {files:,} files" + (f", {failed:,} bad" if failed else "")
        if advance > 0 and elapsed > 2:
            text += f", {duration(elapsed * (files - done) / advance)} left"
        self._progress.show(done / max(files, 1), text)
