"""A pipeline file's `filter`: conditions on a row's cells, and on what probing finds in its media."""

import fnmatch
import functools
import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._arguments import INT64
from stoker._columns import array_of
from stoker._dataset import Dataset
from stoker._errors import DataError
from stoker._follow.recipe import Step
from stoker._pipeline import forms
from stoker._pipeline.forms import Either, ListOf, Parameter
from stoker._pipeline.hints import arguments_of, keywords_of
from stoker._pipeline.scalars import suggestion

Fact = Literal["readable", "duration", "frames", "fps", "height", "width", "short_side", "long_side"]
Value = str | bool | int | float
Mask = NDArray[np.bool_]

UNREADABLE = "the file can be read"

_BOUNDS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
_WORDS = {
    "is_": "is",
    "is_not": "is not",
    "min": "is at least",
    "max": "is at most",
    "above": "is above",
    "below": "is below",
    "matches": "matches",
    "matches_not": "does not match",
}
_FACT_WORDS = {"frames": "number of frames", "fps": "frame rate"}
_UNITS = {"duration": " s", "fps": " fps", "frames": ""}
_VALUES_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Condition:
    """What a row must meet to be kept. Where it has several tests, all must hold.

    Attributes:
        column: Whose cells are tested. With `probe`, the column of the media: by default that of the first
            Video, Image or Audio field.
        probe: Tests this fact about the row's file, and drops the row if the file cannot be read. Durations
            are in seconds, and sides in pixels.
        is_: It equals this, or one of these.
        is_not: It equals none of these.
        min: It is at least this.
        max: It is at most this.
        above: It is more than this.
        below: It is less than this.
        matches: The whole text fits this pattern, or one of these: * is any text, and ? any character.
        matches_not: It fits none of these patterns.
        missing: Whether the cell is empty, or NaN.
    """

    column: str | None = None
    probe: Fact | None = None
    is_: Value | Sequence[Value] | None = None
    is_not: Value | Sequence[Value] | None = None
    min: float | None = None
    max: float | None = None
    above: float | None = None
    below: float | None = None
    matches: str | Sequence[str] | None = None
    matches_not: str | Sequence[str] | None = None
    missing: bool | None = None

    def __post_init__(self) -> None:
        tests = dict(self.tests())
        if self.column is None and self.probe is None:
            raise ValueError("a condition needs a column, or a probe such as duration")
        if self.probe == "readable" and tests:
            raise ValueError(f"{next(iter(tests)).rstrip('_')} does not go with probe: readable")
        if self.probe != "readable" and not tests:
            raise ValueError("it tests nothing; add is, is_not, min, max, above, below, matches or missing")
        for name, values in tests.items():
            if any(isinstance(value, float) and math.isnan(value) for value in values):
                raise ValueError(f"{name.rstrip('_')} cannot be NaN; write missing: true or false")
            if self.probe:
                _check_kind(name, values, "numbers", self.probe)
        for low in ("min", "above"):
            for high in ("max", "below"):
                if low in tests and high in tests:
                    least, most = tests[low][0], tests[high][0]
                    if not (_BOUNDS[low](most, least) and _BOUNDS[high](least, most)):
                        raise ValueError(f"{low} is {least} and {high} is {most}, which no number meets")

    def tests(self) -> Iterator[tuple[str, list[Any]]]:
        for name in (own.name for own in fields(self) if own.name not in ("column", "probe")):
            if (value := getattr(self, name)) is not None:
                yield name, list(value) if isinstance(value, list | tuple) else [value]

    def __str__(self) -> str:
        """Such as "the duration is at least 2 s"."""
        if self.probe == "readable":
            return UNREADABLE
        subject, unit = str(self.column), ""
        if self.probe:
            subject = "the " + _FACT_WORDS.get(self.probe, self.probe.replace("_", " "))
            unit = _UNITS.get(self.probe, " pixels")
        phrases = []
        for name, values in self.tests():
            if name == "missing":
                phrases.append("is missing" if self.missing else "is not missing")
            else:
                shown = [json.dumps(value, ensure_ascii=False) for value in values[:_VALUES_SHOWN]]
                more = [f"{len(values) - _VALUES_SHOWN:,} others"] if len(values) > _VALUES_SHOWN else []
                phrases.append(f"{_WORDS[name]} {' or '.join(shown + more)}{unit}")
        return f"{subject} {' and '.join(phrases)}"


