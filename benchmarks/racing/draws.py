"""Turns the samples that Stoker draws into requests for the other contenders."""

from dataclasses import dataclass

import numpy as np

import stoker as sk
from racing.pixels import lattice
from racing.request import Request, timing_of
from racing.stoker_runs import choices_in
from racing.workloads import Files, Workload


@dataclass(frozen=True)
class Draw:
    request: Request
    choices: list[float]  # As stoker_runs.cpu_time reports them.
    pixels: np.ndarray  # The lattice of Stoker's clip.


def draw(workload: Workload, files: Files, count: int, seed: int, epoch: int = 0) -> list[Draw]:
    """The samples of rows 0 to `count`. Reading them also warms the page cache and Stoker's index."""
    paths = files.rows(count)
    draws = []
    with sk.Loader(sk.open(paths), {"video": workload.field}, seed=seed) as loader:
        loader.set_epoch(epoch)
        for batch in loader:
            row, clip, info = int(batch.info.rows[0]), batch["video"][0], batch.info["video"]
            if workload.of_images:
                clip, frames, timing = clip[None], (0,), ((), ())
            else:
                frames = tuple(info.frames[0].tolist())
                timing = ((), ()) if workload.of_folders else timing_of(files.original(row), frames)
            request = Request(
                paths[row],
                frames,
                *timing,
                box=tuple(round(edge) for edge in info.box[0].tolist()) if workload.crops else None,
                size=clip.shape[-2:] if workload.field.ops else None,
                flipped=bool(info.flipped[0]),
                keep_open=workload.keep_open,
                is_folder=workload.of_folders,
            )
            draws.append(Draw(request, choices_in(batch, workload.field)[0], lattice(clip)))
    return draws
