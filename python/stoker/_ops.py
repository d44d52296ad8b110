"""What is done to a clip's pictures. An op makes its random choices once for the whole clip."""

import importlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from stoker import _core
from stoker._arguments import choice, flag, is_sequence, items
from stoker._spec import Numbers, Real, Size, Spec, Varying, Whole, is_function, varies

Filter = Literal["bilinear", "bicubic", "area", "lanczos", "nearest"]
CropPosition = Literal["center", "random", "three", "ten"]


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

    size: Size | Varying | None = None
    _: KW_ONLY
    short_side: Whole | None = None
    cover: Size | Whole | None = None
    filter: Filter = "bilinear"
    antialias: bool = True

    def _native(self, numbers: Numbers) -> _core.Resize:
        if self.size is not None and not is_sequence(self.size) and not varies(self.size):
            raise TypeError(
                f"Resize({self.size!r}) could mean a square or the short side: "
                f"write Resize(({self.size!r}, {self.size!r})) or Resize(short_side={self.size!r})"
            )
        return _core.Resize(
            None if self.size is None else numbers.size("size", self.size),
            numbers.whole_or_none("short_side", self.short_side),
            None if self.cover is None else numbers.size("cover", self.cover),
            _resampling(self, numbers),
        )


@dataclass(frozen=True)
class Crop(Spec):
    """Cuts out `(height, width)`, or a square. A picture that is smaller is a `DataError`.

    Attributes:
        at: "three" gives the start, center and end of the longer axis as views. "ten" gives the corners and
            the center, and then those of the mirror image.
    """

    size: Size | Whole
    _: KW_ONLY
    at: CropPosition = "center"

    def _native(self, numbers: Numbers) -> _core.Crop:
        at = choice("Crop: at", self.at, _core.Position, get_args(CropPosition))
        return _core.Crop(numbers.size("size", self.size), at)


@dataclass(frozen=True)
class RandomResizedCrop(Spec):
    """Cuts out a random box and scales it to `(height, width)`, or to a square.

    Attributes:
        scale: The range of the box's area, as a share of the picture's.
        ratio: The range of its width over its height.
    """

    size: Size | Whole
    _: KW_ONLY
    scale: tuple[Real, Real] | Varying = (0.08, 1.0)
    ratio: tuple[Real, Real] | Varying = (3 / 4, 4 / 3)
    filter: Filter = "bilinear"
    antialias: bool = True

    def _native(self, numbers: Numbers) -> _core.RandomResizedCrop:
        return _core.RandomResizedCrop(
            numbers.size("size", self.size),
            numbers.reals("scale", self.scale, (1e-9, 1e9)),
            numbers.reals("ratio", self.ratio, (1e-9, 1e9)),
            _resampling(self, numbers),
        )


@dataclass(frozen=True)
class Flip(Spec):
    """Mirrors left and right with probability `p`."""

    p: Real = 0.5

    def _native(self, numbers: Numbers) -> _core.Flip:
        return _core.Flip(numbers.real("p", self.p))


@dataclass(frozen=True)
class Box(Spec):
    """Cuts out `(top, left, height, width)`, with its edges rounded to whole pixels of the op's input.

    Attributes:
        box: As a rule `fn(ctx)` or a `Col`. One that does not lie within the picture is a `DataError`.
    """

    box: tuple[Real, Real, Real, Real] | Varying

    def _native(self, numbers: Numbers) -> _core.Box:
        return _core.Box(*numbers.reals("box", self.box, (0, 0, 1, 1)))


@dataclass(frozen=True, kw_only=True)
class ColorJitter(Spec):
    """Adjusts colours as torchvision does, by random amounts and in a random order.

    Attributes:
        brightness: The range of the factor. One number x stands for 1 - x to 1 + x.
        contrast: The same.
        saturation: The same.
        hue: The range of the turn, within -0.5 to 0.5. One number x stands for -x to x.
    """

    brightness: Real | tuple[Real, Real] = 0
    contrast: Real | tuple[Real, Real] = 0
    saturation: Real | tuple[Real, Real] = 0
    hue: Real | tuple[Real, Real] = 0

    def _native(self, numbers: Numbers) -> _core.ColorJitter:
        def bounds(name: str, center: float, least: float, most: float) -> list[float]:
            value = numbers.constant(name, getattr(self, name), 0)
            if is_sequence(value):
                return numbers.reals(name, value, (least, most))
            reach = numbers.real(name, value)
            if reach < 0:
                raise ValueError(f"{numbers.label(name)} must not be negative, as {reach} is")
            return [max(center - reach, 0) if center else -reach, center + reach]

        factors = [bounds(name, 1, 0, 1000) for name in ("brightness", "contrast", "saturation")]
        return _core.ColorJitter(factors[0], factors[1], factors[2], bounds("hue", 0, -0.5, 0.5))


@dataclass(frozen=True)
class Map(Spec):
    """Runs `fn(pixels)` or `fn(pixels, ctx)` on each view, as the ops before it have left it.

    Attributes:
        fn: Takes and returns uint8 of [T, 3, H, W], or [3, H, W] for an `Image`, whatever the field's layout
            and dtype. It may change the height and width.
        framework: Whose array it is given.
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    framework: Literal["numpy", "torch"] = "numpy"

    def _native(self, numbers: Numbers) -> _core.Map:
        if not is_function(self.fn):
            raise TypeError(f"Map takes a function, not {self.fn!r}")
        framework = choice("Map: framework", self.framework, _core.Framework, ["numpy", "torch"])
        wrap = importlib.import_module("torch").from_numpy if framework is _core.Framework.torch else None
        return _core.Map(numbers.hooks.for_pixels(self.fn, wrap))


Op = Resize | Crop | RandomResizedCrop | Flip | Box | ColorJitter | Map


def native_ops(ops: Any, numbers: Numbers) -> list[Any]:
    """The ops' C++ twins. What varies in them is added to `numbers`."""
    natives = []
    for position, op in enumerate(items("ops", ops)):
        if not isinstance(op, Op):
            advice = "; put a function on pixels into Map(...)" if is_function(op) else ""
            raise TypeError(f"ops takes objects such as Resize(...) and Flip(), not {op!r}{advice}")
        natives.append(op._native(numbers.of(op, position)))
    return natives
