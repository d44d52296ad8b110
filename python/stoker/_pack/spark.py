"""Writing a job's shards as Spark tasks. Spark schedules and retries them, and the driver alone commits."""

import concurrent.futures
import contextlib
import dataclasses
import importlib.util
import json
import operator
import os
import re
import secrets
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from stoker import _core
from stoker._errors import DataError, Error, StorageError
from stoker._pack.job import Job
from stoker._pack.parts import Parts, write_part

_POLL_SECONDS = 0.2
_CANCEL_SECONDS = 30
# Spark hands the driver a task's exception only as text, so ours carry this before their own words.
_FAILURE_MARK = "Stoker's task failed: "
_RESUMABLE = "the Spark job failed, and the same command goes on from its shards"

Result = TypeVar("Result")


def check_spark(spark: object) -> None:
    """Before any work is done."""
    if spark is True:
        if importlib.util.find_spec("pyspark") is None:
            raise ImportError(
                "packing with Spark takes pyspark; run under spark-submit, install Stoker with its 'spark' "
                "extra, or run: pip install pyspark",
                name="pyspark",
            )
    elif "pyspark.sql" not in sys.modules or not hasattr(spark, "createDataFrame"):
        raise TypeError(f"spark must be True, False or a SparkSession, not {type(spark).__name__}")


def write_shards_with_spark(job: Job, spark: object) -> None:
    """Begins the pack, and records what became of its files. It stops early if too many are bad."""
    if len(job.tasks) == 0:
        return job.begin()
    with context_of(spark) as context:
        job.begin()
        parts = Parts(job, slots_of(context))
        source = None if parts.whole_source is None else context.broadcast(parts.whole_source)
        try:
            _run(job, context, parts, source)
        finally:
            if source is not None:
                source.destroy()


def slots_of(context: Any) -> int:
    """How many tasks run at once."""
    return max(1, int(context.defaultParallelism / float(context.getConf().get("spark.task.cpus", "1"))))


@contextlib.contextmanager
def context_of(spark: Any) -> Iterator[Any]:
    import pyspark
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    session = SparkSession.getActiveSession() if spark is True else spark
    is_ours = session is None and pyspark.SparkContext._active_spark_context is None
    on_interrupt = signal.getsignal(signal.SIGINT)
    if session is None:
        builder = SparkSession.builder
        if is_ours:
            builder = builder.appName("stoker pack").config("spark.ui.showConsoleProgress", "false")
        try:
            session = builder.getOrCreate()
        except Exception as error:
            raise Error(
                f"Spark did not start; it needs Java and a master that answers: {_gist(error)}"
            ) from error
    try:
        try:
            context = session.sparkContext
        except (PySparkException, NotImplementedError):
            raise Error("packing needs a SparkContext, which Spark Connect lacks; use spark-submit") from None
        if is_ours and context.master.startswith("local") and "PYSPARK_PYTHON" not in os.environ:
            context.pythonExec = sys.executable  # Not whichever python3 comes first on the PATH.
        yield context
    finally:
        if is_ours:
            session.stop()
            # A new context takes over Ctrl-C, and never gives it back.
            if on_interrupt is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, on_interrupt)


def _run(job: Job, context: Any, parts: Parts, source: Any) -> None:
    import pyspark

    # It brings each receipt as its task ends. Spark may lose an update, so the job's result has them too.
    appending = types.SimpleNamespace(zero=lambda _: [], addInPlace=operator.iadd)
    arrived = context.accumulator([], appending)
    task = _task(parts.settings, source, arrived)
    tag = f"stoker-pack-{secrets.token_hex(8)}"
    result: concurrent.futures.Future[list[tuple[int, bytes]]] = concurrent.futures.Future()

    def collect() -> None:
        try:
            context.addJobTag(tag)
            context.setJobDescription(f"stoker pack to {_core.without_secrets(job.dest)}")
            numbered = list(enumerate(parts.pickles))
            result.set_result(context.parallelize(numbered, len(numbered)).map(task).collect())
        except BaseException as error:
            result.set_exception(error)

    tally = _Tally(job, parts.sizes)
    pyspark.InheritableThread(collect, daemon=True).start()
    try:
        while not concurrent.futures.wait([result], _POLL_SECONDS).done:
            tally.add(list(arrived.value))
            if tally.is_hopeless:
                return
    finally:
        # Again and again, since the job may not have been submitted yet.
        deadline = time.monotonic() + _CANCEL_SECONDS
        while not result.done() and time.monotonic() < deadline:
            context.cancelJobsWithTag(tag)
            concurrent.futures.wait([result], _POLL_SECONDS)
    if (failure := result.exception()) is not None:
        raise _explained(failure, _RESUMABLE) from failure
    tally.add(result.result())


