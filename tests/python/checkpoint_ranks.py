"""One rank of a job that trains a sharded model, and saves or resumes it: NOTES save|resume CHECKPOINT."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import stoker as sk
from stoker.torch_checkpoint import Reader, Writer


def whole(value):
    if isinstance(value, dict):
        return {name: whole(member) for name, member in value.items()}
    return value.full_tensor() if isinstance(value, DTensor) else torch.as_tensor(value).clone()


def main(notes, mode, checkpoint):
    # The ranks meet through a file, since torch's usual store would listen on every interface.
    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    dist.init_process_group("gloo", init_method=f"file://{notes}/group", **place)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(mode == "save")
    # The last layer has one row, so some ranks have none of it.
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Linear(7, 1))
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 if mode == "save" else 0.5)
    columns = distribute_tensor(torch.randn(6, 11).bfloat16(), mesh, [Shard(1 if mode == "save" else 0)])
    loader = sk.Loader(sk.open({"id": list(range(40))}), {"id": "id"}, batch_size=2, shuffle=True)
    seen = []

    def train(batch):
        own = zip(batch["id"].tolist(), batch.info.duplicate, strict=True)
        seen.extend(row for row, duplicate in own if not duplicate)
        model(torch.randn(2, 5)).sum().backward()
        optimizer.step()

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "columns": columns, "loader": loader}

    def note(now):
        tensors = whole({"model": now["model"], "moments": now["optimizer"]["state"], "columns": columns})
        return {"tensors": tensors, "groups": now["optimizer"]["param_groups"]}

    if mode == "save":
        for _, batch in zip(range(3), loader, strict=False):
            train(batch)
        dcp.save(state(), storage_writer=Writer(checkpoint))
        train(next(iter(loader)))
        noted, before = note(state()), list(seen)
        group = dist.new_group(backend="gloo")
        saving = dcp.async_save(state(), storage_writer=Writer(checkpoint), process_group=group)
        train(next(iter(loader)))
        saving.result()
        seen = before
    else:
        loaded = state()
        dcp.load(loaded, storage_reader=Reader(checkpoint))
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )
        noted = note(state())
        for batch in loader:
            train(batch)
    torch.save({**noted, "seen": seen}, Path(notes, f"rank{dist.get_rank()}.pt"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
