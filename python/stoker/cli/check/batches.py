"""Gate 1: shapes, dtypes and values, against what the model expects."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk
from stoker._pipeline.expect import Expectation
from stoker._pipeline.scalars import suggestion
from stoker._spec import is_function
from stoker.cli.check.gate import Facts, Gate
from stoker.cli.check.job import Job

SCAN_THE_DATA = "`stoker scan` lists the files that cannot be read."
_MOST_SHAPES = 8


class Inspection:
    """Sums up the batches that it is shown, and keeps the first fault of each kind."""

    def __init__(self, expected: Mapping[str, Expectation]) -> None:
        self._expected = expected
        self._values: dict[str, _Value] = {}
        self._faults: dict[tuple[str, str], Facts] = {}
        self._samples = 0

    def add_batch(self, batch: Any, rows: Sequence[int]) -> None:
        if not rows:  # Every sample was skipped.
            return
        self._samples += len(rows)
        values = dict(_named_values(batch))
        for name in self._expected.keys() - values.keys():
            self._fault(name, "missing", f"is not in the batch; {suggestion(name, values, 'values')}", None)
        for name, value in values.items():
            self._values.setdefault(name, _Value())
            if getattr(value, "ndim", 0) > 0 or isinstance(value, list):
                parts = [
                    (member, rows[i] if len(value) == len(rows) else None) for i, member in enumerate(value)
                ]
            else:
                parts = [(value, None)]
            for member, row in parts:
                self._add_sample(name, member, row)

    def add_error(self, error: sk.Error) -> None:
        self._fault("", "error", " ".join(str(error).splitlines()), None)

    def add_columns(self, loader: sk.Loader) -> None:
        """Numbers that reach the batch untouched are known for every row, so one bad label is found."""
        functions = loader._functions
        collate = functions["collate"]
        for name, column in loader.fields.items():
            touched = functions["map"] or is_function(
                collate.get(name) if isinstance(collate, Mapping) else collate
            )
            if (
                not isinstance(column, str)
                or touched
                or not (name in self._values and self._values[name].count)
            ):
                continue
            if (cells := loader.data[column]).dtype.kind in "iuf":
                for key, problem, row in _out_of_bounds(cells, self._expected.get(name, Expectation())):
                    self._fault(name, key, problem, row)

    def _add_sample(self, name: str, member: Any, row: int | None) -> None:
        wanted = self._expected.get(name, Expectation())
        if isinstance(member, list | tuple) and not member:  # As of a picture without boxes. It has no dtype.
            if wanted.shape is not None and not _fits([0], wanted.shape[:1]):
                self._fault(name, "shape", f"is empty, not {json.dumps(wanted.shape)}", row)
            return
        dtype, shape, numbers = contents_of(member)
        self._values[name].add(dtype, shape, numbers)
        if wanted.dtype not in (None, dtype):
            self._fault(name, "dtype", f"is {dtype}, not {wanted.dtype}", row)
        if wanted.shape is not None and not _fits(shape, wanted.shape):
            hint = " (leave out the batch axis)" if wanted.shape and _fits(shape, wanted.shape[1:]) else ""
            self._fault(name, "shape", f"has the shape {shape}, not {json.dumps(wanted.shape)}{hint}", row)
        if numbers is not None:
            for key, problem, _ in _out_of_bounds(numbers, wanted):
                self._fault(name, key, problem, row)
        else:
            for key in ("min", "max", "mean_between", "std_between"):
                if getattr(wanted, key) is not None:
                    self._fault(name, key, f"is {dtype}, so {key} cannot hold", row)

    def _fault(self, name: str, key: str, problem: str, row: int | None) -> None:
        self._faults.setdefault((name, key), {"name": name, "key": key, "problem": problem, "row": row})

    def gate(self, job: Job, skipped: int) -> Gate:
        reports = job.gather(
            {
                "values": {name: vars(own) for name, own in self._values.items()},
                "faults": list(self._faults.values()),
                "samples": self._samples,
                "skipped": skipped,
            }
        )
        self._faults, merged = {}, dict[str, _Value]()
        for report in reports:
            for fault in report["faults"]:
                self._fault(**fault)
            for name, own in report["values"].items():
                merged.setdefault(name, _Value()).merge(own)
        values = {name: value.facts() for name, value in merged.items()}
        for name, wanted in self._expected.items():
            for key, bounds in (("mean", wanted.mean_between), ("std", wanted.std_between)):
                seen = values.get(name, {}).get(key)
                if bounds and seen is not None and not bounds[0] <= seen <= bounds[1]:
                    problem = f"has a {key} of {seen:.4g}, not from {bounds[0]:g} to {bounds[1]:g}"
                    self._fault(name, f"{key}_between", problem, None)
        faults = list(self._faults.values())
        samples, skipped = (sum(report[key] for report in reports) for key in ("samples", "skipped"))
        details = {"samples": samples, "failed_samples": skipped, "values": values, "faults": faults}
        if faults or not samples:
            summary = "; ".join(map(_described, faults)) or "no batch held a sample"
            remedy = "Change the pipeline, or `expect` if the model does take this."
            if ("", "error") in self._faults:
                remedy = SCAN_THE_DATA
            return Gate("fail", summary, remedy, details)
        if not self._expected:
            remedy = "Add `expect` to the pipeline file, or give --expect NAME.KEY=VALUE."
            return Gate(
                "not_run",
                f"nothing says what the model expects; {samples} samples hold no NaN",
                remedy,
                details,
            )
        more = f"; {skipped} more could not be read" if skipped else ""
        return Gate(
            "pass", f"{samples} samples are as expected in {', '.join(self._expected)}{more}", None, details
        )


def _described(fault: Facts) -> str:
    return f"{fault['name']} {fault['problem']}".lstrip() + (
        "" if fault["row"] is None else f" at row {fault['row']}"
    )


class _Value:
    """What has been seen under one name."""

    def __init__(self) -> None:
        self.dtypes: list[str] = []
        self.shapes: list[list[int]] = []
        self.count, self.not_finite = 0, 0
        self.low, self.high, self.mean, self.spread = math.inf, -math.inf, 0.0, 0.0

    def add(self, dtype: str, shape: list[int], numbers: NDArray[Any] | None) -> None:
        own = _Value()
        own.dtypes, own.shapes = [dtype], [shape]
        if numbers is not None:
            finite = numbers[np.isfinite(numbers)].astype(np.float64)
            own.count, own.not_finite = finite.size, numbers.size - finite.size
            if finite.size:
                own.low, own.high, own.mean = float(finite.min()), float(finite.max()), float(finite.mean())
                own.spread = float(finite.var()) * finite.size
        self.merge(vars(own))

    def merge(self, other: Facts) -> None:
        self.dtypes += [dtype for dtype in other["dtypes"] if dtype not in self.dtypes]
        self.shapes = (self.shapes + [shape for shape in other["shapes"] if shape not in self.shapes])[
            :_MOST_SHAPES
        ]
        self.low, self.high = min(self.low, other["low"]), max(self.high, other["high"])
        self.not_finite += other["not_finite"]
        if other["count"]:
            gap, weight = other["mean"] - self.mean, other["count"] / (self.count + other["count"])
            self.spread += other["spread"] + gap * gap * self.count * weight
            self.mean += gap * weight
            self.count += other["count"]

    def facts(self) -> Facts:
        std = math.sqrt(self.spread / max(1, self.count))
        figures = {"min": self.low, "max": self.high, "mean": self.mean, "std": std}
        known = {
            key: value if self.count and math.isfinite(value) else None for key, value in figures.items()
        }
        return {"dtypes": self.dtypes, "shapes": self.shapes, **known, "not_finite": self.not_finite}


def _as_mapping(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {own.name: getattr(value, own.name) for own in dataclasses.fields(value)}
    return value


def _named_values(batch: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Keys within keys are joined by dots, a tuple's members are numbered, and dicts in a list merge."""
    if isinstance(batch, list) and batch:
        samples = [_as_mapping(sample) for sample in batch]
        if all(isinstance(sample, Mapping) for sample in samples):
            keys = dict.fromkeys(key for sample in samples for key in sample)
            batch = {key: [sample[key] for sample in samples if key in sample] for key in keys}
    batch = _as_mapping(batch)
    if isinstance(batch, Mapping | tuple) or (isinstance(batch, list) and not name):
        for key, member in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            yield from _named_values(member, f"{name}.{key}" if name else str(key))
    else:
        yield name or "0", batch


