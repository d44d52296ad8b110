"""Packing a dataset into large shards that are cheap to train on."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from stoker._arguments import byte_count, flag, real, whole
from stoker._dataset import ArrowStream, Dataset, StrPath
from stoker._dataset import open as open_dataset
from stoker._pack.job import Job, Progress, Request
from stoker._pack.report import PackReport
from stoker._storage import StorageOptions, native_storage

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def pack(
    source: Dataset | StrPath | Iterable[StrPath] | Mapping[str, Any] | ArrowStream,
    dest: StrPath,
    *,
    short_side: int | None = None,
    stride: int | None = None,
    quality: float | None = None,
    as_: Literal["video", "frames", "copy"] | None = None,
    estimate: bool = False,
    append: bool = False,
    media: Iterable[str] | None = None,
    on_error: Literal["raise", "skip", "keep"] = "raise",
    on_changed: Literal["raise", "add", "skip"] = "raise",
    max_errors: float = 0.05,
    threads: int | None = None,
    spark: "bool | SparkSession" = False,
    shard_size: int | str = "512MiB",
    storage: StorageOptions | Mapping[str, Any] | None = None,
    measure: bool = True,
    progress: Progress | None = None,
) -> PackReport:
    """Packs a dataset, so that `stoker.open(dest)` gives the same rows, frames, times and audio, cheaply.

    After a kill or a failure, the same call goes on from where it stopped.

    Args:
        source: A Dataset, or anything that `stoker.open` takes.
        dest: A folder or a URL that is new, empty or a pack.
        short_side: Scales pictures down, and never up, so that their shorter side is this.
        stride: Makes clips at this stride cheaper still, and the pack about twice as large.
        quality: The least mean PSNR of each video, in dB; by default 39. No frame is over 2 dB below it.
        as_: "video" (the default) encodes again, "frames" stores a JPEG for each, "copy" keeps the bytes.
        estimate: Packs a sample in a temporary folder, and reports what the whole job would give.
        append: Adds the source's new rows as a new version. Its form, size, stride and quality default to the
            pack's.
        media: The columns of text that name the files to pack. By default they are detected.
        on_error: With bad files, "raise" packs the others but makes no version, "skip" leaves their rows
            out, and "keep" stores them as they are.
        on_changed: What an append does with rows that name the files of packed rows, but differ from them.
        max_errors: No version is made if more than this share of the files, and more than ten, are bad.
        threads: By default one for each core.
        spark: Writes the shards as tasks of this SparkSession; with True, of the active one or a new one.
        shard_size: The size at which a shard ends.
        storage: As in `stoker.open`; for `dest`, and for a source that is not a Dataset yet.
        measure: Whether to time the loading of a few samples before and after.
        progress: Called often with the files done, the files to do, and the bad ones so far.

    Raises:
        DataError: Bad files forbid a version. Its attribute `errors` lists them all.
        Error: `dest` holds something else, or other settings or rows; there is no encoder; or Spark failed.
        StorageError: A store failed, or is full.
    """
    # Here, so that a program which only loads does not wait for them.
    from stoker._pack.estimate import estimate_job
    from stoker._pack.spark import check_spark, write_shards_with_spark
    from stoker._pack.speed import with_speeds

    start = time.monotonic()
    if spark is not False:
        check_spark(spark)
        if threads is not None:
            raise ValueError("with Spark, spark.task.cpus gives each task its threads; leave threads out")
    data = source.pinned() if isinstance(source, Dataset) else open_dataset(source, storage=storage)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function, not {type(progress).__name__}")
    request = Request(
        form=as_,
        short_side=None if short_side is None else whole("short_side", short_side),
        stride=None if stride is None else whole("stride", stride),
        quality=None if quality is None else real("quality", quality),
        append=flag("append", append),
        media=media,
        on_error=on_error,
        on_changed=on_changed,
        max_errors=real("max_errors", max_errors),
        threads=None if threads is None else whole("threads", threads),
        shard_bytes=byte_count("shard_size", shard_size),
        storage=data._storages[0] if storage is None else native_storage(storage),
        progress=progress,
    )
    measure = flag("measure", measure)
    job = Job(data, os.fsdecode(dest), request)
    if flag("estimate", estimate):
        return estimate_job(job, measure)
    if spark is False:
        job.begin()
        job.write_shards()
    else:
        write_shards_with_spark(job, spark)
    report = job.commit(start)
    return with_speeds(report, job) if measure else report
