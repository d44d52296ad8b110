"""The `stoker` command. Each verb is a module with a docstring, `add_arguments` and `run`."""

import argparse
import contextlib
import io
import json
import os
import signal
import sys
from collections.abc import Sequence

import stoker as sk
from stoker.cli import bench, check, cp, doctor, draft, job, mount, pack, preview, scan, schema, volume
from stoker.cli.outcome import JobError, UsageError
from stoker.cli.pipeline import forget_imports

_VERBS = {
    "bench": bench,
    "preview": preview,
    "scan": scan,
    "check": check,
    "doctor": doctor,
    "pack": pack,
    "cp": cp,
    "volume": volume,
    "mount": mount,
    "draft": draft,
    "job": job,
    "schema": schema,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stoker", description="Stoker turns videos into training batches.")
    parser.add_argument("--version", action="version", version=f"stoker {sk.__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for name, module in _VERBS.items():
        # A flag that a later release adds could make an abbreviation ambiguous.
        verb = verbs.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(verb)
        verb.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    """`job` passes on what follows `--` as it is, which argparse does in no two versions alike."""
    end = words.index("--") if words[:1] == ["job"] and "--" in words else len(words)
    return _parser().parse_args(words[:end], argparse.Namespace(passed_on=words[end + 1 :]))


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 fine, 1 the job failed, 2 wrong usage."""
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    forget_imports()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # What a pipeline prints must not spoil the JSON.
            outcome = _VERBS[arguments.verb].run(arguments)
    except (UsageError, JobError, sk.Error, OSError, ValueError, ImportError, MemoryError) as error:
        message = " ".join(str(error).splitlines()) or type(error).__name__
        if (
            isinstance(error, sk.DataError)
            and error.row is not None
            and arguments.verb in ("bench", "preview")
        ):
            message += "; `stoker scan SOURCE --clean good.csv` lists the rows whose files are good"
        print(f"stoker {arguments.verb}: {message}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    _print(json.dumps(outcome.facts, indent=2) if arguments.json else outcome.text)
    return 1 if outcome.failed else 0


def _print(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names need not be UTF-8.
    try:
        print(text, flush=True)
    except BrokenPipeError:  # As in `stoker ... | head -1`. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
