"""Open-Sora's buckets of length, resolution and shape, with images mixed in, drawn anew for each epoch.

DATA is a table with the columns path, text, num_frames, height and width.
Run: python examples/recipes/open_sora.py DATA
"""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk

# (frames, side of a square of the same area): (chance that a row which fits stays, batch size).
# A row takes the first that it fits and stays in. One frame means an image.
TIERS = {
    (33, 256): (0.5, 1),
    (17, 256): (0.5, 2),
    (17, 144): (1.0, 4),
    (1, 256): (0.5, 8),
    (1, 144): (1.0, 16),
}
ASPECTS = np.array([9 / 16, 3 / 4, 1, 4 / 3, 16 / 9])  # Height over width.


def assign_buckets(data: sk.Dataset, rng: np.random.Generator) -> dict[str, NDArray[np.int64]]:
    """Reads only the table, so no rank opens a file before its turn."""
    length, height, width = data["num_frames"], data["height"], data["width"]
    frames, side = np.zeros((2, len(data)), np.int64)
    for (tier_frames, tier_side), (chance, _) in TIERS.items():
        fits = (length == 1 if tier_frames == 1 else length >= tier_frames) & (height * width >= tier_side**2)
        stays = fits & (frames == 0) & (rng.random(len(data)) < chance)
        frames[stays], side[stays] = tier_frames, tier_side
    stretch = np.sqrt(ASPECTS[np.abs((height / width)[:, None] - ASPECTS).argmin(1)])
    size = np.rint([side * stretch / 16, side / stretch / 16]).astype(np.int64) * 16
    return {"frames": frames, "side": side, "crop_height": size[0], "crop_width": size[1]}


def batch_size(bucket: dict[str, Any]) -> int:
    """0 leaves out the rows that fit nowhere."""
    return TIERS[bucket["frames"], bucket["side"]][1] if bucket["frames"] else 0


def make_loader(data: sk.Dataset) -> sk.Loader:
    size = (sk.Col("crop_height"), sk.Col("crop_width"))
    ops: list[sk.Op] = [sk.Resize(cover=size), sk.Crop(size)]
    video = sk.Video(
        "path", sk.Clip(sk.Col("frames")), ops, layout="CTHW", dtype="float32", mean=0.5, std=0.5
    )
    order = sk.Buckets(assign_buckets, batch_size=batch_size, same_across_ranks=False)
    return sk.Loader(data, {"video": video, "text": "text"}, order=order, framework="torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    for batch in make_loader(sk.open(parser.parse_args().data)):
        print(list(batch["video"].shape), batch["text"])


if __name__ == "__main__":
    main()
