"""The part of making batches that is Python's: `map`, and collating what it returns."""

import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from stoker import _core
from stoker._batch import Batch, BatchInfo, field_info
from stoker._columns import bucket_values
from stoker._context import Context
from stoker._device import on_gpu
from stoker._hooks import Hooks, call_for_user, place_of, takes_context
from stoker._output import delivered
from stoker._spec import is_function

Mode = Literal["stack", "pad", "list"]
Collate = Mode | Mapping[str, Mode | Callable[[list[Any]], Any]] | Callable[[list[dict[str, Any]]], Any]
SampleMap = Callable[..., Mapping[str, Any] | None]


def sample_of(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v.cell(0) if isinstance(v, _core.Column) else v for name, v in values.items()}


class Mapper:
    """Runs the user's `map(sample, ctx)`."""

    def __init__(self, function: SampleMap, data: _core.Dataset) -> None:
        if not is_function(function):
            raise TypeError(f"map must be a function of (sample, ctx), not {function!r}")
        self._function = function
        self._with_context = takes_context(function)
        self._data = data

    def __call__(
        self, sample: dict[str, Any], facts: Mapping[str, Any], native: _core.Context
    ) -> dict[str, Any]:
        context = (Context(native, self._data, facts),) if self._with_context else ()

        def edit() -> dict[str, Any]:
            result = self._function(sample, *context)
            if result is not None and not isinstance(result, Mapping):
                raise TypeError(f"map must edit the sample or return a dict, not {type(result).__name__}")
            return dict(sample if result is None else result)

        edited: dict[str, Any] = call_for_user(lambda: place_of("map", native), edit)
        return edited


class BatchMaker:
    """Tells C++ how much of the collating is its own, and does the rest."""

    def __init__(
        self,
        fields: Sequence[str],
        mapper: Mapper | None,
        collate: Collate | None,
        framework: _core.Framework,
        hooks: Hooks,
        options: _core.LoaderOptions,
    ) -> None:
        self.last_info: BatchInfo | None = None  # What a collate function returns may have no room for it.
        self._framework = framework
        # What `map` makes of a batch that has lost every sample, once that is known.
        self._without_samples: dict[str, Any] | None = None
        self._whole: Any = collate if is_function(collate) else None
        self._by_field: dict[str, Any] = dict(collate) if isinstance(collate, Mapping) else {}
        self._default: Any = "list" if self._whole else None if isinstance(collate, Mapping) else collate
        for how in (self._default, *self._by_field.values()):
            if how is not None and not is_function(how) and how not in ("stack", "pad", "list"):
                error = ValueError if isinstance(how, str) else TypeError
                raise error(
                    f"collate must be 'stack', 'pad', 'list', a dict of these or a function, not {how!r}"
                )
        if mapper is None and (unknown := [name for name in self._by_field if name not in fields]):
            raise ValueError(f"collate names {unknown[0]!r}, but the fields are {list(fields)}")
        options.collate = {name: _core.Collate[mode] for name in fields if (mode := self._mode(name))}
        options.keep_on_host = [
            name for name in fields if self._whole or is_function(self._by_field.get(name))
        ]
        # C++ has sent all the rest.
        self._gpu = options.gpu if mapper is not None or options.keep_on_host else None
        if mapper is not None:

            def edit(parts: Any, native: _core.Context) -> tuple[dict[str, Any], dict[str, Any]]:
                sample = sample_of(parts[0])
                return dict(sample), mapper(sample, parts[1], native)

            options.use_map(hooks.keep(edit), framework)

    def _mode(self, name: str) -> Any:
        how = self._by_field.get(name, self._default)
        return "list" if is_function(how) else how

    def batch_of(self, parts: tuple[Any, ...]) -> Any:
        (values, facts), rows, duplicate, replaced, bucket, mapped = parts
        infos = {name: field_info(own) for name, own in facts.items()}
        info = self.last_info = BatchInfo(rows, duplicate, replaced, bucket_values(bucket), infos)
        if mapped and self._whole:
            return self._finish(self._call(self._whole, [after for _, after in mapped], info), info)
        if mapped:
            values = self._collate_mapped(values, mapped, rows.tolist())
            self._without_samples = _emptied(values)
        elif self._without_samples is not None:
            values = _emptied(self._without_samples)
        else:
            values = {name: _cells(v) if isinstance(v, _core.Column) else v for name, v in values.items()}
        if self._whole:
            samples = [{name: cells[i] for name, cells in values.items()} for i in range(len(rows))]
            return self._finish(self._call(self._whole, samples, info), info)
        for name, how in self._by_field.items():
            if is_function(how) and name in values:
                values[name] = self._call(how, values[name], info)
        return self._finish(values, info)

    def _call(self, function: Callable[[Any], Any], members: list[Any], info: BatchInfo) -> Any:
        return call_for_user(
            lambda: f"in the function for collate, at rows {info.rows.tolist()}", function, members
        )

    def _finish(self, values: Any, info: BatchInfo) -> Any:
        values = delivered(values, self._framework) if self._gpu is None else on_gpu(values, self._gpu)
        if type(values) is not dict:
            return values
        batch = Batch(values)
        batch.info = info
        return batch

    def _collate_mapped(
        self, native: Mapping[str, Any], mapped: list[Any], rows: list[int]
    ) -> dict[str, Any]:
        samples = [after for _, after in mapped]
        _check_keys("map returned samples", samples, rows)
        if unknown := [name for name in self._by_field if name not in samples[0] and name not in native]:
            raise ValueError(f"collate names {unknown[0]!r}, but map returned {list(samples[0])}")
        values = {}
        for name in samples[0]:
            stack = native.get(name)
            untouched = _is_array(stack) and all(_still_lies_in(stack, b, a, name) for b, a in mapped)
            cells = [sample[name] for sample in samples]
            values[name] = stack if untouched else self._join(name, cells, self._mode(name), rows)
        return values

    def _join(self, name: str, cells: list[Any], mode: Mode | None, rows: list[int]) -> Any:
        if mode == "list" or (mode is None and all(isinstance(cell, list) and not cell for cell in cells)):
            return cells
        if all(isinstance(cell, Mapping) for cell in cells):
            _check_keys(f"field {name!r} has dicts", cells, rows)
            return {key: self._join(f"{name}.{key}", [c[key] for c in cells], mode, rows) for key in cells[0]}
        if all(_is_numbers(cell) for cell in cells):
            given = [np.asarray(cell) for cell in cells]
            dtype = np.result_type(*({array.dtype for array in given if array.size} or {np.dtype(float)}))
            joined = _stack(name, [array.astype(dtype, copy=False) for array in given], mode, rows)
        elif all(_is_array(cell) for cell in cells):
            joined = _stack(name, cells, mode, rows)
        elif (
            mode
            and all(isinstance(cell, list) and all(map(_is_array, cell)) for cell in cells)
            and any(cells)
        ):
            blank = next(cell[0] for cell in cells if cell)[None][:0]
            stacks = [
                _stack(name, c, mode, [row] * len(c)) if c else blank
                for c, row in zip(cells, rows, strict=True)
            ]
            joined = _stack(name, stacks, mode, rows)
        else:
            return cells
        if (
            self._framework is _core.Framework.torch
            and isinstance(joined, np.ndarray)
            and joined.dtype.kind in "biufc"
        ):
            return sys.modules["torch"].from_numpy(joined)
        return joined


