"""What is done to a clip's pictures. An op makes its random choices once for the whole clip."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from stoker import _core
from stoker._arguments import choice, flag, is_sequence, items
from stoker._spec import Numbers, Real, Size, Spec, Whole

Filter = Literal["bilinear", "bicubic", "area", "lanczos", "nearest"]


def _resampling(op: "Resize | RandomResizedCrop", numbers: Numbers) -> _core.Resampling:
    return _core.Resampling(
        choice(numbers.label("filter"), op.filter, _core.Filter),
        flag(numbers.label("antialias"), op.antialias),
    )


@dataclass(frozen=True)
class Resize(Spec):
    """Scales to `(height, width)`, or keeps the picture's shape.

    Attributes:
        short_side: The length of the shorter side.
        cover: The result is the smallest that covers this size. A `Crop` usually follows.
    """

    size: Size | None = None
    _: KW_ONLY
    short_side: Whole | None = None
    cover: Size | Whole | None = None
    filter: Filter = "bilinear"
    antialias: bool = True

    def _native(self, numbers: Numbers) -> _core.Resize:
        if self.size is not None and not is_sequence(self.size):
            raise TypeError(
                f"Resize({self.size!r}) could mean a square or the short side: "
                f"write Resize(({self.size!r}, {self.size!r})) or Resize(short_side={self.size!r})"
            )
        return _core.Resize(
            None if self.size is None else numbers.size("size", self.size),
            None if self.short_side is None else numbers.whole("short_side", self.short_side),
            None if self.cover is None else numbers.size("cover", self.cover),
            _resampling(self, numbers),
        )


@dataclass(frozen=True)
class Crop(Spec):
    """Cuts out `(height, width)`, or a square. A picture that is smaller is a `DataError`."""

    size: Size | Whole
    _: KW_ONLY
    at: Literal["center", "random"] = "center"

    def _native(self, numbers: Numbers) -> _core.Crop:
        return _core.Crop(numbers.size("size", self.size), choice("Crop: at", self.at, _core.Position))


@dataclass(frozen=True)
class RandomResizedCrop(Spec):
    """Cuts out a random box and scales it to `(height, width)`, or to a square.

    Attributes:
        scale: The range of the box's area, as a share of the picture's.
        ratio: The range of its width over its height.
    """

    size: Size | Whole
    _: KW_ONLY
    scale: tuple[Real, Real] = (0.08, 1.0)
    ratio: tuple[Real, Real] = (3 / 4, 4 / 3)
    filter: Filter = "bilinear"
    antialias: bool = True

    def _native(self, numbers: Numbers) -> _core.RandomResizedCrop:
        return _core.RandomResizedCrop(
            numbers.size("size", self.size),
            numbers.interval("scale", self.scale),
            numbers.interval("ratio", self.ratio),
            _resampling(self, numbers),
        )


@dataclass(frozen=True)
class Flip(Spec):
    """Mirrors left and right with probability `p`."""

    p: Real = 0.5

    def _native(self, numbers: Numbers) -> _core.Flip:
        return _core.Flip(numbers.real("p", self.p))


Op = Resize | Crop | RandomResizedCrop | Flip


def native_ops(ops: Any) -> tuple[list[Any], list[_core.Col]]:
    """The ops' C++ twins, and the numbers in them that come from columns."""
    natives, cols = [], []
    for position, op in enumerate(items("ops", ops)):
        if not isinstance(op, Op):
            raise TypeError(f"ops takes Resize, Crop, RandomResizedCrop and Flip objects, not {op!r}")
        numbers = Numbers(op, position)
        natives.append(op._native(numbers))
        cols += numbers.cols
    return natives, cols
