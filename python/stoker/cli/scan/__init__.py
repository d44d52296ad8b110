"""Look at every file of a dataset: find the bad ones and the copies, and show what it holds."""

import argparse
import fnmatch
import hashlib
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stoker as sk
from stoker._core import without_secrets
from stoker._locations import absolute, local_path
from stoker._media_names import MEDIA_NAME
from stoker.cli import defaults, files, html, pipeline, values
from stoker.cli.outcome import JobError, Outcome, UsageError
from stoker.cli.progress import Progress
from stoker.cli.scan import baseline, clean, page, sheets, text
from stoker.cli.scan.distributions import Profile, classes_of, schema_of
from stoker.cli.scan.problems import PROBLEMS, Entry, Problems
from stoker.cli.scan.survey import DECODED, UNKNOWN, Split, Survey, column_named

_FAILURES_TO_WRITE = (JobError, sk.Error, OSError, ValueError, ArithmeticError, MemoryError)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="what stoker.open reads, or a pipeline file (.yaml) for its data")
    add("--deep", action="store_true", help="decode everything, and not only a few frames of each video")
    add("--against", metavar="OTHER", help="find the files that this source has too, by their content")
    add("--baseline", type=Path, metavar="OLD.json", help="flag what has changed since this --json report")
    add("--clean", type=Path, metavar="FILE", help="write the good rows as .csv, .jsonl or .parquet")
    add("--problems", type=Path, metavar="FILE.csv", help="list every bad row")
    html.add_argument(parser)
    add("--min-frames", type=int, default=16, metavar="N", help="a shorter video is too short (default: 16)")
    add("--min-seconds", type=float, default=0.0, metavar="S", help="the same, for videos and audio")
    add("--max-age", type=values.age, default="7d", metavar="AGE", help="of unchanged data (default: 7d)")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="WHAT",
        help=f"any of {', '.join([*PROBLEMS, *baseline.CHANGES])}; or one subject, as in drift:bytes",
    )
    add("--media", metavar="COLUMN", help="the column of media (default: path, or one named for media)")
    add("--start", metavar="NAME", help="the column of seconds at which the rows' windows begin")
    add("--root", metavar="FOLDER", help="what the relative paths of SOURCE and OTHER resolve against")
    add("--format", metavar="NAME", help="what they are, as in stoker.open")
    add("--names", metavar="A,B,C", help="the columns of manifests without a header")
    add("--threads", type=int, metavar="N", help="files at once (default: the cores, or more for URLs)")


def run(arguments: argparse.Namespace) -> Outcome:
    ignored = _checked(arguments)
    old = baseline.read(arguments.baseline) if arguments.baseline else None
    start = time.monotonic()
    with Progress() as progress:
        progress.show(0, "reading the rows")
        splits = [_open(arguments.source, arguments, arguments.start)]
        if arguments.against:
            splits.append(_open(arguments.against, arguments))
        if arguments.clean:
            clean.check(arguments.clean, splits[0])
        survey = Survey(splits, arguments.deep, arguments.threads, progress)
        problems = Problems(survey, ignored, arguments.min_frames, arguments.min_seconds)
        progress.show(1, "summing up")
        profile = Profile(survey)
        report = _report(survey, problems, profile, ignored, time.monotonic() - start)
        if old:
            if old["contents"] == report["contents"]:
                report["unchanged_since"] = old["unchanged_since"]
            report["baseline"] = baseline.compare(old, report, profile.numbers, ignored, arguments.max_age)

        # A file that cannot be written must not cost the report, which may have taken hours.
        failures: list[str] = []
        if arguments.clean:
            report["clean"] = _write_clean(arguments.clean, survey, problems)
            failures += filter(None, [report["clean"]["error"]])
        writers: dict[Path | None, Callable[[Path], None]] = {
            arguments.problems: lambda path: _write_problems(path, problems),
            arguments.html: lambda path: page.write(path, report, old, survey, problems, profile),
        }
        for path in filter(None, writers):
            try:
                writers[path](path)
            except _FAILURES_TO_WRITE as error:
                failures.append(_failure(path, error))
    for failure in failures:
        print(f"stoker scan: {html.visible(failure)}", file=sys.stderr)
    alarms = report["problems"] or (old and report["baseline"]["changes"])
    return Outcome(report, text.describe(report), failed=bool(alarms or failures))


def _checked(arguments: argparse.Namespace) -> list[str]:
    """Returns what is to be ignored."""
    if not arguments.source or arguments.against == "":
        raise UsageError("SOURCE and OTHER may not be empty")
    for option, least in (("min_frames", 0), ("min_seconds", 0), ("threads", 1)):
        value = getattr(arguments, option)
        if value is not None and (value < least or value >= 2**31 or math.isnan(value)):
            raise UsageError(f"--{option.replace('_', '-')} must be from {least} to 2e9, not {value}")
    ignored = [word.strip() for words in arguments.ignore for word in words.split(",")]
    for word in ignored:
        if word not in PROBLEMS and word.partition(":")[0] not in baseline.CHANGES:
            raise UsageError(f"--ignore takes {', '.join([*PROBLEMS, *baseline.CHANGES])}, not {word!r}")

    for path, suffixes in ((arguments.clean, clean.SUFFIXES), (arguments.problems, (".csv",))):
        if path and path.suffix.lower() not in suffixes:
            raise UsageError(f"{path}: the name must end in {' or '.join(suffixes)}")
    outputs = [path for path in (arguments.clean, arguments.problems, arguments.html) if path]
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise UsageError("--clean, --problems and --html each need a file of their own")
    sources = list(filter(None, (arguments.source, arguments.against)))
    for option in ("root", "format", "names"):
        if getattr(arguments, option) is not None and all(map(pipeline.is_yaml, sources)):
            raise UsageError(f"--{option} does not apply to a pipeline file; put {option} under its data")
    html.check_destination(arguments.html)
    inputs = [name for source in sources for name in _inputs(source)]
    for path in outputs:
        files.check_destination(path)
        for name in [*inputs, *filter(None, [arguments.baseline])]:
            if _would_change(os.fspath(name), path):
                raise UsageError(
                    f"{path}: writing it would change {without_secrets(str(name))}; choose another"
                )
    return ignored


