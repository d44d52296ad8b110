"""An earlier report: reading it, and what has changed since."""

import itertools
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.cli.outcome import JobError, UsageError
from stoker.cli.scan import drift
from stoker.cli.scan.distributions import LABELS, Distribution, is_caption, quantile, size_of
from stoker.cli.scan.words import shown

FORMAT, VERSION = "stoker scan", 1
CHANGES = ("schema", "drift", "stale")

Report = dict[str, Any]

_TIME = "%Y-%m-%dT%H:%M:%SZ"
_MOST_BYTES = 256 << 20
_MOST_ITEMS = 499_999_999  # NumPy deals up to a billion.
_MEDIA_TOLERANCE = 0.02  # So that 29.97 frames a second are 30, and 10.01 seconds are 10.
_NAMED = 5


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, 2**37), timezone.utc).strftime(_TIME)


def read(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    remedy = "a baseline is what `stoker scan SOURCE --json` prints"
    if not content.strip():
        raise JobError(f"{path}: is empty; {remedy}, saved under another name than the new report")
    try:
        report = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise JobError(f"{path}: is not JSON, or is cut short ({error}); {remedy}") from None
    if not isinstance(report, dict) or report.get("format") != FORMAT:
        raise JobError(f"{path}: is not the report of a scan; {remedy}")
    if _is_count(report.get("version")) and report["version"] > VERSION:
        raise JobError(
            f"{path}: its format is version {report['version']}, but this Stoker reads up to {VERSION}; "
            "upgrade Stoker"
        )
    if wrong := next(
        (key for key, fits in _PARTS.items() if key not in report or not fits(report[key])), None
    ):
        raise JobError(f"{path}: is damaged: {wrong!r} is missing, or not as a scan writes it")
    return report


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MOST_ITEMS


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_time(value: Any) -> bool:
    try:
        datetime.strptime(value, _TIME)
    except (TypeError, ValueError):
        return False
    return True


def _dict_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(fits, value.values()))


def _is_distribution(value: Any) -> bool:
    if not isinstance(value, dict) or ("per_file" in value and not _is_distribution(value["per_file"])):
        return False
    if "counts" in value:
        return _dict_of(_is_count)(value["counts"]) and 0 < size_of(value) <= _MOST_ITEMS
    points, below, at_most = lists = [value.get(key, 0) for key in ("values", "below", "at_most")]
    if not all(isinstance(each, list) and len(each) == len(points) for each in lists):
        return False
    ranks = [rank for pair in zip(below, at_most, strict=True) for rank in pair]
    return (
        all(map(_is_count, [value.get("missing"), *ranks]))
        and all(type(point) in (int, float) and abs(point) <= 1.79e308 for point in points)
        and all(a < b for a, b in itertools.pairwise(points))
        and ranks == sorted(ranks)
    )


_PARTS: dict[str, Callable[[Any], bool]] = {
    "version": lambda value: value == VERSION,
    "source": _is_text,
    "time": _is_time,
    "deep": lambda value: isinstance(value, bool),
    "files": _is_count,
    "contents": _is_text,
    "unchanged_since": _is_time,
    "newest_file": lambda value: value is None or _is_time(value),
    "schema": _dict_of(_is_text),
    "classes": lambda value: value is None or _dict_of(lambda label: type(label) is int)(value),
    "media": _dict_of(_is_distribution),
    "columns": _dict_of(_is_distribution),
}


def compare(
    old: Report,
    new: Report,
    numbers: Mapping[tuple[str, str], NDArray[Any]],
    ignored: Collection[str],
    max_age_seconds: float,
) -> dict[str, Any]:
    """`numbers` is the new report's `Profile.numbers`."""
    tests = _Drift(old, new, numbers)
    found = [*_schema_changes(old, new), *tests.changes, *_staleness(old, new, max_age_seconds / 86400)]
    return {
        "source": old["source"],
        "time": old["time"],
        "files": old["files"],
        "unchanged": old["contents"] == new["contents"],
        "changes": [
            {"kind": kind, "subject": subject, "message": message}
            for kind, subject, message in found
            if kind not in ignored and f"{kind}:{subject}" not in ignored
        ],
        "shifts": tests.shifts,
    }


def _schema_changes(old: Report, new: Report) -> Iterator[tuple[str, str, str]]:
    for name in old["schema"] | new["schema"]:
        before, after = old["schema"].get(name), new["schema"].get(name)
        if before != after:
            change = (
                "is gone" if not after else "is new" if not before else f"was {before}, and is now {after}"
            )
            yield "schema", name, f"the column '{name}' {change}"
    before, after = old["classes"] or {}, new["classes"] or {}
    if moved := [name for name, label in before.items() if after.get(name, label) != label]:
        examples = _some(f"'{name}' from {before[name]} to {after[name]}" for name in moved)
        yield "schema", "label", f"classes have other labels: {examples}"


