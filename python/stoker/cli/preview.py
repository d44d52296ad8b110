"""Draw a contact sheet of the clips and images as the model gets them."""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk
from stoker._core import without_secrets
from stoker.cli import files, pipeline, png
from stoker.cli.outcome import JobError, Outcome, UsageError
from stoker.cli.progress import Progress
from stoker.cli.strips import GAP, SHEET_WIDTH, NotPictures, Pictures, Strip, strips_of

_BACKGROUND = 64  # Not black, so that frames padded with zeros stand out.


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
    files.check_destination(output)
    if arguments.samples < 1:
        raise UsageError(f"--samples must be at least 1, not {arguments.samples}")

    subject = without_secrets(arguments.pipeline)
    strips: list[Strip] = []
    left_out: dict[str, str] = {}
    done = 0
    with pipeline.resolve(arguments.pipeline)() as loader, Progress() as progress:
        names = [name for name, field in loader.fields.items() if isinstance(field, Pictures)]
        if not names:
            raise JobError(f"{subject}: the loader has no Video or Image field to show")
        progress.show(0, "waiting for the first batch")
        for sample in itertools.islice(_samples(loader), arguments.samples):
            for name in names:
                try:
                    strips += strips_of(loader, *sample, name)
                except NotPictures as reason:
                    left_out.setdefault(name, str(reason))
            done += 1
            progress.show(done / arguments.samples, f"{done} samples")
    notes = [f"{name!r} cannot be drawn after map or collate: {why}" for name, why in left_out.items()]
    if not done:
        raise JobError(f"{subject}: a whole epoch gave no samples")
    if not strips:
        why = "; ".join(notes) or "the samples' lists are empty"
        raise JobError(f"{subject}: there is nothing to show: {why}")

    corners = _lay_out(strips)
    sheet = _draw(strips, corners)
    with files.replacing(output) as file:
        file.write(png.encode(sheet))
    height, width, _ = sheet.shape
    clips = [s.facts | {"top": top, "left": left} for s, (top, left) in zip(strips, corners, strict=True)]
    facts = {"output": str(output), "height": height, "width": width, "clips": clips, "left_out": left_out}
    return Outcome(facts, "\n".join([*map(_describe, strips), *notes, f"wrote {output} ({width}x{height})"]))


def _samples(loader: sk.Loader) -> Iterator[tuple[Any, sk.BatchInfo, int]]:
    for batch, info in pipeline.batches(loader):
        for index in range(len(info.rows)):
            yield batch, info, index


def _extent(strip: Strip) -> tuple[int, int]:
    """Its height and width, each with the gap that follows."""
    count, height, width, _ = strip.pictures.shape
    return height + GAP, count * (width + GAP)


def _lay_out(strips: Sequence[Strip]) -> list[tuple[int, int]]:
    """Each strip's top and left. A clip has a row to itself, and stills that follow each other share one."""
    corners = []
    top = bottom = GAP
    left = SHEET_WIDTH
    for strip in strips:
        height, width = _extent(strip)
        if not strip.is_still or left + width > SHEET_WIDTH:
            top, left = bottom, GAP
        corners.append((top, left))
        bottom = max(bottom, top + height)
        left = left + width if strip.is_still else SHEET_WIDTH
    return corners


def _draw(strips: Sequence[Strip], corners: Sequence[tuple[int, int]]) -> NDArray[np.uint8]:
    size = np.add(corners, [_extent(strip) for strip in strips]).max(axis=0)
    sheet = np.full((*size, 3), _BACKGROUND, np.uint8)
    for strip, (top, left) in zip(strips, corners, strict=True):
        for picture in strip.pictures:
            height, width, _ = picture.shape
            sheet[top : top + height, left : left + width] = picture
            left += width + GAP
    return sheet


def _describe(strip: Strip) -> str:
    clip = strip.facts
    place = [f"{axis} {clip[axis]}" for axis in ("row", "item", "view") if clip[axis] is not None]
    frames = [frame for frame in clip["frames"] if frame >= 0]
    top, left, height, width = clip["box"]
    parts = [
        clip["path"],
        f"frames {frames[0]} to {frames[-1]}" if frames and not strip.is_still else "",
        f"padded by {clip['padded']}" if clip["padded"] else "",
        f"box top {top:.0f} left {left:.0f} height {height:.0f} width {width:.0f}",
        "flipped" if clip["flipped"] else "",
    ]
    return f"{clip['field']}, {', '.join(place)}: {', '.join(filter(None, parts))}"
