"""A training script for `stoker job k8s`: it takes the job's pipeline, serves metrics, and resumes.

stoker job k8s train.yaml --image IMAGE --claim runs:/runs -- examples/train_job.py /runs

The pipeline needs the fields `video`, as floats in the usual layout, and `label`.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import stoker as sk

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("runs", type=Path, help="a folder for checkpoints, which all pods share")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
arguments = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.is_available():
    torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

loader = sk.load_pipeline(os.environ["STOKER_PIPELINE"], framework="torch")
metrics = sk.serve_metrics(loader)
classes = int(loader.data["label"].max()) + 1
layers = (
    nn.Conv3d(3, 8, 3, padding=1),
    nn.ReLU(),
    nn.AdaptiveAvgPool3d(1),
    nn.Flatten(),
    nn.Linear(8, classes),
)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
optimizer = torch.optim.AdamW(model.parameters())

# A retry has the same name and the same version of the data. A schedule's next run has neither.
checkpoint = arguments.runs / f"{os.environ['STOKER_JOB']}.pt"
parts = {"model": model, "optimizer": optimizer, "loader": loader}
if checkpoint.exists():
    for name, state in torch.load(checkpoint, map_location=device).items():
        parts[name].load_state_dict(state)


def save() -> None:
    if loader.rank == 0:  # Every rank has the same state.
        torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.part")
        os.replace(f"{checkpoint}.part", checkpoint)


for epoch in range(loader.epoch, arguments.epochs):
    for step, batch in enumerate(loader, 1):
        scores = model(batch["video"].to(device).transpose(1, 2))
        loss = nn.functional.cross_entropy(scores, batch["label"].to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % arguments.save_every == 0:
            save()
    save()
    if loader.rank == 0:
        print(f"finished epoch {epoch}")
dist.destroy_process_group()
