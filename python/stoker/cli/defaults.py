"""The pipeline that a bare data source gets."""

import re
from typing import Any

import stoker as sk
from stoker.cli.outcome import JobError

_ROWS_LOOKED_AT = 64
_IMAGENET: dict[str, Any] = {"dtype": "float32", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# How the names of files end, and what columns of bytes are called.
_WORDS = {
    "video": {"video", "avi", "mkv", "mov", "mp4", "webm"},
    "image": {
        "image",
        "img",
        "avif",
        "bmp",
        "jfif",
        "jpeg",
        "jpg",
        "pgm",
        "png",
        "ppm",
        "tif",
        "tiff",
        "webp",
    },
    "audio": {"audio", "aac", "aiff", "flac", "m4a", "mp3", "ogg", "opus", "wav", "wma"},
    "tensor": {"npy", "npz", "safetensors"},
}


def training_loader(source: str) -> sk.Loader:
    data = sk.open(source)
    column = _media_column(data, source)
    kind = _kind_of(data, column)
    if kind == "image":
        image = sk.Image(column, [sk.RandomResizedCrop(224), sk.Flip()], **_IMAGENET)
        return sk.Loader(data, {kind: image}, batch_size=64, shuffle=True)
    if kind == "audio":
        audio = sk.Audio(column, rate=16000, channels=1, duration=10)
        return sk.Loader(data, {kind: audio}, batch_size=8, shuffle=True)
    if kind == "tensor":
        return sk.Loader(data, {kind: sk.Tensor(column)}, batch_size=8, shuffle=True, collate="list")
    ops: Any = [sk.RandomResizedCrop(224, scale=(0.3, 1.0)), sk.Flip()]
    video = sk.Video(column, sk.Clip(16, stride=4), ops, **_IMAGENET)
    return sk.Loader(data, {kind: video}, batch_size=8, shuffle=True)


def _media_column(data: sk.Dataset, source: str) -> str:
    if "path" in data.columns:
        return "path"
    for kind in _WORDS:
        for column in data.columns:
            if _kind_named(column) == kind and data.take(slice(0))[column].dtype == object:
                return column
    raise JobError(
        f"{source}: there is no column 'path' among {data.columns}; to read another, write a pipeline file"
    )


def _kind_named(name: str) -> str | None:
    ending = re.sub(r"[._](bytes|path)$", "", name.lower()).rpartition(".")[2]
    return next((kind for kind, words in _WORDS.items() if ending in words), None)


def _kind_of(data: sk.Dataset, column: str) -> str:
    """A mixture is video, since a Video field reads stills too."""
    cells = data.take(slice(None, None, max(1, len(data) // _ROWS_LOOKED_AT)))[column]
    items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
    names = [item.partition("?")[0] if "://" in item else item for item in items if isinstance(item, str)]
    kinds = {_kind_named(name) for name in names if name} or {_kind_named(column)}
    return (kinds.pop() if len(kinds) == 1 else None) or "video"
