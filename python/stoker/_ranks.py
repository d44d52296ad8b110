"""Which of a job's processes this is."""

import os
import sys

from stoker._arguments import whole


def _from_environment(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"the environment variable {name} must be a whole number, not {text!r}")
    return int(text) if text else None


def _detected() -> tuple[int | None, int | None]:
    # A program that has not imported torch.distributed has not started it either.
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return _from_environment("RANK"), _from_environment("WORLD_SIZE")


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torch.distributed, or else from RANK and WORLD_SIZE."""
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        found_rank, found_size = _detected()
        rank = found_rank if rank is None else rank
        world_size = found_size if world_size is None else world_size
    world_size = 1 if world_size is None else whole("world_size", world_size)
    if rank is None and world_size > 1:
        raise ValueError(
            f"the world size is {world_size}, but the rank is not known: pass rank=, or set RANK"
        )
    return 0 if rank is None else whole("rank", rank), world_size
