"""The usual training sample of each kind of media, for measuring data that comes without a pipeline."""

from typing import Any

from stoker._fields import Audio, Field, Image, Tensor, Video
from stoker._frames import Clip
from stoker._ops import Flip, RandomResizedCrop

USUAL_STRIDE = 4
_IMAGENET: dict[str, Any] = {"dtype": "float32", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def usual_field(kind: str, column: str, stride: int = USUAL_STRIDE) -> tuple[Field, str]:
    """With what it is, in words."""
    if kind == "tensor":
        return Tensor(column), "a tensor"
    if kind == "audio":
        return Audio(column, rate=16000, channels=1, duration=10), "10 s of audio at 16 kHz"
    if kind == "image":
        return Image(column, [RandomResizedCrop(224), Flip()], **_IMAGENET), "a random crop to 224, as floats"
    ops: Any = [RandomResizedCrop(224, scale=(0.3, 1.0)), Flip()]
    video = Video(column, Clip(16, stride=stride), ops, **_IMAGENET)
    return video, f"16 frames at stride {stride}, cropped at random to 224, as floats"
