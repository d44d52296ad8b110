"""Runs the text of a pipeline file on a few rows, before it is written."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import stoker as sk
from stoker import _core
from stoker._pipeline import filters
from stoker._pipeline.file import PipelineFile
from stoker._pipeline.scalars import nearest
from stoker._wording import byte_size
from stoker.cli import pipeline
from stoker.cli.check.batches import contents_of
from stoker.cli.draft.scope import Rejection, check_media
from stoker.cli.draft.summary import FILES_LOOKED_AT, Summary, spread
from stoker.cli.scan.survey import COLUMN, Indices, Split

_ROWS = 8
_MOST_FILES_SEARCHED = 1024
_MOST_SAMPLE_BYTES = 2**30
_FACTS = ("frames", "duration", "height", "width")


@dataclass
class Value:
    """One of a batch's values, over the samples that were made."""

    dtype: str
    shapes: list[list[int]] = field(default_factory=list)
    is_list: bool = False


@dataclass
class Trial:
    """
    Attributes:
        rows_left: By the conditions on columns.
        probed: How many of those were probed. `passed` of them met the other conditions too.
        unreadable: Among the probed rows, those that the filter lets through but that cannot be read.
    """

    file: PipelineFile
    rows_left: int
    probed: int = 0
    passed: int = 0
    unreadable: int = 0
    samples: int = 0
    values: dict[str, Value] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def try_out(text: str, path: Path, data: sk.Dataset, summary: Summary) -> Trial:
    """Raises Rejection, whose words name no file. A store's failure is no fault of the text, and rises."""
    try:
        file = PipelineFile(text.encode(), path)
        check_media(file, summary)
        filters.check_columns(data, file.filter)
        notes = list(_absent_values(file, data, summary))
        left = filters.filtered(data, [condition for condition in file.filter if not condition.probe])
        steps = _steps(file, left)
        trial = Trial(file, len(left), notes=notes)
        kept = _probed(trial, left)
        if trial.passed < trial.probed:  # As many rows as the probes would leave.
            share = spread(len(left), round(len(left) * trial.passed / trial.probed))
            steps = _steps(file, kept if trial.probed == len(left) else left.take(share))
        if not steps and file.option("drop_last"):
            notes.append("With drop_last, so few rows give no batch at all.")
        _run(trial, _rows_for(trial, kept))
        return trial
    except (sk.PipelineError, sk.DataError, filters.Misfit) as error:
        raise Rejection(_without_cells(error.reason)) from None
    except (ValueError, TypeError, IndexError, OverflowError, MemoryError, ImportError) as error:
        raise Rejection(_without_cells(str(error))) from None


def _without_cells(message: str) -> str:
    """A bucket may be made of any column, also of paths, signed URLs or captions."""
    message = re.sub(r"(?s)for the bucket .*", "for some bucket", message)
    return re.sub(r"(?s)the batch size of \{.*\}", "each batch size", message)


def _steps(file: PipelineFile, rows: sk.Dataset) -> int:
    """Some faults of an order show only with all the rows."""
    with file.loader(data=rows, **_one_rank(file)) as loader:
        return len(loader)


def _one_rank(file: PipelineFile) -> dict[str, Any]:
    # The shapes are the same in any framework, and one that is not needed takes seconds to import.
    needs_own = any(getattr(own, "dtype", None) == "bfloat16" for own in file.fields.values())
    return {"rank": 0, "world_size": 1} | ({} if needs_own else {"framework": "numpy"})


def _absent_values(file: PipelineFile, data: sk.Dataset, summary: Summary) -> Iterator[str]:
    """A misspelt class would silently be neither kept nor dropped."""
    told = {column.name.casefold(): column.values for column in summary.columns}
    for condition in (condition for condition in file.filter if not condition.probe):
        name = str(condition.column)
        listed = [v for test, own in condition.tests() if test in ("is_", "is_not") for v in own]
        texts = [value for value in listed if isinstance(value, str)]
        present = set(filters.items_of(data._native.column(name))) if texts else set()
        for value in (value for value in texts if value not in present):
            if meant := nearest(value, told.get(name.casefold(), [])):
                raise Rejection(f"no row's {name} is {value!r}; did you mean {meant!r}?")
            yield f"No row's {name} is {value!r}."


def _probed(trial: Trial, left: sk.Dataset) -> sk.Dataset:
    """Those of a sample of the rows that meet the probes."""
    probes = [condition for condition in trial.file.filter if condition.probe]
    for most in (FILES_LOOKED_AT, _MOST_FILES_SEARCHED):
        rows = left.take(spread(len(left), most))
        kept = rows.filter(filters.sift(rows, probes).kept)
        if len(kept):
            break
    else:
        raise Rejection(f"of {len(rows):,} files tried, none meets: {' and '.join(map(str, probes))}")
    trial.probed, trial.passed = len(rows), len(kept)
    return kept


