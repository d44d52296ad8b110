"""What a sample holds."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from stoker import _core
from stoker._frames import Frames
from stoker._ops import Op, native_ops
from stoker._output import Layout, PerChannel, dtype_name, output_format
from stoker._spec import Numbers, Spec


@dataclass(frozen=True)
class Video(Spec):
    """A clip from the video that a column names.

    Attributes:
        column: The column of paths.
        frames: A `Clip`, `Segments`, `Uniform` or `At`.
        ops: Crops, resizes and flips, in order.
        layout: The order of time, channel, height and width.
        dtype: "uint8", "float32", "float16" or "bfloat16". Floats run from 0 to 1.
        mean: Subtracted from floats: one number, or one each for red, green and blue.
        std: What floats are then divided by.
    """

    column: str
    frames: Frames
    ops: Sequence[Op] = ()
    _: KW_ONLY
    layout: Layout = "TCHW"
    dtype: Any = "uint8"
    mean: PerChannel = None
    std: PerChannel = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtype_name(self.dtype))
        super().__post_init__()

    def _native(self, numbers: Numbers) -> _core.Video:
        if not isinstance(self.column, str):
            raise TypeError(f"Video: column must be the name of a column, not {self.column!r}")
        if not isinstance(self.frames, Frames):
            raise TypeError(f"Video: frames must be a Clip, Segments, Uniform or At, not {self.frames!r}")
        frames = self.frames._native(numbers)
        ops, cols = native_ops(self.ops)
        output = output_format(self.layout, self.dtype, self.mean, self.std)
        return _core.Video(self.column, frames, ops, output, numbers.cols + cols)