class Misfit(ValueError):
    """A condition does not suit the data's columns."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(position, reason)
        self.position = position
        self.reason = reason

    def __str__(self) -> str:
        return f"filter[{self.position}]: {self.reason}"


@dataclass(frozen=True)
class Sifting:
    """What conditions made of some rows.

    Attributes:
        kept: For each row.
        dropped: How many rows were the first to fail each condition, by its position.
        unreadable: The rows that were dropped since their files cannot be read. They are not in `dropped`.
    """

    kept: Mask
    dropped: list[int]
    unreadable: list[DataError]


def sift(
    data: Dataset,
    conditions: Sequence[Condition],
    *,
    threads: int | None = None,
    probe: Callable[[NDArray[np.intp], str], Dataset] | None = None,
) -> Sifting:
    """Judges each row by itself, so the parts of a dataset may be sifted apart. Conditions pickle.

    Cells are tested first, and only the files of the rows that are left are opened, once each.
    `probe(rows, column)` may do that elsewhere, and returns the columns that `Dataset.probe` adds.

    Raises:
        Misfit: A condition does not suit the columns.
        StorageError: A store failed. That never drops a row.
    """
    data = data.pinned()
    check_columns(data, conditions)
    kept = np.ones(len(data), bool)
    dropped = [0] * len(conditions)
    unreadable: list[DataError] = []

    def drop(position: int, failing: NDArray[np.intp]) -> None:
        dropped[position] = int(kept[failing].sum())
        kept[failing] = False

    for position, condition in enumerate(conditions):
        if not condition.probe:
            cells = data._native.column(str(condition.column))
            drop(position, np.flatnonzero(~_meets(condition, items_of(cells), cells)))
    for column in dict.fromkeys(str(condition.column) for condition in conditions if condition.probe):
        rows = np.flatnonzero(kept)
        probed = probe(rows, column) if probe else data.take(rows).probe(column, threads=threads)
        for at in np.flatnonzero(probed["error"] != ""):
            row = int(rows[at])
            kept[row] = False
            unreadable.append(DataError(place_of(data, row, column), probed["error"][at], row))
        for position, condition in enumerate(conditions):
            if condition.probe and condition.column == column:
                facts, cells = _facts(probed, condition.probe), probed._native.column("frames")
                drop(position, rows[~_meets(condition, facts, cells)])
    return Sifting(kept, dropped, unreadable)


def filtered(data: Dataset, conditions: Sequence[Condition]) -> Dataset:
    """The rows that meet them, with the same columns. Each version of followed data is sifted afresh.

    Raises:
        Misfit: A condition does not suit the columns, or no row is left.
    """
    if not conditions:
        return data
    if data._recipe is not None:
        step = Step(functools.partial(filtered, conditions=conditions), [data._recipe])
        return step.make(data.pinned())._following(step)
    sifting = sift(data, conditions)
    if len(data) and not sifting.kept.any():
        counts = [f"{n:,} fail '{own}'" for own, n in zip(conditions, sifting.dropped, strict=True) if n]
        if sifting.unreadable:
            counts.append(f"{len(sifting.unreadable):,} cannot be read, such as {sifting.unreadable[0]}")
        most = sifting.dropped.index(max(sifting.dropped))
        raise Misfit(most, f"none of the {len(data):,} rows is left: {'; '.join(counts)}")
    return data.filter(sifting.kept)


def check_columns(data: Dataset, conditions: Sequence[Condition]) -> None:
    """Raises Misfit. No file is opened."""
    for position, condition in enumerate(conditions):
        name = str(condition.column)
        try:
            cells = data._native.column(name)
        except ValueError:
            remedy = suggestion(name, data.columns, "columns")
            if name in get_args(Fact) and not condition.probe:
                remedy = f"to read it from each file, write probe: {name}"
            raise Misfit(position, f"the data has no column {name!r}; {remedy}") from None
        try:
            if not condition.probe:
                for test, values in condition.tests():
                    _check_kind(test, values, kind_of_cells(cells), f"the column {name!r}")
            elif not cells.holds_media():
                raise ValueError(f"the column {name!r} holds no paths or bytes to probe")
        except ValueError as error:
            raise Misfit(position, str(error)) from None


def kind_of_cells(cells: _core.Column) -> str:
    """Of a list, its items'."""
    empty = cells.take(np.empty(0, np.int64))
    items = empty.items() if empty.is_list() else empty
    if items.holds_media():
        return "text" if items.is_text() else "bytes"
    return "booleans" if array_of(items, []).dtype == bool else "numbers"


