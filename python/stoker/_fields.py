"""What a sample holds."""

import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from stoker import _core
from stoker._arguments import choice, real, seed_bits
from stoker._dataset import open as open_dataset
from stoker._errors import DataError
from stoker._frames import At, Frames
from stoker._hooks import Hooks
from stoker._ops import Op, native_ops
from stoker._output import (
    DType,
    Framework,
    Layout,
    PerChannel,
    delivered,
    dtype_name,
    native_framework,
    output_format,
)
from stoker._reader import Source, path_or_content
from stoker._spec import Numbers, Real, Spec, Varying, Whole, varies

_LATEST_END = 1e9
_IMAGE_LAYOUTS: dict[str, Layout] = {"CHW": "TCHW", "HWC": "THWC"}


class MediaField(Spec):
    """The base of the fields that read media."""

    column: str

    def read(
        self,
        source: Source | Sequence[Source],
        *,
        row: Mapping[str, Any] | None = None,
        seed: int | None = None,
        framework: Framework = "numpy",
        storage: Mapping[str, Any] | None = None,
    ) -> Any:
        """Runs the field on one path, URL, bytes or binary file, with the very code that a loader runs.

        Args:
            row: The cells that `Col` and `ctx.row` read.
            seed: Without one, random choices are made afresh at each call.
            storage: As in `stoker.open`.
        """
        if getattr(self, "like", None) is not None:
            raise ValueError("a field with like needs the other field too; read both with Samples")
        native = framework_for(framework, {"": self})
        cell = [_cell(one) for one in source] if isinstance(source, list | tuple) else _cell(source)
        data = open_dataset(
            {**{name: [value] for name, value in (row or {}).items()}, self.column: [cell]}, storage=storage
        )
        hooks = Hooks(data._native)
        bits = secrets.randbits(64) if seed is None else seed_bits(seed)
        try:
            (values, _), _ = _core.Samples(data._native, native_fields({"": self}, hooks), bits).get(
                0, 0, native
            )
        except DataError as error:
            if error.row is None:  # The user's own.
                raise
            raise DataError(error.path, error.reason) from None
        return delivered(values[""], native)

    def _name(self, parameter: str, wanted: str) -> Any:
        value = getattr(self, parameter)
        if not isinstance(value, str) and (value is not None or parameter == "column"):
            raise TypeError(f"{type(self).__name__}: {parameter} must be the name of {wanted}, not {value!r}")
        return value


def _cell(source: Any) -> str | bytes:
    content = path_or_content(source)
    return content if isinstance(content, str) else content.tobytes()


@dataclass(frozen=True)
class Video(MediaField):
    """Clips from a video, a folder of frames or a still image.

    Attributes:
        column: The column of paths or bytes, or of lists of them.
        frames: A `Clip`, `Segments`, `Uniform` or `At`; or `fn(ctx)`, for indices of [T] or [views, T].
        ops: What is done to the pictures, in order.
        start: The window that frames are taken from begins at this time. For a list of videos, a `Col` holds
            one time for all of them or one for each.
        end: It ends before this time.
        copies: This many draws of the ops for each clip, from one decode.
        like: The field whose seconds, relative boxes and flips this one shares.
        layout: The order of time, channel, height and width.
        dtype: "uint8", "float32", "float16" or "bfloat16". Floats run from 0 to 1.
        mean: Subtracted from floats: one number, or one each for red, green and blue.
        std: What floats are then divided by.
        folder_fps: The frame rate of a folder of frames.
        folder_pattern: Which of its images are the frames, such as "img_*", where it holds several series.
        decoder: "cpu", or "nvdec" for a GPU's hardware decoder. The pixels are the same.
    """

    column: str
    frames: Frames | Varying | None = None
    ops: Sequence[Op] = ()
    _: KW_ONLY
    start: Real | None = None
    end: Real | None = None
    copies: Whole = 1
    like: str | None = None
    layout: Layout = "TCHW"
    dtype: DType = "uint8"
    mean: PerChannel = None
    std: PerChannel = None
    folder_fps: float = 30
    folder_pattern: str | None = None
    decoder: Literal["cpu", "nvdec"] = "cpu"

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtype_name(self.dtype))
        super().__post_init__()

    def _native(self, numbers: Numbers) -> _core.Video:
        if isinstance(self.column, Frames):
            raise TypeError(f'Video: the column comes first, as in Video("path", {self.column!r})')
        frames: Any = At(self.frames) if varies(self.frames) else self.frames  # type: ignore[arg-type]
        if not isinstance(frames, Frames) and (frames is not None or self.like is None):
            raise TypeError(
                f"Video: frames must be a Clip, Segments, Uniform, At or function, not {frames!r}"
            )
        start = numbers.real_or_none("start", self.start, 0)
        end = numbers.real_or_none("end", self.end, _LATEST_END)
        copies = numbers.whole("copies", self.copies)
        return _core.Video(
            self._name("column", "a column"),
            None if frames is None else frames._native(numbers.of(frames)),
            native_ops(self.ops, numbers),
            output_format(self.layout, self.dtype, self.mean, self.std),
            numbers.variables,
            start,
            end,
            copies,
            self._name("like", "a field"),
            real("Video: folder_fps", self.folder_fps),
            self._name("folder_pattern", "the frames' files"),
            choice("Video: decoder", self.decoder, _core.VideoDecoder),
        )


