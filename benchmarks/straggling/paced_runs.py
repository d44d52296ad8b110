"""A simulated model that takes batches at a steady pace, alike from Stoker and from torch's DataLoader."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import stoker as sk
from racing.reader import Setting
from racing.request import Request

DEMAND = 0.85
WARM_UP_STEPS = 30
# Steps after the timed ones, so that a loader is as busy when the clock stops as when it starts.
TAIL_STEPS = 64


@dataclass(frozen=True)
class Plan:
    cores: int
    batch_size: int
    steps: int

    @property
    def samples(self) -> int:
        return (WARM_UP_STEPS + self.steps + TAIL_STEPS) * self.batch_size


@dataclass(frozen=True)
class Result:
    capacity: float  # Samples a second, flat out.
    demand: float  # The share of that which the model would take if it never waited.
    busy: float


def _train(loader: Iterable[object], plan: Plan, step_seconds: float) -> tuple[float, float]:
    """The seconds that the timed steps took, and how many of them the model worked."""
    begun = worked = 0.0
    for step, _ in enumerate(itertools.islice(loader, WARM_UP_STEPS + plan.steps), 1):
        start = time.perf_counter()
        time.sleep(step_seconds)
        worked += time.perf_counter() - start
        if step == WARM_UP_STEPS:
            begun, worked = time.perf_counter(), 0.0
    return time.perf_counter() - begun, worked


def _paced(loader: Iterable[object], plan: Plan, flat_out_seconds: float) -> Result:
    seconds, worked = _train(loader, plan, flat_out_seconds / plan.steps / DEMAND)
    return Result(
        plan.steps * plan.batch_size / flat_out_seconds, flat_out_seconds / worked, worked / seconds
    )


def stoker(video: sk.Video, paths: Sequence[str], plan: Plan) -> Result:
    def new_loader() -> sk.Loader:
        return sk.Loader(sk.open(paths), {"video": video}, batch_size=plan.batch_size, threads=plan.cores)

    def flat_out_seconds() -> float:
        with new_loader() as loader:
            return _train(loader, plan, 0)[0]

    # The better of two, since a disturbed run would make the model's demand too easy to meet.
    seconds = min(flat_out_seconds(), flat_out_seconds())
    with new_loader() as loader:
        return _paced(loader, plan, seconds)


def torch_loader(
    peer: str, setting: Setting, requests: Sequence[Request], plan: Plan, prefetch: int
) -> Result:
    from torch.utils.data import DataLoader

    from racing.torch_loader import PeerDataset  # The benchmark's own process does without torch.

    dataset = PeerDataset(peer, setting, requests, plan.batch_size)
    loader = DataLoader(
        dataset,
        batch_size=None,
        num_workers=plan.cores,
        prefetch_factor=prefetch,
        multiprocessing_context="fork",
    )
    return _paced(loader, plan, _train(loader, plan, 0)[0])