def _check_kind(test: str, values: list[Any], kind: str, subject: str) -> None:
    key = test.rstrip("_")
    if kind == "bytes":
        raise ValueError(f"{subject} holds bytes, which only a probe can test")
    if (test in _BOUNDS and kind != "numbers") or (test.startswith("matches") and kind != "text"):
        raise ValueError(
            f"{key} is for {'numbers' if test in _BOUNDS else 'text'}, but {subject} holds {kind}"
        )
    for value in values if test in ("is_", "is_not") else ():
        if kind != (
            "text" if isinstance(value, str) else "booleans" if isinstance(value, bool) else "numbers"
        ):
            remedy = "; put it in quotes" if kind == "text" else ""
            raise ValueError(f"{key} has {json.dumps(value)}, but {subject} holds {kind}{remedy}")


def items_of(cells: _core.Column) -> NDArray[Any]:
    return array_of(cells.items() if cells.is_list() else cells, [])


def _facts(probed: Dataset, fact: str) -> NDArray[Any]:
    if fact in ("short_side", "long_side"):
        choose: Any = np.minimum if fact == "short_side" else np.maximum
        return np.asarray(choose(_facts(probed, "height"), _facts(probed, "width")))
    # Rounded, so that 30000/1001 is 29.97, and fifty frames at 25 fps are not a hair under 2 s.
    return np.round(items_of(probed._native.column("frames" if fact == "readable" else fact)), 3)


def place_of(data: Dataset, row: int, column: str) -> str:
    try:
        return _core.without_secrets(data.locate(row, column))
    except (DataError, IndexError, ValueError):
        return f"the cell of {column!r}"


def _meets(condition: Condition, items: NDArray[Any], cells: _core.Column) -> Mask:
    """`cells` says which of the items each row has."""

    def in_any(holds: Mask) -> Mask:
        if not cells.is_list():
            return holds
        return np.diff(np.concatenate([[0], np.cumsum(holds)])[cells.list_offsets()]) > 0

    meets = np.ones(len(cells), bool)
    for test, values in condition.tests():
        if test in _BOUNDS:
            holds = np.asarray(_BOUNDS[test](items, values[0]), bool)
            meets &= in_any(holds) & ~in_any(~holds)
        elif test == "missing":
            meets &= in_any(items != "" if items.dtype == object else items == items) != values[0]
        else:
            holds = _matching(items, values) if test.startswith("matches") else _among(items, values)
            meets &= in_any(holds) != test.endswith("_not")
    return meets


def _among(items: NDArray[Any], values: list[Any]) -> Mask:
    if items.dtype == object:
        return _each(set(values).__contains__, items)
    if items.dtype.kind == "i":  # A float among the values would turn large numbers into floats.
        values = [int(value) for value in values if value % 1 == 0 and int(value) in INT64]
    return np.isin(items, np.array(values, items.dtype))


def _matching(items: NDArray[Any], patterns: list[str]) -> Mask:
    # File names often hold brackets, which fnmatch would take for a set of characters.
    either = "|".join(fnmatch.translate(pattern.replace("[", "[[]")) for pattern in patterns)
    return _each(re.compile(either).match, items)


def _each(test: Callable[[Any], object], items: NDArray[Any]) -> Mask:
    return np.fromiter(map(bool, map(test, items)), bool, len(items))


def _parameter() -> Parameter:
    form = keywords_of(arguments_of(Condition), Condition)
    value = [forms.TEXT, forms.FLAG, forms.NUMBER]  # Text comes first, for a class that is named "no".
    values = Either([*value, ListOf(Either(value), least=1)])
    patterns = Either([forms.TEXT, ListOf(forms.TEXT, least=1)])
    own = {"is": values, "is_not": values, "matches": patterns, "matches_not": patterns}
    parameters = {name: replace(p, form=own.get(name, p.form)) for name, p in form.parameters.items()}
    notes = {"description": "Only the rows of `data` that meet all of these conditions are kept."}
    return Parameter(ListOf(replace(form, parameters=parameters)), notes=notes)


PARAMETER = _parameter()
