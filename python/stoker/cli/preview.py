"""Draw a contact sheet of the clips as the model gets them."""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk
from stoker.cli import pipeline, png
from stoker.cli.outcome import JobError, Outcome, UsageError
from stoker.cli.progress import Progress

_SHEET_WIDTH = 4096
_GAP = 4
_BACKGROUND = 64  # Not black, so that frames padded with zeros stand out.


@dataclass(frozen=True)
class _Strip:
    """One row of the sheet."""

    pictures: NDArray[np.uint8]  # THWC.
    facts: dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pipeline.add_argument(parser)
    parser.add_argument(
        "-o", "--output", type=Path, default="preview.png", metavar="FILE", help="default: preview.png"
    )
    parser.add_argument("--samples", type=int, default=8, metavar="N", help="how many to show (default: 8)")


def run(arguments: argparse.Namespace) -> Outcome:
    output: Path = arguments.output
    if output.suffix.lower() != ".png":
        raise UsageError(f"{output}: the sheet is a PNG, so --output must end in .png")
    if not output.parent.is_dir():
        raise UsageError(f"{output}: there is no folder {output.parent}")
    if arguments.samples < 1:
        raise UsageError(f"--samples must be at least 1, not {arguments.samples}")

    strips: list[_Strip] = []
    with pipeline.resolve(arguments.pipeline)() as loader, Progress() as progress:
        videos = {name: field for name, field in loader.fields.items() if isinstance(field, sk.Video)}
        if not videos:
            raise JobError(f"{arguments.pipeline}: the loader has no Video field to show")
        progress.show(0, "waiting for the first batch")
        for done, sample in enumerate(itertools.islice(_samples(loader, videos), arguments.samples), 1):
            strips += sample
            progress.show(done / arguments.samples, f"{done} samples")
    if not strips:
        raise JobError(f"{arguments.pipeline}: a whole epoch gave no samples")

    sheet = _lay_out(strips)
    try:
        output.write_bytes(png.encode(sheet))
    except OSError as error:
        raise JobError(f"{output}: {error.strerror}") from error
    height, width, _ = sheet.shape
    facts = {"output": str(output), "height": height, "width": width, "clips": [s.facts for s in strips]}
    lines = [*(_describe(strip.facts) for strip in strips), f"wrote {output} ({width}x{height})"]
    return Outcome(facts, "\n".join(lines))


def _samples(loader: sk.Loader, videos: dict[str, sk.Video]) -> Iterator[list[_Strip]]:
    for batch in loader:
        for index in range(len(batch.info.rows)):
            yield [_strip(loader.data, batch, index, name, video) for name, video in videos.items()]


def _strip(data: sk.Dataset, batch: Any, index: int, name: str, video: sk.Video) -> _Strip:
    clip = batch[name][index]
    if not isinstance(clip, np.ndarray):  # A torch tensor, whose bfloat16 NumPy lacks.
        clip = (clip.float() if clip.is_floating_point() else clip).cpu().numpy()
    clip = clip.transpose([video.layout.index(axis) for axis in "THWC"])
    count, _, width, _ = clip.shape
    columns = min(count, max(2, (_SHEET_WIDTH - _GAP) // (width + _GAP)))
    shown = np.linspace(0, count - 1, columns).round().astype(int)
    row, info = int(batch.info.rows[index]), batch.info[name]
    facts = {
        "field": name,
        "row": row,
        "path": data.locate(row, video.column),
        "frames": info.frames[index].tolist(),
        "shown": info.frames[index][shown].tolist(),
        "box": info.box[index].tolist(),
        "flipped": bool(info.flipped[index]),
    }
    return _Strip(_to_bytes(clip[shown], video), facts)


def _to_bytes(pictures: NDArray[Any], video: sk.Video) -> NDArray[np.uint8]:
    if pictures.dtype == np.uint8:
        return pictures
    mean = np.asarray(0 if video.mean is None else video.mean, np.float32)
    std = np.asarray(1 if video.std is None else video.std, np.float32)
    levels: NDArray[np.float32] = np.rint((pictures.astype(np.float32) * std + mean) * 255)
    return levels.clip(0, 255).astype(np.uint8)


def _lay_out(strips: Sequence[_Strip]) -> NDArray[np.uint8]:
    shapes = [strip.pictures.shape for strip in strips]
    sheet_height = _GAP + sum(height + _GAP for _, height, _, _ in shapes)
    sheet_width = _GAP + max(count * (width + _GAP) for count, _, width, _ in shapes)
    sheet = np.full((sheet_height, sheet_width, 3), _BACKGROUND, np.uint8)
    top = _GAP
    for strip, (_, height, width, _) in zip(strips, shapes, strict=True):
        for column, picture in enumerate(strip.pictures):
            left = _GAP + column * (width + _GAP)
            sheet[top : top + height, left : left + width] = picture
        top += height + _GAP
    return sheet


def _describe(clip: dict[str, Any]) -> str:
    top, left, height, width = clip["box"]
    frames = clip["frames"]
    return (
        f"{clip['field']}, row {clip['row']}: {clip['path']}, frames {frames[0]} to {frames[-1]}, "
        f"box top {top:.0f} left {left:.0f} height {height:.0f} width {width:.0f}"
        + (", flipped" if clip["flipped"] else "")
    )
