"""V-JEPA's mixture: datasets of videos and images, each with its own weight and clip length.

Each DATA has lines of `path label` or `path::label`. Frames and pictures are those of videomae.py.
Run: python examples/recipes/vjepa.py DATA [DATA ...] [--weights 3 1] [--frames 16 8] [--steps 300]
"""

import argparse
import os
from collections.abc import Sequence

import torch
from videomae import training_frames, training_video

import stoker as sk


def stack_by_length(clips: list[torch.Tensor]) -> dict[int, torch.Tensor]:
    """For each clip length T in the batch, its clips as [N, 3, T, 224, 224]."""
    lengths = sorted({clip.shape[1] for clip in clips})
    return {length: torch.stack([clip for clip in clips if clip.shape[1] == length]) for length in lengths}


def make_loader(
    manifests: Sequence[str],
    weights: Sequence[float],
    lengths: Sequence[int],
    steps: int,
    batch_size: int = 4,
) -> sk.Loader:
    # Pre-training needs no labels, and one column cannot hold both words and numbers.
    data = sk.concat([sk.open(manifest, columns=["path"]) for manifest in manifests])
    sources, world_size = data.sources, int(os.environ.get("WORLD_SIZE", 1))
    # An image is a video of one frame, and indices past the end repeat the last frame.
    video = training_video(lambda ctx: training_frames(ctx, lengths[int(sources[ctx.index])]))
    return sk.Loader(
        data,
        {"video": video},
        batch_size=batch_size,
        order=sk.Shuffle(weights=weights, epoch_size=steps * batch_size * world_size),
        collate={"video": stack_by_length},
        framework="torch",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--weights", nargs="+", type=float, help="one for each DATA; equal by default")
    parser.add_argument("--frames", nargs="+", type=int, help="one for each DATA; 16 by default")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    weights = arguments.weights or [1] * len(arguments.data)
    lengths = arguments.frames or [16] * len(arguments.data)
    if not len(weights) == len(lengths) == len(arguments.data):
        parser.error("--weights and --frames take one number for each DATA")
    for batch in make_loader(arguments.data, weights, lengths, arguments.steps):
        print(*(list(clips.shape) for clips in batch["video"].values()))


if __name__ == "__main__":
    main()