@dataclasses.dataclass
class _Tally:
    """Records each part's first receipt, and tells of the progress."""

    job: Job
    sizes: list[int]
    is_hopeless: bool = False
    _recorded: set[int] = dataclasses.field(default_factory=set)
    _files: int = 0
    _bad: int = 0

    def add(self, receipts: list[tuple[int, bytes]]) -> None:
        fresh = {part: receipt for part, receipt in receipts if part not in self._recorded}
        for part, receipt in fresh.items():
            try:
                self.job.record(receipt)
            except DataError as error:
                raise Error(f"an executor wrote a shard that the driver cannot read: {error}") from None
            self._recorded.add(part)
            self._files += self.sizes[part]
        if fresh:
            self._bad, self.is_hopeless = len(self.job.errors()), self.job.has_too_many_errors()
        if progress := self.job.request.progress:
            progress(self._files, len(self.job.tasks), self._bad)


def _task(settings: bytes, source: Any, arrived: Any) -> Callable[[tuple[int, bytes]], tuple[int, bytes]]:
    write = _on_executor(write_part)

    def run(part: tuple[int, bytes]) -> tuple[int, bytes]:
        receipt = write(settings, part[1], source and source.value)
        arrived.add([(part[0], receipt)])
        return part[0], receipt

    return run


def run_tasks(
    context: Any, doing: str, function: Callable[..., Result], calls: Sequence[Any]
) -> list[Result]:
    """A task for each tuple of arguments, which are plain values. `function` also gets its task's cores."""
    call = _on_executor(function)
    context.setJobDescription(doing)
    try:
        return list(context.parallelize(calls, len(calls)).map(lambda arguments: call(*arguments)).collect())
    except Exception as failure:
        raise _explained(failure, "the Spark job failed") from failure
    finally:
        context.setJobDescription(None)


def _on_executor(function: Callable[..., Result]) -> Callable[..., Result]:
    wanted, mark, module, name = _core.version, _FAILURE_MARK, function.__module__, function.__name__

    # It travels by value and refers to nothing of Stoker's, so that it also runs where there is none.
    def run(*arguments: object) -> Any:
        import socket

        import pyspark

        def failure(kind: str, words: str) -> Exception:
            return RuntimeError(mark + json.dumps([kind, f"on the executor {socket.gethostname()}, {words}"]))

        remedy = f"install Stoker {wanted} on every executor, or name its Python in PYSPARK_PYTHON"
        try:
            import stoker
        except ImportError as error:
            raise failure("Error", f"{sys.executable} cannot import Stoker ({error}); {remedy}") from None
        if (found := getattr(stoker, "__version__", "of no version")) != wanted:
            raise failure("Error", f"{sys.executable} has Stoker {found}; {remedy}")

        context = pyspark.TaskContext.get()
        assert context is not None
        try:
            return getattr(importlib.import_module(module), name)(*arguments, context.cpus())
        except (stoker.Error, ImportError) as error:
            raise failure(type(error).__name__, str(error)) from None

    return run


def _explained(failure: BaseException, otherwise: str) -> Error:
    if ours := re.search(rf"RuntimeError: {re.escape(_FAILURE_MARK)}(\[.*\])", str(failure)):
        kind, words = json.loads(ours[1])
        return StorageError(words) if kind == "StorageError" else Error(words)
    return Error(f"{otherwise}: {_gist(failure)}")


def _gist(error: BaseException) -> str:
    """Without Java's stack."""
    lines = str(getattr(error, "java_exception", error)).splitlines()
    return " ".join(line for line in lines if line and not line[0].isspace())[:1000]
