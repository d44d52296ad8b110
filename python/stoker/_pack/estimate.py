"""What a job would give, from packing a sample of its files."""

import dataclasses
import os
import tempfile
import time

import numpy as np

from stoker._errors import DataError
from stoker._pack.job import ROW, Job
from stoker._pack.report import PackReport
from stoker._pack.speed import with_speeds

# The sample doubles until it has taken this long.
_SECONDS = 10.0


def estimate_job(job: Job, measure: bool) -> PackReport:
    rows = np.random.default_rng(0).permutation(np.unique(job.tasks[:, ROW]))
    if len(rows) == 0:
        return job.report(files_sampled=0)
    copies = job.settings.form.name == "copy"
    request = dataclasses.replace(
        job.request,
        form=job.settings.form.name,
        short_side=job.settings.short_side,
        stride=job.settings.stride,
        quality=None if copies else job.settings.quality,
        append=True,
        media=job.media,
        on_error="skip",
        on_changed="add",
        max_errors=1.0,
    )
    size = max(4, job.request.threads or len(os.sched_getaffinity(0)))
    seconds = 0.0
    with tempfile.TemporaryDirectory(prefix="stoker-") as folder:
        while True:
            sampled = rows[:size]
            trial = Job(job.data.take(sampled), folder, request)
            start = time.monotonic()
            trial.begin()
            trial.write_shards()
            seconds += time.monotonic() - start
            if size >= len(rows) or seconds >= _SECONDS:
                break
            size *= 2
        try:
            found = trial.commit(start)
        except DataError:  # The whole sample is bad.
            found = trial.report(errors=trial.errors())
        if measure and found.files:
            found = with_speeds(found, trial)

    total_bytes = job.estimate_bytes()
    scale = total_bytes / found.source_bytes if found.source_bytes else 0
    return dataclasses.replace(
        job.report(),
        files=len(job.tasks),
        files_to_do=len(job.tasks),
        files_sampled=found.files,
        source_bytes=total_bytes,
        packed_bytes=round(found.packed_bytes * scale),
        seconds=seconds * scale,
        errors=[DataError(error.path, error.reason, int(sampled[error.row or 0])) for error in found.errors],
        **{
            name: round(getattr(found, name) * len(job.tasks) / max(found.files, 1))
            for name in _IN_PROPORTION
        },
        **{name: getattr(found, name) for name in _AS_MEASURED},
    )


_IN_PROPORTION = ("files_scaled", "files_truncated", "images_unscaled")
_AS_MEASURED = (
    *("psnr", "worst_file_psnr", "worst_frame_psnr"),
    *("source_cpu_ms_per_sample", "packed_cpu_ms_per_sample", "sample"),
)