def _inputs(source: str) -> Iterator[str]:
    yield source
    if pipeline.is_yaml(source):
        from stoker._pipeline.file import PipelineFile

        if not os.path.exists(source):
            raise UsageError(f"{without_secrets(source)}: no such file")
        yield from PipelineFile.read(source).sources


def _would_change(source: str, output: Path) -> bool:
    source = local_path(source) or source
    if os.path.isdir(source):
        # These would be taken for a part of the folder's data.
        is_data = re.search(r"(?i)^metadata\.|\.parquet$", output.name) or re.search(MEDIA_NAME, output.name)
        return bool(is_data) and Path(source).resolve() in output.resolve().parents
    if os.path.exists(source):
        return output.exists() and (output.samefile(source) or bool(re.search(MEDIA_NAME, output.name)))
    return fnmatch.fnmatchcase(os.path.realpath(output), os.path.realpath(re.sub(r"\{[^}]*\}", "*", source)))


def _open(source: str, arguments: argparse.Namespace, start: str | None = None) -> Split:
    if pipeline.is_yaml(source):
        from stoker._pipeline.file import PipelineFile

        file = PipelineFile.read(source)
        data = file.data().pinned()
        read = [field for field in file.fields.values() if not isinstance(field, str)]
    else:
        names = arguments.names and [name.strip() for name in arguments.names.split(",")]
        data, read = sk.open(source, format=arguments.format, names=names, root=arguments.root), []
    if not len(data):
        raise JobError(f"{without_secrets(source)}: has no rows")
    try:
        column = arguments.media or (read[0].column if read else defaults.media_column(data, source))
    except JobError:
        raise UsageError(
            f"{without_secrets(source)}: say with --media which of {data.columns} holds the media"
        ) from None
    of_column = [getattr(field, "start", None) for field in read if field.column.lower() == column.lower()]
    starts = (column_named(data, each.name.lower()) for each in of_column if isinstance(each, sk.Col))
    start = start or next(starts, None)
    try:
        return Split(absolute(source), data, column, start)
    except ValueError as error:
        raise UsageError(f"{without_secrets(source)}: {error}") from None


def _report(
    survey: Survey, problems: Problems, profile: Profile, ignored: list[str], seconds: float
) -> baseline.Report:
    own, other = survey.own, survey.other
    now, newest = baseline.timestamp(time.time()), int(survey.of_own("modified").max(initial=0))
    contents = hashlib.sha256(own.data.fingerprint.encode() + survey.of_own("sketch").astype("<u8").tobytes())
    contents.update(survey.of_own("frames").astype("<i4").tobytes())  # A folder has no sketch.
    decoded = np.bincount(survey.of_own("decoded"), minlength=len(DECODED)).tolist()
    unreadable = int((survey.found["kind"][len(own) :] == UNKNOWN).sum())
    return {
        "format": baseline.FORMAT,
        "version": baseline.VERSION,
        "source": own.source,
        "column": own.column,
        "time": now,
        "seconds": round(seconds, 3),
        "deep": survey.deep,
        "ignored": ignored,
        "rows": len(own.data),
        "files": len(own),
        "bytes": int(survey.of_own("bytes").sum()),
        "decoded": dict(zip(DECODED, decoded, strict=True)),
        "bad_rows": int(np.count_nonzero(problems.of_row)),
        "problems": problems.facts(),
        "against": {"source": other.source, "files": len(other), "unreadable": unreadable} if other else None,
        "baseline": None,
        "clean": None,
        "contents": contents.hexdigest()[:32],
        "unchanged_since": now,
        "newest_file": baseline.timestamp(newest) if newest > 0 else None,
        "schema": schema_of(own),
        "classes": classes_of(own),
        "media": profile.media,
        "columns": profile.columns,
    }


def _failure(path: Path, error: Exception) -> str:
    message = str(error) if isinstance(error, JobError) else f"{path}: was not written: {error}"
    return html.without_secrets_within(message)


def _write_clean(path: Path, survey: Survey, problems: Problems) -> dict[str, Any]:
    rows = np.flatnonzero(problems.of_row == 0)
    try:
        notes = clean.write(path, survey.own, rows, survey.counter("writing", len(rows), "rows"))
    except _FAILURES_TO_WRITE as error:
        return {"path": str(path), "rows": 0, "notes": [], "error": _failure(path, error)}
    return {"path": str(path), "rows": len(rows), "notes": notes, "error": None}


def _write_problems(path: Path, problems: Problems) -> None:
    def lines() -> Iterator[bytes]:
        for entry in problems.of_each_bad_row():
            yield sheets.line(
                html.visible(cell) if isinstance(cell, str) else cell for cell in entry
            ).encode()

    with files.replacing(path) as file:
        if any(map(sheets.FORMULA_AFTER_SEMICOLON.search, lines())):
            file.write(sheets.SAY_COMMA.encode())
        file.write(sheets.line(Entry._fields).encode())
        file.writelines(lines())
