"""Trains a small video classifier on clips whose class is their motion.

Each video is a random texture that drifts left, right, up or down, so no single frame gives its class away.
Needs PyTorch and the ffmpeg program. Run: python examples/train_motion_classifier.py
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import stoker as sk

# Class folders are numbered in sorted order.
DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
MIRRORED_LABEL = torch.tensor([0, 2, 1, 3])  # A flip turns left into right.
HEIGHT, WIDTH, FRAMES = 72, 96, 32


def make_videos(folder: Path, per_class: int, rng: np.random.Generator) -> None:
    """Writes folder/CLASS/N.mp4."""
    for name, direction in DIRECTIONS.items():
        clips = np.concatenate([drifting_texture(direction, rng) for _ in range(per_class)])
        (folder / name).mkdir(parents=True, exist_ok=True)
        # One ffmpeg for the class: it starts a new file at each keyframe.
        command = (
            f"ffmpeg -v error -y -f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -i - -pix_fmt yuv420p "
            f"-c:v libx264 -preset veryfast -g {FRAMES} -sc_threshold 0 "
            "-f segment -segment_time 0.01 -reset_timestamps 1 %03d.mp4"
        )
        subprocess.run(command.split(), input=clips.tobytes(), cwd=folder / name, check=True)


def drifting_texture(direction: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    block = rng.choice([8, 12, 24])
    colours = rng.integers(0, 256, (HEIGHT // block, WIDTH // block, 3), dtype=np.uint8)
    texture = np.roll(colours.repeat(block, 0).repeat(block, 1), rng.integers(0, block, 2), axis=(0, 1))
    velocity = np.multiply(direction, rng.uniform(0.7, 1.5))
    return np.stack([np.roll(texture, np.rint(velocity * t).astype(int), axis=(0, 1)) for t in range(FRAMES)])


def make_loader(folder: Path, *, training: bool) -> sk.Loader:
    if training:
        frames = sk.Clip(6, stride=2)
        ops = [sk.RandomResizedCrop(32, scale=(0.4, 1.0)), sk.Flip()]
    else:
        frames = sk.Clip(6, stride=2, at="center")
        ops = [sk.Resize(short_side=36), sk.Crop(32)]
    video = sk.Video(
        "path", frames, ops, layout="CTHW", dtype="float32", mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25)
    )
    fields = {"video": video, "label": "label"}
    return sk.Loader(sk.open(folder), fields, batch_size=16, shuffle=training, framework="torch")


def make_model() -> nn.Module:
    def stage(inputs: int, outputs: int, stride: tuple[int, int, int]) -> nn.Module:
        convolution = nn.Conv3d(inputs, outputs, kernel_size=3, stride=stride, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU())

    return nn.Sequential(
        stage(3, 16, (1, 2, 2)),
        stage(16, 32, (1, 2, 2)),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(32, len(DIRECTIONS)),
    )


def train(model: nn.Module, loader: sk.Loader, epochs: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.02, total_steps=epochs * len(loader))
    model.train()
    for epoch in range(epochs):
        total_loss = 0.0
        for batch in loader:
            flipped = torch.tensor(batch.info["video"].flipped)
            labels = torch.where(flipped, MIRRORED_LABEL[batch["label"]], batch["label"])
            loss = nn.functional.cross_entropy(model(batch["video"]), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total_loss += loss.item()
        print(f"epoch {epoch + 1}: loss {total_loss / len(loader):.3f}")


@torch.no_grad()
def accuracy(model: nn.Module, loader: sk.Loader) -> float:
    model.eval()
    correct = sum(int((model(batch["video"]).argmax(1) == batch["label"]).sum()) for batch in loader)
    return correct / len(loader.data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0, help="of the videos and the model's first weights")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # The model is tiny; the other cores are the loader's.
    rng = np.random.default_rng(arguments.seed)

    with tempfile.TemporaryDirectory() as scratch:
        seen, unseen = Path(scratch, "train"), Path(scratch, "test")
        make_videos(seen, 48, rng)
        make_videos(unseen, 25, rng)
        model = make_model()
        with make_loader(seen, training=True) as loader:
            train(model, loader, arguments.epochs)
        with make_loader(unseen, training=False) as loader:
            print(f"accuracy on {len(loader.data)} unseen clips: {accuracy(model, loader):.1%}")


if __name__ == "__main__":
    main()
