"""Copy a file or a folder between any two stores. Safe to interrupt, and to repeat."""

import argparse
import time

from stoker._copy import Copy
from stoker._core import without_secrets
from stoker._locations import is_s3
from stoker._wording import byte_size, listed_errors
from stoker.cli.outcome import Outcome, UsageError
from stoker.cli.progress import Progress
from stoker.cli.stores import add_store_options, stopping_gently, storage_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a file or a folder, by path or URL")
    parser.add_argument("dest", metavar="DEST", help="where the file, or what is in the folder, goes")
    parser.add_argument("--threads", type=int, default=32, metavar="N", help="files at once (default: 32)")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.threads < 1:
        raise UsageError(f"--threads must be at least 1, not {arguments.threads}")
    if not arguments.source or not arguments.dest:
        raise UsageError("SOURCE and DEST may not be empty")
    reader, writer = storage_from(arguments.source_option), storage_from(arguments.dest_option)
    copy = Copy(arguments.source, reader, arguments.dest, writer)
    # One URL may well name different places in stores that are set up differently.
    is_one_store = _server(arguments.source_option) == _server(arguments.dest_option)
    is_one_store = is_one_store or not is_s3(arguments.source)
    if is_one_store and copy.would_copy_into_itself():
        raise UsageError(f"{without_secrets(arguments.dest)}: is the source, or lies inside it")

    tally = copy.tally
    with Progress() as progress, stopping_gently():
        copy.plan(lambda: progress.show(0, f"listing: {len(copy.items):,} files"))
        if is_one_store and (victim := copy.source_that_would_be_overwritten()):
            raise UsageError(
                f"{victim}: is among the sources, and would be overwritten; copy to another place"
            )
        total = sum(item.size for item in copy.items)
        start = time.monotonic()

        def show() -> None:
            done = tally.bytes_copied + tally.bytes_skipped
            files = f"{tally.copied + tally.skipped:,} of {len(copy.items):,} files"
            rate = tally.bytes_copied / (time.monotonic() - start)
            sizes = f"{byte_size(done)} of {byte_size(total)}, {byte_size(rate)}/s"
            progress.show(done / max(total, 1), f"{files}, {sizes}")

        copy.run(arguments.threads, show)
    seconds = time.monotonic() - start

    failures = sorted(tally.failures, key=str)
    text = f"copied {tally.copied:,} of {tally.copied + tally.skipped + len(failures):,} files"
    text += f", {byte_size(tally.bytes_copied)} in {seconds:.1f} s"
    text += f"; {tally.skipped:,} already there" if tally.skipped else ""
    text += f"; {len(failures):,} failed:{listed_errors(failures)}" if failures else ""
    facts = {
        "copied": tally.copied,
        "skipped": tally.skipped,
        "bytes": tally.bytes_copied,
        "seconds": seconds,
        "errors": [{"path": failure.path, "reason": failure.reason} for failure in failures],
    }
    return Outcome(facts, text, failed=bool(failures))


def _server(settings: list[str]) -> set[str]:
    return {setting for setting in settings if setting.startswith(("endpoint=", "profile="))}
