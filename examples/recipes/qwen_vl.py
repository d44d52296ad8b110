"""Qwen-VL's ragged batches: any number of videos in a row, whose size follows from their frame count.

DATA is JSON Lines such as {"videos": ["a.mp4", "b.mp4"], "start": [1.5, 0], "text": "What differs?"}.
`start` and `end` may be left out, and hold one time for all of a row's videos or one for each.
Run: python examples/recipes/qwen_vl.py DATA
"""

import argparse
import math

import numpy as np

import stoker as sk

PATCH = 28  # A token stands for a square of this side in two frames.
LEAST_TOKENS, MOST_TOKENS = 128, 768  # For each pair of frames.


def make_loader(data: sk.Dataset, batch_size: int = 2, video_tokens: int = 16384) -> sk.Loader:
    """`videos` holds for each sample a list of uint8 [T, 3, H, W], of about `video_tokens` at most."""

    def size(ctx: sk.Context) -> tuple[int, int]:
        budget = np.clip(video_tokens / (len(ctx.frames) / 2), LEAST_TOKENS, MOST_TOKENS)
        patches = np.divide(ctx.size, PATCH)
        grid = np.rint(patches)
        if grid.prod() > budget:
            grid = np.floor(patches * math.sqrt(budget / patches.prod()))
        elif grid.prod() < LEAST_TOKENS:
            grid = np.ceil(patches * math.sqrt(LEAST_TOKENS / patches.prod()))
        return int(grid[0]) * PATCH, int(grid[1]) * PATCH

    start, end = (sk.Col(name) if name in data.columns else None for name in ("start", "end"))
    frames = sk.Uniform(fps=2, min=4, max=768, multiple=2)
    videos = sk.Video("videos", frames, [sk.Resize(size, filter="bicubic")], start=start, end=end)
    fields: dict[str, sk.Field] = {"videos": videos, "text": "text"}
    return sk.Loader(data, fields, batch_size=batch_size, shuffle=True, collate="list", framework="torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    for batch in make_loader(sk.open(parser.parse_args().data)):
        info = batch.info["videos"]  # The model's processor wants each video's frame numbers and rate.
        for text, videos, frames, rates in zip(
            batch["text"], batch["videos"], info.frames, info.fps, strict=True
        ):
            print(text)
            for video, numbers, fps in zip(videos, frames, rates, strict=True):
                print(f"  {list(video.shape)} frames {numbers[0]} to {numbers[-1]} at {fps:g} fps")


if __name__ == "__main__":
    main()
