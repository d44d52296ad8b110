"""What a dataset holds, from its columns and a few of its files. `Summary.text` is what a model is told."""

import collections
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk
from stoker._locations import is_url
from stoker._media_names import kind_of_file
from stoker._pipeline.filters import items_of, kind_of_cells, place_of
from stoker._pipeline.scalars import suggestion
from stoker._wording import counted
from stoker.cli import defaults
from stoker.cli.outcome import JobError, UsageError

FILES_LOOKED_AT = 64
_FILES_READ = 4
_ROWS_LOOKED_AT = 100_000
_MOST_VALUES = 20
_LONGEST_VALUE = 40


@dataclass(frozen=True)
class Column:
    """`kind` is video, image, audio or tensor; or else numbers, booleans, text or bytes."""

    name: str
    kind: str
    is_list: bool
    facts: list[str]
    is_categorical: bool = False
    values: list[str] = field(default_factory=list)  # Those that `facts` names.
    keys: list[str] = field(default_factory=list)  # Of a tensor file with several arrays.
    has_sound: bool = False
    unreadable: int = 0  # Among the rows that were looked at.

    @property
    def is_media(self) -> bool:
        return self.kind in ("video", "image", "audio", "tensor")


@dataclass(frozen=True)
class Summary:
    rows: int
    columns: list[Column]

    def named(self, *kinds: str) -> list[str]:
        return [column.name for column in self.columns if column.kind in kinds]

    @property
    def media(self) -> list[Column]:
        return [column for column in self.columns if column.is_media]

    @property
    def text(self) -> str:
        lines = [f"Data: {counted(self.rows, 'row')}. Columns:"]
        for column in self.columns:
            kind = "lists of " * column.is_list + column.kind + " files" * column.is_media
            lines.append(
                f"- {json.dumps(column.name, ensure_ascii=False)}: {'; '.join([kind, *column.facts])}"
            )
        return "\n".join(lines)


