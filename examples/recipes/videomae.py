"""VideoMAE's fine-tuning batches, and its evaluation on 5 clips by 3 crops.

DATA has a line of `path label` for each video. Needs torchvision.
Run: python examples/recipes/videomae.py DATA
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch
import torchvision.transforms.v2.functional as tv
from numpy.typing import NDArray

import stoker as sk

FRAMES, STRIDE, SIZE = 16, 4, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMOOTH = tv.InterpolationMode.BILINEAR

# Each takes a clip and a signed strength from -1 to 1.
AUGMENTATIONS: dict[str, Callable[[torch.Tensor, float], torch.Tensor]] = {
    "autocontrast": lambda clip, _: tv.autocontrast(clip),
    "equalize": lambda clip, _: tv.equalize(clip),
    "invert": lambda clip, _: tv.invert(clip),
    "posterize": lambda clip, x: tv.posterize(clip, 8 - round(4 * abs(x))),
    "solarize": lambda clip, x: tv.solarize(clip, 255 * (1 - abs(x))),
    "brightness": lambda clip, x: tv.adjust_brightness(clip, 1 + 0.9 * x),
    "contrast": lambda clip, x: tv.adjust_contrast(clip, 1 + 0.9 * x),
    "saturation": lambda clip, x: tv.adjust_saturation(clip, 1 + 0.9 * x),
    "sharpness": lambda clip, x: tv.adjust_sharpness(clip, 1 + 0.9 * x),
    "rotate": lambda clip, x: tv.rotate(clip, 30 * x, SMOOTH),
    "shear_x": lambda clip, x: tv.affine(clip, 0, [0, 0], 1, [17 * x, 0], SMOOTH),
    "shear_y": lambda clip, x: tv.affine(clip, 0, [0, 0], 1, [0, 17 * x], SMOOTH),
    "shift_x": lambda clip, x: tv.affine(clip, 0, [round(0.45 * x * clip.shape[-1]), 0], 1, [0, 0]),
    "shift_y": lambda clip, x: tv.affine(clip, 0, [0, round(0.45 * x * clip.shape[-2])], 1, [0, 0]),
}


def rand_augment(clip: torch.Tensor, ctx: sk.Context) -> torch.Tensor:
    """Four ops at a magnitude of about 7 in 10, each applied half of the time.

    torchvision's own RandAugment works in a `Map` too, but draws from torch's global generator. With
    `ctx.rng`, a run repeats whatever the threads do, and after a resume.
    """
    for name in ctx.rng.choice(list(AUGMENTATIONS), 4):
        if ctx.rng.random() < 0.5:
            strength = min(ctx.rng.normal(0.7, 0.05), 1) * ctx.rng.choice([-1, 1])
            clip = AUGMENTATIONS[name](clip, float(strength))
    return clip


def training_frames(ctx: sk.Context, count: int = FRAMES) -> NDArray[np.int64]:
    """Spread over the whole span, so the steps are uneven: 0, 4, 8, 12, 17 ... 63."""
    span = count * STRIDE
    start = ctx.rng.integers(max(ctx.info.frames - span, 0) + 1)
    return start + np.linspace(0, span, count).clip(max=span - 1).astype(np.int64)


def evaluation_frames(ctx: sk.Context) -> NDArray[np.int64]:
    """Five clips that all lie on every fourth frame, and so share the frames where they overlap."""
    room = max(len(range(0, ctx.info.frames, STRIDE)) - FRAMES, 0)
    starts = np.arange(5) * room // 4
    return (starts[:, None] + np.arange(FRAMES)) * STRIDE


def training_video(frames: Callable[[sk.Context], NDArray[np.int64]], copies: int = 1) -> sk.Video:
    ops: list[sk.Op] = [
        sk.Map(rand_augment, framework="torch"),
        sk.RandomResizedCrop(SIZE, antialias=False),
        sk.Flip(),
    ]
    return sk.Video("path", frames, ops, copies=copies, layout="CTHW", dtype="float32", mean=MEAN, std=STD)


def training_loader(data: sk.Dataset, batch_size: int = 4) -> sk.Loader:
    """`video` is [B, 2, 3, 16, 224, 224]: two augmentations of one decode."""
    fields: dict[str, sk.Field] = {"video": training_video(training_frames, copies=2), "label": "label"}
    return sk.Loader(data, fields, batch_size=batch_size, shuffle=True, framework="torch")


def evaluation_loader(data: sk.Dataset, batch_size: int = 1) -> sk.Loader:
    """`video` is [B, 15, 3, 16, 224, 224]. Average the scores over axis 1, and skip `info.duplicate`."""
    ops: list[sk.Op] = [sk.Resize(short_side=SIZE, antialias=False), sk.Crop(SIZE, at="three")]
    video = sk.Video("path", evaluation_frames, ops, layout="CTHW", dtype="float32", mean=MEAN, std=STD)
    return sk.Loader(data, {"video": video, "label": "label"}, batch_size=batch_size, framework="torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = sk.open(parser.parse_args().data)
    for batch in training_loader(data):
        print("train", list(batch["video"].shape), batch["label"].tolist())
    for batch in evaluation_loader(data):
        print("evaluate", list(batch["video"].shape), batch["label"].tolist())


if __name__ == "__main__":
    main()