def _staleness(old: Report, new: Report, max_age_days: float) -> Iterator[tuple[str, str, str]]:
    age = _days(new["unchanged_since"], new["time"])
    if old["contents"] == new["contents"]:
        if age >= max_age_days:
            yield (
                "stale",
                "contents",
                f"nothing has changed since {new['unchanged_since']}, {age:.1f} days ago",
            )
    elif old["source"] == new["source"] and old["newest_file"] and new["newest_file"]:
        setback = _days(new["newest_file"], old["newest_file"])
        if setback > max_age_days:
            yield (
                "stale",
                "newest_file",
                f"the newest file is {setback:.1f} days older than the baseline's was",
            )


def _days(start: str, end: str) -> float:
    return (datetime.strptime(end, _TIME) - datetime.strptime(start, _TIME)).total_seconds() / 86400


def _some(texts: Iterable[str]) -> str:
    every = list(texts)
    return ", ".join(every[:_NAMED]) + (f" and {len(every) - _NAMED:,} more" if len(every) > _NAMED else "")


def tested(report: Report, group: str, name: str) -> Distribution:
    return dict(report[group][name].get("per_file", report[group][name]))


class _Drift:
    def __init__(self, old: Report, new: Report, numbers: Mapping[tuple[str, str], NDArray[Any]]) -> None:
        self.changes: list[tuple[str, str, str]] = []
        self.shifts: list[dict[str, Any]] = []
        shared = [
            (group, name) for group in ("media", "columns") for name in new[group] if name in old[group]
        ]
        self._rate = drift.FALSE_ALARM_RATE / max(2 * len(shared), 1)  # Each takes two tests at most.
        for group, name in shared:
            before, after = tested(old, group, name), tested(new, group, name)
            # One frame's brightness varies more than a whole video's.
            unlike = (group, name) == ("media", "brightness") and old["deep"] != new["deep"]
            if unlike or ("counts" in before) != ("counts" in after):
                continue
            if "counts" in after:
                self._test_categories(group, name, before["counts"], after["counts"])
                continue
            values = numbers["per_file" if "per_file" in new[group][name] else group, name]
            shift = drift.of_numbers(before, values, _MEDIA_TOLERANCE if group == "media" else 0, self._rate)
            if self._record(group, name, "values", shift):
                unit = name if group == "media" else "bytes" if is_caption(name, new["schema"]) else ""
                self._flag(name, shift, _largest_move(before, after, unit))
            if self._record(group, name, "missing", shift := drift.of_gaps(before, after, self._rate)):
                was, now = (each["missing"] / (each["missing"] + size_of(each)) for each in (before, after))
                self._flag(name, shift, f"missing values went from {was:.0%} to {now:.0%}")

    def _test_categories(self, group: str, name: str, old: dict[str, int], new: dict[str, int]) -> None:
        if self._record(group, name, "values", shift := drift.of_categories(old, new, self._rate)):
            moves = (
                f"'{each}' went from {was:.0%} to {now:.0%}" for each, was, now in largest_moves(old, new, 2)
            )
            self._flag(name, shift, ", and ".join(moves))
        if group == "columns" and name.lower() in LABELS:
            for one, other, verb in ((old, new, "are gone"), (new, old, "are new")):
                if only := [f"'{each}'" for each in drift.only_in(one, other, self._rate)]:
                    self.changes.append(("drift", name, f"values of {name} {verb}: {_some(only)}"))

    def _record(self, group: str, name: str, aspect: str, shift: drift.Shift | None) -> bool:
        if shift is None:
            return False
        sizes = {"shift": round(shift.size, 4), "limit": round(shift.limit, 4), "drift": shift.is_drift}
        self.shifts.append({"group": group, "name": name, "of": aspect, **sizes})
        return shift.is_drift

    def _flag(self, name: str, shift: drift.Shift | None, how: str) -> None:
        assert shift is not None
        self.changes.append(("drift", name, f"{name} has shifted by {shift.size:.0%}: {how}"))


def largest_moves(
    old: Mapping[str, int], new: Mapping[str, int], count: int
) -> list[tuple[str, float, float]]:
    n, m = sum(old.values()), sum(new.values())
    shares = [(name, old.get(name, 0) / n, new.get(name, 0) / m) for name in sorted(old.keys() | new.keys())]
    return sorted(shares, key=lambda each: -round(abs(each[2] - each[1]), 9))[:count]


def _largest_move(old: Distribution, new: Distribution, unit: str) -> str:
    names = {
        0.5: "median",
        0.05: "5th percentile",
        0.95: "95th percentile",
        0.25: "first quartile",
        0.75: "third quartile",
    }
    moves = {name: (quantile(old, share), quantile(new, share)) for share, name in names.items()}
    name = "median"
    if math.isclose(*moves[name], rel_tol=0.05):
        name = list(moves)[np.argmax([abs(was - now) for was, now in moves.values()])]
    return f"its {name} went from {shown(unit, moves[name][0])} to {shown(unit, moves[name][1])}"