@dataclass(frozen=True)
class Image(MediaField):
    """A still image, or the first frame of an animation.

    Attributes:
        column: The column of paths or bytes, or of lists of them.
        ops: What is done to the picture, in order.
        copies: This many draws of the ops, from one decode.
        like: The field whose relative boxes and flips this one shares.
        layout: The order of channel, height and width.
        dtype: "uint8", "float32", "float16" or "bfloat16". Floats run from 0 to 1.
        mean: Subtracted from floats: one number, or one each for red, green and blue.
        std: What floats are then divided by.
    """

    column: str
    ops: Sequence[Op] = ()
    _: KW_ONLY
    copies: Whole = 1
    like: str | None = None
    layout: Literal["CHW", "HWC"] = "CHW"
    dtype: DType = "uint8"
    mean: PerChannel = None
    std: PerChannel = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtype_name(self.dtype))
        super().__post_init__()

    def _native(self, numbers: Numbers) -> _core.Image:
        if self.layout not in _IMAGE_LAYOUTS:
            raise ValueError(f"Image: layout must be 'CHW' or 'HWC', not {self.layout!r}")
        copies = numbers.whole("copies", self.copies)
        return _core.Image(
            self._name("column", "a column"),
            native_ops(self.ops, numbers),
            output_format(_IMAGE_LAYOUTS[self.layout], self.dtype, self.mean, self.std),
            numbers.variables,
            copies,
            self._name("like", "a field"),
        )


@dataclass(frozen=True)
class Audio(MediaField):
    """The sound of an audio or video file, as float32 of [channels, samples].

    Attributes:
        column: The column of paths or bytes, or of lists of them.
        rate: Samples a second. By default the track's own.
        channels: The track is mixed to this many. By default it keeps its own.
        start: The window begins at this time.
        end: It ends before this time, or with the track.
        duration: It lasts exactly this long, and silence fills what the track lacks.
        like: The field whose seconds this one shares.
    """

    column: str
    _: KW_ONLY
    rate: Whole | None = None
    channels: Whole | None = None
    start: Real | None = None
    end: Real | None = None
    duration: Real | None = None
    like: str | None = None

    def _native(self, numbers: Numbers) -> _core.Audio:
        return _core.Audio(
            self._name("column", "a column"),
            numbers.whole_or_none("rate", self.rate),
            numbers.whole_or_none("channels", self.channels),
            numbers.real_or_none("start", self.start, 0),
            numbers.real_or_none("end", self.end, _LATEST_END),
            numbers.real_or_none("duration", self.duration),
            self._name("like", "a field"),
            numbers.variables,
        )


@dataclass(frozen=True)
class Tensor(MediaField):
    """An array from an npy, npz or safetensors file, with the dtype that it has there.

    Attributes:
        column: The column of paths or bytes, or of lists of them.
        key: Which array, where the file holds several.
    """

    column: str
    _: KW_ONLY
    key: str | None = None

    def _native(self, numbers: Numbers) -> _core.Tensor:
        return _core.Tensor(self._name("column", "a column"), self._name("key", "an array"))


Field = str | Video | Image | Audio | Tensor


def copy_of_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must be a dict such as {{'video': Video(...)}}, not {fields!r}")
    return dict(fields)


def native_fields(fields: Mapping[str, Any], hooks: Hooks) -> list[tuple[str, Any]]:
    natives = []
    for name, field in copy_of_fields(fields).items():
        if not isinstance(name, str) or not isinstance(field, Field):
            raise TypeError(
                "each field must be a name with a column's name, a Video, an Image, an Audio or a Tensor, "
                f"not {name!r}: {field!r}"
            )
        if isinstance(field, Video) and field.like is not None and _repeats_frames(field, fields):
            field = dataclasses.replace(field, frames=None)
        natives.append((name, field if isinstance(field, str) else field._native(Numbers(field, hooks))))
    return natives


def framework_for(framework: Framework, fields: Mapping[str, Any]) -> _core.Framework:
    return native_framework(framework, [getattr(field, "dtype", None) for field in fields.values()])


def _repeats_frames(video: Video, fields: Mapping[str, Any]) -> bool:
    """To repeat the leader's `frames` is to ask for the very same moments."""
    leader = fields.get(video.like or "")
    for _ in fields:  # Bounded, since a circle is refused only later.
        if isinstance(leader, Video) and leader.frames is None:
            leader = fields.get(leader.like or "")
    return isinstance(leader, Video) and leader.frames == video.frames