def contents_of(member: Any) -> tuple[str, list[int], NDArray[Any] | None]:
    """Its dtype, its shape, and its elements if they are numbers."""
    if isinstance(member, str | bytes):
        return "str" if isinstance(member, str) else "bytes", [], None
    if isinstance(member, list | tuple):
        parts = [contents_of(part) for part in member]
        dtypes = "|".join(dict.fromkeys(dtype for dtype, _, _ in parts)) or "list"
        inner = parts[0][1] if parts and all(shape == parts[0][1] for _, shape, _ in parts) else []
        numbers = [own.ravel() for _, _, own in parts if own is not None]
        return dtypes, [len(parts), *inner], np.concatenate(numbers) if numbers else None
    if not hasattr(member, "dtype") and not isinstance(member, int | float):
        return type(member).__name__, [], None
    dtype = str(getattr(member, "dtype", None) or np.asarray(member).dtype).removeprefix("torch.")
    if hasattr(member, "detach"):
        member = member.detach().cpu()
        member = member.float() if member.is_floating_point() and member.element_size() < 4 else member
    array = np.asarray(member)
    array = (
        array.astype(np.float32)
        if dtype == "bfloat16"
        else np.abs(array)
        if array.dtype.kind == "c"
        else array
    )
    return dtype, list(array.shape), array if array.dtype.kind in "biuf" else None


def _fits(shape: list[int], wanted: Sequence[int | None]) -> bool:
    return len(shape) == len(wanted) and all(
        want in (None, have) for have, want in zip(shape, wanted, strict=True)
    )


def _out_of_bounds(numbers: NDArray[Any], wanted: Expectation) -> Iterator[tuple[str, str, int]]:
    """With the place of the worst element."""
    flat = numbers.ravel()
    finite = np.isfinite(flat)
    if wanted.finite and not finite.all():
        place = int(finite.argmin())
        yield "finite", f"holds {'NaN' if np.isnan(flat[place]) else 'infinity'}", place
    if not finite.any():
        return
    usable = flat if finite.all() else np.where(finite, flat, np.nan)
    # A bound is rounded as the elements were, so that a float32 of 0.1 is not above 0.1.
    rounded = flat.dtype.type if flat.dtype.kind == "f" else lambda bound: bound
    with np.errstate(over="ignore"):
        if wanted.min is not None and flat[place := int(np.nanargmin(usable))].item() < rounded(wanted.min):
            yield "min", f"holds {flat[place].item():.7g}, below {wanted.min:g}", place
        if wanted.max is not None and flat[place := int(np.nanargmax(usable))].item() > rounded(wanted.max):
            yield "max", f"holds {flat[place].item():.7g}, above {wanted.max:g}", place