def _cells(column: _core.Column) -> list[Any]:
    cells: Any = column.values()
    return cells if isinstance(cells, list) else list(cells.tolist())


def _emptied(values: Any) -> Any:
    if isinstance(values, dict):
        return {name: _emptied(member) for name, member in values.items()}
    if _is_tensor(values):
        return values.new_empty((0, *values.shape[1:]))
    return np.empty((0, *values.shape[1:]), values.dtype) if _is_array(values) else []


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, numbers.Number | np.bool_)


def _still_lies_in(stack: Any, before: Mapping[str, Any], after: Mapping[str, Any], name: str) -> bool:
    cell = after[name]
    if cell is not before[name] or not _is_array(cell) or (_is_tensor(cell) and not cell.is_contiguous()):
        return False
    return bool(cell.shape == stack.shape[1:] and cell.dtype == stack.dtype)


def _check_keys(what: str, samples: Sequence[Mapping[str, Any]], rows: Sequence[int]) -> None:
    for sample, row in zip(samples, rows, strict=True):
        if sample.keys() != samples[0].keys():
            raise ValueError(
                f"{what} with different keys: {list(samples[0])} for row {rows[0]} and {list(sample)} for "
                f"row {row}"
            )


def _stack(name: str, arrays: list[Any], mode: Mode | None, rows: Sequence[int]) -> Any:
    tensors = all(map(_is_tensor, arrays))
    arrays = arrays if tensors else [np.asarray(array) for array in arrays]
    first = arrays[0]
    for array, row in zip(arrays, rows, strict=True):
        if array.ndim != first.ndim or (mode != "pad" and array.shape != first.shape):
            raise ValueError(
                f"field {name!r} has different shapes in one batch: {tuple(first.shape)} from row {rows[0]} "
                f"and {tuple(array.shape)} from row {row}; give them one size, or pass collate="
                + ("'pad' or 'list'" if array.ndim == first.ndim else "'list'")
            )
    library = sys.modules["torch"] if tensors else np
    if all(array.shape == first.shape for array in arrays):
        return library.stack(arrays)
    dtype = library.concatenate([array.reshape(-1)[:0] for array in arrays]).dtype
    room = map(max, zip(*(array.shape for array in arrays), strict=True))
    padded = library.zeros((len(arrays), *room), dtype=dtype)
    for i, array in enumerate(arrays):
        padded[(i, *map(slice, array.shape))] = array
    return padded
