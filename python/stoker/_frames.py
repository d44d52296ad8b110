"""Which frames of a video a clip takes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from stoker import _core
from stoker._arguments import INT64, choice, items
from stoker._spec import Numbers, Real, Spec, Whole

Pad = Literal["repeat_last", "loop", "zeros", "error"]

_MOST_FRAMES = 1_000_000


@dataclass(frozen=True)
class Clip(Spec):
    """`n` frames in a row, `stride` apart; or, with `fps`, the frames shown 1/fps seconds apart.

    Attributes:
        at: Where in the video the clip lies.
        pad: What stands in for frames past the end of a video that is too short.
    """

    n: Whole
    stride: Whole = 1
    _: KW_ONLY
    fps: Real | None = None
    at: Literal["random", "start", "center"] = "random"
    pad: Pad = "repeat_last"

    def _native(self, numbers: Numbers) -> _core.Clip:
        return _core.Clip(
            numbers.whole("count", self.n),
            numbers.whole("stride", self.stride, 2),
            None if self.fps is None else numbers.real("fps", self.fps),
            choice("Clip: at", self.at, _core.Position),
            choice("Clip: pad", self.pad, _core.Pad),
        )


@dataclass(frozen=True)
class Segments(Spec):
    """One frame from each of `n` equal parts of the video: a random one, or the one at its center."""

    n: Whole
    _: KW_ONLY
    at: Literal["random", "center"] = "random"
    pad: Pad = "repeat_last"

    def _native(self, numbers: Numbers) -> _core.Segments:
        return _core.Segments(
            numbers.whole("count", self.n),
            choice("Segments: at", self.at, _core.Position),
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
            None if self.n is None else numbers.whole("count", self.n),
            None if self.fps is None else numbers.real("fps", self.fps),
            None if self.min is None else numbers.whole("min", self.min),
            None if self.max is None else numbers.whole("max", self.max, _MOST_FRAMES),
            numbers.whole("multiple", self.multiple),
        )


@dataclass(frozen=True)
class At(Spec):
    """Exactly these frames, by number or by their time in seconds, in this order."""

    indices: Sequence[Whole] | None = None
    _: KW_ONLY
    times: Sequence[Real] | None = None
    pad: Pad = "repeat_last"

    def _native(self, numbers: Numbers) -> _core.At:
        indices = () if self.indices is None else items("At: indices", self.indices)
        times = () if self.times is None else items("At: times", self.times)
        return _core.At(
            [numbers.whole(f"indices.{i}", index, allowed=INT64) for i, index in enumerate(indices)],
            [numbers.real(f"times.{i}", time) for i, time in enumerate(times)],
            choice("At: pad", self.pad, _core.Pad),
        )


Frames = Clip | Segments | Uniform | At
