"""Copy a file or a folder between any two stores. Safe to interrupt, and to repeat."""

import argparse
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from stoker._copy import Copy
from stoker._core import without_secrets
from stoker._storage import Storage
from stoker.cli.outcome import Outcome, UsageError
from stoker.cli.progress import Progress

# Keys are left out, since anyone on the machine can read a command line.
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("endpoint", "region", "profile", "addressing", "ca_bundle", "local"), str),
    "anonymous": {"true": True, "false": False}.__getitem__,
    "retries": int,
    "timeout": float,
}
_FAILURES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a file or a folder, by path or URL")
    parser.add_argument("dest", metavar="DEST", help="where the file, or what is in the folder, goes")
    parser.add_argument("-j", "--jobs", type=int, default=32, metavar="N", help="files at once (default: 32)")
    for side in ("source", "dest"):
        parser.add_argument(
            f"--{side}-option",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help=f"sets up the store of {side.upper()}: {', '.join(_OPTIONS)}",
        )


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {arguments.jobs}")
    if not arguments.source or not arguments.dest:
        raise UsageError("SOURCE and DEST may not be empty")
    reader, writer = _storage(arguments.source_option), _storage(arguments.dest_option)
    copy = Copy(arguments.source, reader, arguments.dest, writer)
    # One URL may well name different places in stores that are set up differently.
    is_one_store = _server(arguments.source_option) == _server(arguments.dest_option)
    is_one_store = is_one_store or not arguments.source.lower().startswith(("s3://", "s3a://", "s3n://"))
    if is_one_store and copy.would_copy_into_itself():
        raise UsageError(f"{without_secrets(arguments.dest)}: is the source, or lies inside it")

    tally = copy.tally
    with Progress() as progress, _stopping_gently():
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
            progress.show(done / max(total, 1), f"{files}, {_size(done)} of {_size(total)}, {_size(rate)}/s")

        copy.run(arguments.jobs, show)
    seconds = time.monotonic() - start

    failures = sorted(tally.failures, key=str)
    text = f"copied {tally.copied:,} of {tally.copied + tally.skipped + len(failures):,} files"
    text += f", {_size(tally.bytes_copied)} in {seconds:.1f} s"
    text += f"; {tally.skipped:,} already there" if tally.skipped else ""
    text += f"; {len(failures):,} failed:" if failures else ""
    text += "".join(f"\n  {failure}" for failure in failures[:_FAILURES_SHOWN])
    text += "\n  and more, which --json lists" if len(failures) > _FAILURES_SHOWN else ""
    facts = {
        "copied": tally.copied,
        "skipped": tally.skipped,
        "bytes": tally.bytes_copied,
        "seconds": seconds,
        "failures": [{"path": failure.path, "reason": failure.reason} for failure in failures],
    }
    return Outcome(facts, text, failed=bool(failures))


def _server(settings: list[str]) -> set[str]:
    return {setting for setting in settings if setting.startswith(("endpoint=", "profile="))}


@contextlib.contextmanager
def _stopping_gently() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM. Like Ctrl-C, it must leave time to take back unfinished uploads."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _storage(settings: list[str]) -> Storage:
    options = {}
    for name, _, value in (setting.partition("=") for setting in settings):
        if name not in _OPTIONS:
            raise UsageError(f"a store's options are {', '.join(_OPTIONS)}; keys belong in a profile")
        try:
            options[name] = _OPTIONS[name](value)
        except (KeyError, ValueError):
            raise UsageError(f"{name} cannot be {value!r}") from None
    try:
        return Storage(options)
    except ValueError as error:
        raise UsageError(error) from None


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