def _rows_for(trial: Trial, kept: sk.Dataset) -> sk.Dataset:
    """A few sound rows, with the extremes of size and length among them."""
    fields = [own for own in trial.file.fields.values() if isinstance(own, sk.Video | sk.Image | sk.Audio)]
    probed = {own.column: kept.probe(own.column) for own in fields}
    is_sound = np.ones(len(kept), bool)
    for found in probed.values():
        is_sound &= found["error"] == ""
    for column in {own.column for own in trial.file.fields.values() if isinstance(own, sk.Tensor)}:
        is_sound[_rows_of_bad_tensors(kept, column)] = False
    trial.unreadable = int((~is_sound).sum())
    if not is_sound.any():
        raise Rejection("none of the files that the filter leaves can be read")
    sound = np.flatnonzero(is_sound)
    facts = {
        column: {fact: np.array([np.max(cell, initial=0) for cell in found[fact][sound]]) for fact in _FACTS}
        for column, found in probed.items()
    }
    extremes = [
        end(own) for each in facts.values() for own in each.values() for end in (np.argmin, np.argmax)
    ]
    largest = {
        column: {fact: float(np.nan_to_num(own).max()) for fact, own in each.items()}
        for column, each in facts.items()
    }
    size = sum(_bytes_of(own, trial.file, largest[own.column], kept) for own in fields)
    if not size <= _MOST_SAMPLE_BYTES:
        raise Rejection(f"one sample would take up to {byte_size(size)}; use fewer frames or a smaller size")
    count = min(_ROWS, max(2, int(_MOST_SAMPLE_BYTES // max(size, 1))))
    chosen = dict.fromkeys(map(int, [*extremes, *spread(len(sound), _ROWS)]))
    return kept.take(sound[list(chosen)[:count]])


def _rows_of_bad_tensors(rows: sk.Dataset, column: str) -> Indices:
    """By their headers. A probe knows only pictures and sound."""
    split = Split("", rows, column)
    found: Any = _core.scan_files(split.files()._native, COLUMN, False, None, lambda done: None)
    return np.asarray(split.row_of_item[found["problem"][split.file_of_item] != 0])


def _bytes_of(
    field: sk.Video | sk.Image | sk.Audio, file: PipelineFile, largest: dict[str, float], rows: sk.Dataset
) -> float:
    """Roughly. It keeps a model's wild number from filling the memory."""

    def most(value: Any, usual: float = 1) -> float:
        if isinstance(value, sk.Col):
            return float(np.nanmax(filters.items_of(rows._native.column(value.name)), initial=0))
        return max(map(most, value)) if isinstance(value, tuple) else usual if value is None else float(value)

    if isinstance(field, sk.Audio):
        seconds = most(field.duration, largest["duration"])
        return 4 * most(field.rate, 48_000) * most(field.channels, 2) * seconds
    leader: Any = field
    while isinstance(leader, sk.Video) and leader.frames is None:  # The loader has refused any circle.
        leader = file.fields[str(leader.like)]
    pictures, frames = most(field.copies), getattr(leader, "frames", None)
    if isinstance(frames, sk.Uniform) and frames.n is None:
        by_rate = min(largest["frames"], largest["duration"] * most(frames.fps), most(frames.max, math.inf))
        pictures *= max(by_rate, most(frames.min), most(frames.multiple))
    elif isinstance(frames, sk.At):
        pictures *= math.prod(
            np.array(own, object).size for own in (frames.indices, frames.times, frames.offsets)
        )
    else:
        pictures *= most(getattr(frames, "n", None)) * most(getattr(frames, "clips", None))
    pixels, most_on_the_way = largest["height"] * largest["width"], 0.0
    for op in field.ops:
        sizes = (getattr(op, name, None) for name in ("size", "short_side", "cover"))
        for size in filter(None, sizes):
            pixels = most(size) ** 2
            most_on_the_way = max(most_on_the_way, pixels)
        pictures *= {"three": 3, "ten": 10}.get(getattr(op, "at", ""), 1)
    return pictures * 3 * max(most_on_the_way, pixels * {"uint8": 1, "float32": 4}.get(field.dtype, 2))


def _run(trial: Trial, rows: sk.Dataset) -> None:
    file = trial.file
    own: dict[str, Any] = {"data": rows, "drop_last": False, "max_errors": 1}
    if not isinstance(file.option("order"), sk.Buckets):
        # In one batch, so that samples which cannot be stacked meet.
        own |= {"order": None, "batch_size": len(rows) if file.option("batch_size") > 1 else 1}
    with file.loader(**own, **_one_rank(file)) as loader:
        try:
            for batch, info in itertools.islice(pipeline.batches(loader), len(rows)):
                trial.samples += len(info.rows)
                for name, value in batch.items():
                    is_media = not isinstance(file.fields[name], str)
                    for position, member in enumerate(value):
                        dtype, shape, _ = contents_of(member)
                        if is_media and not isinstance(value, list):  # Its own, without the batch's padding.
                            own_shape = np.asarray(info[name].shape[position])
                            shape = own_shape.tolist() if own_shape.shape == (len(shape),) else shape
                        seen = trial.values.setdefault(name, Value(dtype, is_list=isinstance(value, list)))
                        seen.shapes += [shape] * (shape not in seen.shapes)
        except (sk.DataError, ValueError) as error:
            raise Rejection(_without_files(getattr(error, "reason", str(error)), rows, file)) from error
        if loader.errors:
            reason = _without_files(loader.errors[0].reason, rows, file)
            if not trial.samples or 2 * len(loader.errors) > len(rows):
                raise Rejection(reason)
            trial.notes.append(f"{len(loader.errors)} of the {len(rows)} rows tried failed: {reason}.")
    if not trial.samples:
        raise Rejection("the pipeline gives no samples")


def _without_files(message: str, rows: sk.Dataset, file: PipelineFile) -> str:
    names = list(rows.roots)
    for column in {own.column for own in file.fields.values() if not isinstance(own, str)}:
        cells = rows._native.column(column)
        names += [place for row in range(len(rows)) for place in rows._native.locate(cells, row)]
    names += [_core.without_secrets(name) for name in names]
    for name in sorted((name for name in names if len(name) > 1), key=len, reverse=True):
        message = message.replace(name, "<file>")
    return message
