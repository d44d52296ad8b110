"""A pipeline file in plain words. They come from the file and its trial, and never from the model."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import stoker as sk
from stoker._pipeline.file import PipelineFile
from stoker._wording import counted
from stoker.cli.draft.text import inline, printable
from stoker.cli.draft.trial import Trial, Value

_STARTS = {"random": "a random start", "start": "the start", "center": "the middle", "spread": "even steps"}
_CROPS = {
    "center": "the central {}",
    "random": "a random {}",
    "three": "three views of {}, along the longer side",
    "ten": "ten views of {}: corners and centre, and their mirror images",
}
_ON_ERROR = {
    "raise": "stops the run",
    "skip": "is left out of its batch",
    "replace": "is replaced by another",
}


def explain(trial: Trial, rows: int) -> list[str]:
    file = trial.file
    lines = [_rows(trial, rows)]
    lines += [f"{name}: {_field(own)}." for name, own in file.fields.items()]
    lines.append(f"Order: {_order(file)}.")
    batches = [f"{_how_many(_batch_size(file))}, as {file.framework} arrays"]
    batches += ["an incomplete last batch is dropped"] * file.option("drop_last")
    if collate := file.option("collate"):
        batches.append(f"collated by {inline(collate)}")
    fate = _ON_ERROR[file.option("on_error")]
    if file.option("on_error") != "raise":
        fate += f", until more than {100 * file.option('max_errors'):g}% of the rows, and ten, have failed"
    lines.append(f"Batches: {'; '.join(batches)}. A file that fails {fate}.")
    if file.pack:
        settings = ", ".join(f"{name.replace('_', ' ').strip()} {own}" for name, own in file.pack.items())
        lines.append(f"Packing, when asked for: {settings}.")
    return list(map(printable, lines))


def _batch_size(file: PipelineFile) -> Any:
    order = file.option("order")
    return (isinstance(order, sk.Buckets) and order.batch_size) or file.option("batch_size")


def _how_many(size: Any) -> str:
    if isinstance(size, int):
        return f"{size:,} to a batch"
    # Each key is there once for each way of reading it.
    listed = {key: own for key, own in size.items() if isinstance(key, tuple)} or size
    each = {_shown(key).casefold(): f"{own or 'none'} for {_shown(key)}" for key, own in listed.items()}
    return f"sized by bucket ({', '.join(each.values())})"


def batch_shapes(trial: Trial) -> dict[str, dict[str, Any]]:
    """A length is None where it varied, or depends on the bucket."""
    size = _batch_size(trial.file)

    def facts(value: Value) -> dict[str, Any]:
        lengths = [own[0] if len(set(own)) == 1 else None for own in zip(*value.shapes, strict=False)]
        shape = [size if isinstance(size, int) else None, *lengths]
        return {"dtype": value.dtype, "shape": shape, "list": value.is_list, "sample_shapes": value.shapes}

    return {name: facts(value) for name, value in trial.values.items()}


def notes(trial: Trial, description: str, settings: dict[str, Any]) -> list[str]:
    """What deserves a second look."""
    found = list(trial.notes)
    has_tensors = any(isinstance(field, sk.Tensor) for field in trial.file.fields.values())
    if trial.unreadable and trial.file.option("on_error") == "raise":
        found.append(
            f"{trial.unreadable} of {trial.passed} files tried cannot be read, and will stop the run. "
            f"Add {'' if has_tensors else '{probe: readable} to the filter, or '}on_error: skip."
        )
    collate = trial.file.option("collate")
    for name, value in trial.values.items():
        mode = collate.get(name) if isinstance(collate, dict) else collate
        if len(value.shapes) > 1 and not value.is_list and mode != "pad":
            found.append(f"Samples of {name} differ in shape, and a batch that mixes shapes will fail.")
    used = set(_numbers_in(inline(settings)))
    if unused := [f"{number:g}" for number in dict.fromkeys(_numbers_in(description)) if number not in used]:
        found.append(f"The description has {' and '.join(unused)}, but the file has not.")
    return list(map(printable, found))


def _numbers_in(text: str) -> Iterator[float]:
    for number in re.findall(r"(?<![a-wyzA-Z\d.])\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)):
        yield float(number)


def _rows(trial: Trial, rows: int) -> str:
    conditions = trial.file.filter
    if not conditions:
        return f"Rows: all {rows:,}."
    if trial.probed == trial.rows_left or not any(condition.probe for condition in conditions):
        count = f"{trial.passed if trial.probed == trial.rows_left else trial.rows_left:,} of {rows:,}"
    else:
        estimate = float(f"{trial.rows_left * trial.passed / trial.probed:.2g}")
        count = f"about {min(estimate, trial.rows_left):,.0f} of {rows:,}, to judge by {trial.probed:,} files"
    probed = {own.column for own in conditions if own.probe}
    read = {field.column for field in trial.file.fields.values() if not isinstance(field, str)}
    words = [
        f"{own} (of {own.column})" if own.probe and len(probed | read) > 1 else str(own) for own in conditions
    ]
    return f"Rows: those where {', and '.join(words)}. That is {count}."


def _shown(value: Any) -> str:
    if isinstance(value, sk.Col):
        return f"the row's {value.name}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(_shown, value)) + ")"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _size(size: Any) -> str:
    return " x ".join(map(_shown, size if isinstance(size, tuple) else (size, size)))


def _span(ends: Any) -> str:
    return " to ".join(map(_shown, ends)) if isinstance(ends, tuple) else _shown(ends)


def _with_rest(words: str, spec: Any, *told: str) -> str:
    """Adds each argument that the words leave out, unless it has its default. So nothing goes unsaid."""
    rest = [
        f"{own.name.replace('_', ' ')} {_shown(value)}"
        for own in dataclasses.fields(spec)
        if own.name not in told and (value := getattr(spec, own.name)) != own.default
    ]
    return f"{words} ({', '.join(rest)})" if rest else words


def _frames(frames: Any) -> str:
    count = getattr(frames, "n", None)
    some = counted(count, "frame") if isinstance(count, int) else f"{_shown(count)} frames"
    match frames:
        case sk.Clip():
            pace = "in a row" if frames.stride == 1 else f"at stride {_shown(frames.stride)}"
            pace = pace if frames.fps is None else f"at {_shown(frames.fps)} fps"
            return _with_rest(f"{some} {pace} from {_STARTS[frames.at]}", frames, "n", "stride", "fps", "at")
        case sk.Segments():
            which = "a random one" if frames.at == "random" else "the central one"
            return _with_rest(f"{some}, {which} from each equal part", frames, "n", "at")
        case sk.Uniform():
            some = some if frames.fps is None else f"{_shown(frames.fps)} frames a second"
            return _with_rest(f"{some}, spread evenly from the first to the last", frames, "n", "fps")
        case sk.At():
            return _with_rest("chosen frames", frames)
    return "frames" if frames is None else f"the frames listed in {_shown(frames)}"


def _op(op: Any) -> str:
    match op:
        case sk.Resize():
            goal = f"a short side of {_shown(op.short_side)}" if op.short_side else _size(op.size)
            goal = f"cover {_size(op.cover)}" if op.cover else goal
            return _with_rest(f"resized to {goal}", op, "size", "short_side", "cover")
        case sk.Crop():
            return f"cropped to {_CROPS[op.at].format(_size(op.size))}"
        case sk.RandomResizedCrop():
            words = f"a random box with {_span(op.scale)} of the area, resized to {_size(op.size)}"
            return _with_rest(words, op, "size", "scale")
        case sk.Flip():
            return f"mirrored with probability {_shown(op.p)}"
        case sk.Box():
            return f"cropped to the top, left, height and width {_shown(op.box)}"
    if op == sk.ColorJitter():
        return "colours left as they are, since ColorJitter has no amounts"
    return _with_rest("colours varied at random", op)


def _field(field: sk.Field) -> str:
    if isinstance(field, str):
        return f"the column {field}"
    if isinstance(field, sk.Audio):
        rate = "its own rate" if field.rate is None else f"{_shown(field.rate)} Hz"
        return _with_rest(f"the sound of {field.column}, at {rate}", field, "column", "rate")
    if isinstance(field, sk.Tensor):
        return _with_rest(f"the array in {field.column}", field, "column")
    taken = _frames(field.frames) if isinstance(field, sk.Video) else "the picture"
    values = "uint8 from 0 to 255" if field.dtype == "uint8" else f"{field.dtype} from 0 to 1"
    values += "" if field.mean is None else f", less {_shown(field.mean)}"
    values += "" if field.std is None else f", divided by {_shown(field.std)}"
    head = _with_rest(
        f"from {field.column}, {taken}", field, "column", "frames", "ops", "dtype", "mean", "std"
    )
    return "; ".join([head, *map(_op, field.ops), values])


def _order(file: PipelineFile) -> str:
    order = file.option("order") or (sk.Shuffle() if file.option("shuffle") else None)
    seed = f", with seed {file.option('seed')}" if file.option("seed") else ""
    if order is None:
        return f"the data's own, not shuffled{seed}"
    if isinstance(order, sk.Buckets):
        words = f"each batch holds rows with the same {' and '.join(order.by)}"  # type: ignore[arg-type]
        words += ", shuffled for each epoch" if order.shuffle else ", not shuffled"
        return _with_rest(words, order, "by", "batch_size", "shuffle") + seed
    words = "shuffled for each epoch"
    if order.balance:
        words += f", so that each {order.balance} is drawn equally often"
    elif order.weights is not None:
        words += f", and drawn in proportion to {order.weights}"
    return _with_rest(words, order, "balance", "weights") + seed
