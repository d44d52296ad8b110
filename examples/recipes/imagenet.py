"""ImageNet's usual training batches with mixup, and its validation batches.

DATA has a folder of images for each class. Files are read by their content, so the CMYK ones and the PNG
under a JPEG name need no care. Run: python examples/recipes/imagenet.py DATA
"""

import argparse
from typing import Any

import torch

import stoker as sk

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def training_loader(data: sk.Dataset, batch_size: int = 32, alpha: float = 0.2) -> sk.Loader:
    """Each image is blended with the one before it, and `target` holds the classes' shares."""
    classes = int(data["label"].max()) + 1

    # Drawn here, because `collate` has no generator that would survive a resume.
    def draw_share(sample: dict[str, Any], ctx: sk.Context) -> None:
        sample["share"] = ctx.rng.beta(alpha, alpha)

    def mixup(samples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        images = torch.stack([sample["image"] for sample in samples])
        targets = torch.nn.functional.one_hot(torch.tensor([s["label"] for s in samples]), classes).float()
        share = samples[0]["share"]
        return {
            "image": images.roll(1, 0).lerp_(images, share),
            "target": targets.roll(1, 0).lerp_(targets, share),
        }

    image = sk.Image("path", [sk.RandomResizedCrop(224), sk.Flip()], dtype="float32", mean=MEAN, std=STD)
    fields: dict[str, sk.Field] = {"image": image, "label": "label"}
    return sk.Loader(
        data, fields, batch_size=batch_size, shuffle=True, map=draw_share, collate=mixup, framework="torch"
    )


def validation_loader(data: sk.Dataset, batch_size: int = 32) -> sk.Loader:
    image = sk.Image("path", [sk.Resize(short_side=256), sk.Crop(224)], dtype="float32", mean=MEAN, std=STD)
    return sk.Loader(data, {"image": image, "label": "label"}, batch_size=batch_size, framework="torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = sk.open(parser.parse_args().data)
    for batch in training_loader(data):
        print("train", list(batch["image"].shape), list(batch["target"].shape))
    for batch in validation_loader(data):
        print("validate", list(batch["image"].shape), batch["label"].tolist())


if __name__ == "__main__":
    main()