def spread(count: int, most: int) -> NDArray[np.int64]:
    """Always the same rows. They are random, since even steps may keep to one class or split."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def summarize(data: sk.Dataset, media: Sequence[str] | None, with_values: bool) -> Summary:
    """`media` names the columns of files. By default they are detected."""
    few, many = (data.take(spread(len(data), most)) for most in (FILES_LOOKED_AT, _ROWS_LOOKED_AT))
    for name in media or ():
        if name not in data.columns or not data._native.column(name).holds_media():
            remedy = suggestion(name, data.columns, "columns")
            raise UsageError(f"the data has no column of paths or bytes named {name!r}; {remedy}")
    found, failures = {}, []
    for name in media or _likely_media(few):
        try:
            found[name] = _media_column(few, name)
        except sk.DataError as error:
            failures.append(f"none of the files tried in the column {name!r} can be read: {error}")
            if media or name == "path":
                hint = "" if media else " (--root says where they are, and --media names another column)"
                raise JobError(failures[-1] + hint) from None
    if failures and not found:
        raise JobError(failures[0])
    return Summary(
        len(data), [found.get(name) or _plain_column(many, name, with_values) for name in data.columns]
    )


def _likely_media(rows: sk.Dataset) -> list[str]:
    """As in packing, a column of URLs counts only if there are no other media: it may be mere provenance."""
    near, far = list[str](), list[str]()
    for name in rows.columns:
        cells = rows._native.column(name)
        kind = kind_of_cells(cells)
        if kind == "bytes" or (kind == "text" and name == "path"):
            near.append(name)
        elif kind == "text":
            texts = [text for text in items_of(cells) if text]
            files = [text for text in texts if kind_of_file(text)]
            if 2 * len(files) > len(texts):
                (far if any(map(is_url, files)) else near).append(name)
    return near or far


def _media_column(rows: sk.Dataset, name: str) -> Column:
    kind, is_list = defaults.kind_of_media(rows, name), rows._native.column(name).is_list()
    if kind == "tensor":
        return _tensor_column(rows, name, is_list)
    probed = rows.probe(name)
    sound = probed.filter(probed["error"] == "")
    if not len(sound):
        raise sk.DataError(place_of(rows, 0, name), probed["error"][0])
    seen = {
        fact: items_of(sound._native.column(fact))
        for fact in ("duration", "fps", "frames", "height", "width")
    }
    if not seen["frames"].any():
        kind = "audio"
    elif (seen["frames"] == 1).all():
        kind = "image"
    shown = {"video": list(seen), "image": ["height", "width"], "audio": ["duration"]}[kind]
    facts = [f"{fact} {extent}" for fact in shown if (extent := _extent(seen[fact]))]
    has_sound = False
    if kind == "video":
        heard = _read(rows.filter(probed["error"] == ""), sk.Audio(name, duration=0.1))
        has_sound = not any(isinstance(one, sk.DataError) for one in heard)
        facts.append("with sound" if has_sound else "some or all without sound")
    if unreadable := len(rows) - len(sound):
        facts.append(f"{unreadable} of {len(rows)} unreadable")
    return Column(name, kind, is_list, facts, has_sound=has_sound, unreadable=unreadable)


def _tensor_column(rows: sk.Dataset, name: str, is_list: bool) -> Column:
    results = _read(rows, sk.Tensor(name))
    for array in results:
        if not isinstance(array, sk.DataError):
            return Column(name, "tensor", is_list, [f"shape such as {list(np.shape(array))}"])
    # A file of several arrays is refused with their names.
    keys = [
        key
        for key in re.findall(r'"([^"]+)"', results[0].reason)[:_MOST_VALUES]
        if not isinstance(_read(rows.take([0]), sk.Tensor(name, key=key))[0], sk.DataError)
    ]
    if not keys:
        raise results[0]
    return Column(name, "tensor", is_list, [f"keys {json.dumps(keys)}"], keys=keys)


def _read(rows: sk.Dataset, field: sk.Field) -> list[Any]:
    """What the first rows give, or their errors."""
    samples, results = sk.Samples(rows, {"value": field}), []
    for row in range(min(len(rows), _FILES_READ)):
        try:
            results.append(samples[row]["value"])
        except sk.DataError as error:
            results.append(error)
    return results


def _plain_column(rows: sk.Dataset, name: str, with_values: bool) -> Column:
    cells = rows._native.column(name)
    kind = kind_of_cells(cells)
    if kind == "bytes":
        return Column(name, kind, cells.is_list(), [])
    items = items_of(cells)
    present = items[items != "" if kind == "text" else items == items]
    counts = collections.Counter(present.tolist())
    is_categorical = 0 < 2 * len(counts) <= len(present) and items.dtype.kind != "f"
    facts, values = [], []
    if kind == "numbers" and with_values and len(present):
        facts.append(_extent(present))
    if is_categorical:
        facts.append(counted(len(counts), "value"))
    if kind == "text" and is_categorical and with_values:
        # Only words that recur: free text, paths and URLs stay here.
        common = [text for text, count in counts.most_common(_MOST_VALUES) if count > 1]
        values = [text for text in common if len(text) <= _LONGEST_VALUE and not re.search(r"[/\\@]", text)]
        if values:
            facts[-1] += f"{':' if len(values) == len(counts) else ', such as'} "
            facts[-1] += ", ".join(json.dumps(text, ensure_ascii=False) for text in values)
    if len(present) < len(items):
        facts.append("some missing")
    return Column(name, kind, cells.is_list(), facts, is_categorical and not cells.is_list(), values)


def _extent(numbers: NDArray[Any]) -> str:
    numbers = numbers[numbers == numbers]
    ends = (numbers.min(), numbers.max()) if len(numbers) else ()
    return " to ".join(dict.fromkeys(f"{end:.4g}" if numbers.dtype.kind == "f" else str(end) for end in ends))
