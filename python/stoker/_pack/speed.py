"""How much CPU a usual training sample takes, from the source and from its pack."""

import dataclasses
import itertools
import time

import numpy as np

from stoker._dataset import Dataset
from stoker._dataset import open as open_dataset
from stoker._errors import DataError, Error
from stoker._fields import Field
from stoker._pack.job import Job
from stoker._pack.report import PackReport
from stoker._samples import Samples
from stoker._usual_fields import USUAL_STRIDE, usual_field

_MAX_ROWS = 32
_SECONDS = 1.0


def with_speeds(report: PackReport, job: Job) -> PackReport:
    """`report` is the job's. Nothing is measured if the two have no readable rows in common."""
    try:
        return _with_speeds(report, job)
    except Error:
        return report  # The version is made, whatever the store does now.


def _with_speeds(report: PackReport, job: Job) -> PackReport:
    packed = open_dataset(
        job.dest, format="pack", version=report.version, storage=job.request.storage._options
    )
    column = job.media[0]
    if column not in packed.columns:
        return report
    before, after = _same_rows(job.data, packed, column, report)
    after.probe(column)  # Like the probe below, it keeps indexing out of the times.
    if not (usual := _field_for(before.probe(column), column, job.settings.stride)):
        return report
    field, sample = usual
    sides = [Samples(data, {"sample": field}) for data in (before, after)]
    if not (times := _cpu_ms(sides)):
        return report
    return dataclasses.replace(
        report, source_cpu_ms_per_sample=times[0], packed_cpu_ms_per_sample=times[1], sample=sample
    )


def _same_rows(source: Dataset, packed: Dataset, column: str, report: PackReport) -> tuple[Dataset, Dataset]:
    chosen = np.random.default_rng(0).permutation(len(source))[:_MAX_ROWS]
    if report.rows_added == len(source) or source.fingerprint == packed.fingerprint:
        return source.take(chosen), packed.take(chosen + len(packed) - len(source))
    # The rows no longer line up, but a cell names the same file in both.
    cells = source.take(chosen)[column]
    if all(isinstance(cell, str) for cell in cells) and not report.files_renamed:
        return source.take(chosen), packed.take(np.zeros_like(chosen)).with_columns({column: cells})
    return source.take([]), packed.take([])


def _field_for(facts: Dataset, column: str, stride: int) -> tuple[Field, str] | None:
    counts = [
        np.max(frames, initial=0)
        for frames, error in zip(facts["frames"], facts["error"], strict=True)
        if not error
    ]
    if not counts:
        return usual_field("tensor", column) if len(facts) else None
    kind = {0: "audio", 1: "image"}.get(max(counts), "video")
    return usual_field(kind, column, USUAL_STRIDE if stride == 1 else stride)


def _cpu_ms(sides: list[Samples]) -> list[float] | None:
    """In turns, so that a machine's changing speed is the same for both."""
    rows = len(sides[0])
    spent = np.zeros(len(sides))
    count = 0
    deadline = time.monotonic() + _SECONDS
    for epoch, row in itertools.product(range(_MAX_ROWS // rows), range(rows)):
        try:
            spent += [_cpu_seconds(side, row, epoch) for side in sides]
        except DataError:
            continue
        count += 1
        if count >= 4 and time.monotonic() > deadline:
            break
    return (spent * 1000 / count).tolist() if count else None


def _cpu_seconds(samples: Samples, row: int, epoch: int) -> float:
    samples.set_epoch(epoch)
    start = time.thread_time()
    samples[row]
    return time.thread_time() - start
