"""Trains on several ranks. Killed and started again at other sizes, it goes on with the rows that are left.

torchrun --nproc-per-node 3 examples/distributed_resume.py train.csv run.pt --batch-size 2
torchrun --nproc-per-node 2 examples/distributed_resume.py train.csv run.pt --batch-size 4
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import stoker as sk

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", help="a folder or manifest of videos, with labels from 0")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--batch-size", type=int, default=8, help="for each rank")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
arguments = parser.parse_args()

dist.init_process_group("gloo")
data = sk.open(arguments.data)
ops = [sk.RandomResizedCrop(32), sk.Flip()]
video = sk.Video("path", sk.Clip(4, stride=4), ops, layout="CTHW", dtype="float32")
fields = {"video": video, "label": "label"}
loader = sk.Loader(data, fields, batch_size=arguments.batch_size, shuffle=True, framework="torch")

classes = int(data["label"].max()) + 1
layers = nn.Conv3d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(8, classes)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters())

parts = {"model": model, "optimizer": optimizer, "loader": loader}
if arguments.checkpoint.exists():
    for name, state in torch.load(arguments.checkpoint).items():
        parts[name].load_state_dict(state)


def save() -> None:
    if loader.rank == 0:  # Every rank has the same state.
        unfinished = arguments.checkpoint.with_suffix(".part")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        unfinished.replace(arguments.checkpoint)


for epoch in range(loader.epoch, arguments.epochs):
    for step, batch in enumerate(loader, 1):
        losses = nn.functional.cross_entropy(model(batch["video"]), batch["label"], reduction="none")
        # Repeats keep a rank in step at the end of an epoch, and should teach nothing.
        loss = (losses * torch.from_numpy(~batch.info.duplicate)).sum() / loader.batch_size
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % arguments.save_every == 0:
            save()
    save()
    if loader.rank == 0:
        print(f"finished epoch {epoch}")
dist.destroy_process_group()
