"""Which frames of a video a clip takes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from stoker import _core
from stoker._arguments import INT64, choice, is_sequence, items
from stoker._spec import Numbers, Real, Spec, Varying, Whole

Pad = Literal["repeat_last", "loop", "zeros", "error"]
ClipPosition = Literal["random", "start", "center", "spread"]
SegmentPosition = Literal["random", "center"]

_MOST_FRAMES = 1_000_000


@dataclass(frozen=True)
class Clip(Spec):
    """`n` frames in a row, `stride` apart; or, with `fps`, the frames shown 1/fps seconds apart.

    Attributes:
        at: Where in the window the clips lie. "spread" puts the first at its start and the last at its end.
        clips: How many, from one decode.
        pad: What stands in for frames past the end of a window that is too short.
    """

    n: Whole
    stride: Whole = 1
    _: KW_ONLY
    fps: Real | None = None
    at: ClipPosition = "random"
    clips: Whole = 1
    pad: Pad = "repeat_last"

    def _native(self, numbers: Numbers) -> _core.Clip:
        return _core.Clip(
            numbers.whole("count", self.n),
            numbers.whole("stride", self.stride, 2),
            numbers.real_or_none("fps", self.fps),
            choice("Clip: at", self.at, _core.Position, get_args(ClipPosition)),
            choice("Clip: pad", self.pad, _core.Pad),
            numbers.whole("clips", self.clips),
        )


@dataclass(frozen=True)
class Segments(Spec):
    """One frame from each of `n` equal parts of the video: a random one, or the one at its center."""

    n: Whole
    _: KW_ONLY
    at: SegmentPosition = "random"
    pad: Pad = "repeat_last"

    def _native(self, numbers: Numbers) -> _core.Segments:
        return _core.Segments(
            numbers.whole("count", self.n),
            choice("Segments: at", self.at, _core.Position, get_args(SegmentPosition)),
            choice("Segments: pad", self.pad, _core.Pad),
        )


@dataclass(frozen=True)
class Uniform(Spec):
    """Frames spread evenly from the first to the last: `round(linspace(0, N - 1, n))`.

    With `fps` instead of `n`, the count is the duration times `fps`, but no more than the video has. It is
    rounded down to a `multiple`, and kept from `min` to `max`.
    """

    n: Whole | None = None
    _: KW_ONLY
    fps: Real | None = None
    min: Whole | None = None
    max: Whole | None = None
    multiple: Whole = 1

    def _native(self, numbers: Numbers) -> _core.Uniform:
        return _core.Uniform(
            numbers.whole_or_none("count", self.n),
            numbers.real_or_none("fps", self.fps),
            numbers.whole_or_none("min", self.min),
            numbers.whole_or_none("max", self.max, _MOST_FRAMES),
            numbers.whole("multiple", self.multiple),
        )


@dataclass(frozen=True)
class At(Spec):
    """Exactly these frames, by number or by their time in seconds, counted from the window's start.

    Attributes:
        indices: One number, a list, or a list for each view. The same goes for `times`.
        offsets: Each is added to each index or time.
        tolerance: Takes the frame nearest to each time. If none is within these seconds, `DataError`.
        pad: What stands in for frames outside the window.
    """

    indices: Whole | Sequence[Whole] | Sequence[Sequence[int]] | None = None
    _: KW_ONLY
    times: Real | Sequence[Real] | Sequence[Sequence[float]] | None = None
    offsets: Sequence[Real] | Varying | None = None
    tolerance: Real | None = None
    pad: Pad = "repeat_last"

    def _native(self, numbers: Numbers) -> _core.At:
        indices, index_rows = _flattened(numbers, "indices", self.indices)
        times, time_rows = _flattened(numbers, "times", self.times)
        offsets = () if self.offsets is None else numbers.constant("offsets", self.offsets, ())
        return _core.At(
            [numbers.whole(f"indices.{i}", index, allowed=INT64) for i, index in enumerate(indices)],
            [numbers.real(f"times.{i}", time) for i, time in enumerate(times)],
            choice("At: pad", self.pad, _core.Pad),
            [numbers.real(f"offsets.{i}", offset) for i, offset in enumerate(items("At: offsets", offsets))],
            numbers.real_or_none("tolerance", self.tolerance),
            index_rows or time_rows,
        )


def _flattened(numbers: Numbers, name: str, value: Any) -> tuple[Sequence[Any], int | None]:
    """The numbers in turn; and if they are a table, how many rows it has."""
    value = numbers.constant(name, () if value is None else value, 0)
    members = items(numbers.label(name), value) if is_sequence(value) else (value,)
    if not any(map(is_sequence, members)):
        return members, None
    rows = [items(f"each row of {numbers.label(name)}", row) for row in members]
    if len(set(map(len, rows))) > 1:
        raise ValueError(f"the rows of {numbers.label(name)} must be equally long")
    return [number for row in rows for number in row], len(rows)


Frames = Clip | Segments | Uniform | At
