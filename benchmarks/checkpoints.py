"""How fast a model loads from a cold disk, and how long a save pauses training. It needs `fio`."""

import argparse
import ctypes
import mmap
import os
import random
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

import stoker as sk
from stoker.torch_checkpoint import Reader, Writer
from stores import fio, make_cold, spread

Tensors = dict[str, torch.Tensor]


def transformer(gigabytes: float) -> Tensors:
    """The shapes of a Llama of width 2048, in bfloat16, with as many layers as make up the size."""
    width, hidden = 2048, 5632
    layer = {name: (width, width) for name in "qkvo"} | {"up": (hidden, width), "gate": (hidden, width)}
    layer |= {"down": (width, hidden), "norm1": (width,), "norm2": (width,)}
    shapes = {"embedding": (32000, width)}
    while 2 * sum(torch.Size(shape).numel() for shape in shapes.values()) < gigabytes * 1e9:
        shapes |= {f"{len(shapes) // len(layer)}.{name}": shape for name, shape in layer.items()}
    noise = torch.randn(32000 * width + len(shapes)).bfloat16()
    return {
        name: noise[n : n + torch.Size(shape).numel()].view(shape).clone()
        for n, (name, shape) in enumerate(shapes.items())
    }


def check(name: str, found: Tensors, model: Tensors) -> None:
    if not all(torch.equal(found[key].view(torch.int64), model[key].view(torch.int64)) for key in model):
        sys.exit(f"{name} gave wrong tensors")


def in_turns(entrants: dict[str, Callable[[], Any]], rounds: int) -> dict[str, list[Any]]:
    """Shuffled, since each finds memory and the disk as the one before left them."""
    results: dict[str, list[Any]] = {name: [] for name in entrants}
    for number in range(rounds):
        for name in random.Random(number).sample(list(entrants), len(entrants)):
            results[name].append(entrants[name]())
    return results


def ratios(over: list[float], under: list[float]) -> str:
    return spread([a / b for a, b in zip(over, under, strict=True)])


def mapped(path: Path) -> Tensors:
    """The library maps the file and reads nothing, so a byte of each page is looked at."""
    tensors = safetensors.torch.load_file(path)
    for tensor in sorted(tensors.values(), key=torch.Tensor.data_ptr):
        tensor.view(-1).view(torch.uint8)[:: mmap.PAGESIZE].max()
    return tensors


def load(model: Tensors, scratch: Path, rounds: int, cold: bool = True) -> None:
    path = scratch / "model.safetensors"
    safetensors.torch.save_file(model, path)
    os.sync()

    def rate(name: str, read: Callable[[], Tensors]) -> float:
        if cold:
            make_cold(path)
        start = time.perf_counter()
        tensors = read()
        seconds = time.perf_counter() - start
        check(name, tensors, model)
        return path.stat().st_size / seconds / 1e9

    def rate_in_backed_memory() -> float:
        """A virtual machine's host may take back pages that lie free, so these are used just before."""
        np.ones(2 * path.stat().st_size, np.uint8)
        return rate("Stoker", readers["Stoker"])

    readers = {
        "Stoker": lambda: sk.load_tensors(path, framework="torch"),
        "safetensors, mmap": lambda: mapped(path),
        "safetensors, pread": lambda: safetensors.torch.load_file(path, backend="pread"),
    }
    entrants = {name: lambda name=name: rate(name, readers[name]) for name in readers}
    if cold:
        entrants = {"fio": lambda: make_cold(path) or fio(path, "io_uring", 1) / 1e9, **entrants}
        entrants["Stoker, backed memory"] = rate_in_backed_memory
    rates = in_turns(entrants, rounds)
    for name, values in rates.items():
        print(f"{name}: {spread(values)} GB/s; Stoker over it: {ratios(rates['Stoker'], values)}")
    if cold:
        print(f"Stoker, backed memory, over fio: {ratios(rates['Stoker, backed memory'], rates['fio'])}")
    path.unlink()


def warm(model: Tensors, scratch: Path, rounds: int) -> None:
    load(model, scratch, rounds, cold=False)


def pauses(model: Tensors, savers: dict[str, Callable[[], Callable[[], Any]]], rounds: int) -> None:
    """A saver's call is the pause, and returns what waits until the checkpoint is durable."""
    spare = {name: torch.zeros_like(tensor) for name, tensor in model.items()}
    places = {name: (spare[name].data_ptr(), t.data_ptr(), t.nbytes) for name, t in model.items()}

    def copy() -> Callable[[], None]:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:  # The cores that a snapshot has.
            list(threads.map(lambda name: ctypes.memmove(*places[name]), model))
        return lambda: None

    def timed(saver: Callable[[], Callable[[], Any]]) -> tuple[float, float]:
        start = time.perf_counter()
        wait = saver()
        pause = time.perf_counter() - start
        wait()
        return pause, time.perf_counter() - start

    entrants = {"one copy": lambda: min(timed(copy) for _ in range(3))}  # The yardstick gets its best.
    entrants |= {name: lambda saver=saver: timed(saver) for name, saver in savers.items()}
    times = in_turns(entrants, 1 + rounds)
    copies = [pause for pause, _ in times["one copy"][1:]]
    for name, (first, *later) in times.items():
        own = [pause for pause, _ in later]
        print(
            f"{name}: pauses {statistics.median(own):.3f} s, the first time {first[0]:.3f} s; "
            f"over one copy {ratios(own, copies)}; durable after {spread([whole for _, whole in later])} s"
        )


def save(model: Tensors, scratch: Path, rounds: int) -> None:
    file, pickle = scratch / "model.safetensors", scratch / "model.pt"

    def sync() -> None:
        with pickle.open("rb") as opened:
            os.fsync(opened.fileno())

    savers = {
        "sk.save_tensors": lambda: sk.save_tensors(file, model).wait,
        "torch.save": lambda: torch.save(model, pickle) or sync,
    }
    pauses(model, savers, rounds)
    check("save_tensors", safetensors.torch.load_file(file), model)


def distributed(model: Tensors, scratch: Path, rounds: int) -> None:
    ours, theirs = scratch / "stoker", scratch / "torch"
    stager = DefaultStager(StagingOptions(False, False, False, False))
    savers = {
        "dcp.async_save, Stoker's writer": lambda: dcp.async_save(model, storage_writer=Writer(ours)).result,
        "dcp.async_save": lambda: dcp.async_save(model, checkpoint_id=theirs).result,
        "dcp.async_save, one stager kept": lambda: (
            dcp.async_save(model, checkpoint_id=theirs, async_stager=stager).result
        ),
    }
    pauses(model, savers, rounds)
    loaded = {name: torch.zeros_like(tensor) for name, tensor in model.items()}
    dcp.load(loaded, storage_reader=Reader(ours))
    check("Stoker's writer and reader", loaded, model)


def main() -> None:
    parts = {part.__name__: part for part in (load, warm, save, distributed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = transformer(options.gigabytes)
    print(f"{len(model)} tensors, {sum(tensor.nbytes for tensor in model.values()) / 1e9:.2f} GB")
    for name in options.parts:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            parts[name](model, Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
