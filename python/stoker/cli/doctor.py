"""Audit this machine for training, with a remedy for each finding. It changes nothing."""

import argparse
import contextlib
import dataclasses
import functools
import os
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import stoker as sk
from stoker import _core
from stoker._doctor import data, examine
from stoker._doctor.finding import Finding
from stoker._doctor.machine import PATIENCE_SECONDS, Machine, within
from stoker._doctor.workload import MARGINS, Workload
from stoker._locations import local_path
from stoker._wording import byte_size, counted
from stoker.cli import pipeline, values
from stoker.cli.feed import endless
from stoker.cli.outcome import JobError, Outcome, UsageError
from stoker.cli.progress import Progress

_TITLES = {
    "gpus": "GPUs",
    "simd": "SIMD",
    "numa": "NUMA",
    "pcie": "PCIe",
    "nvlink": "NVLink",
    "nvdec": "NVDEC",
    "raid": "RAID",
    "read_ahead": "read-ahead",
    "os_device": "OS device",
    "checkpoint_device": "checkpoints",
    "rdma": "RDMA",
}
_WIDTH = 110
_LEAST_BATCHES = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="?", metavar="DATA", help="the training data, as a path or URL; or a PIPELINE"
    )
    parser.add_argument(
        "--gpus", type=values.count, metavar="N", help="the GPUs to feed (default: those that are visible)"
    )
    parser.add_argument(
        "--step-ms",
        type=values.positive,
        metavar="N",
        help="the model's time for a batch: says what this workload needs",
    )
    parser.add_argument("--checkpoints", metavar="PATH", help="where checkpoints are written")
    parser.add_argument(
        "--seconds",
        type=values.not_negative,
        default=3.0,
        metavar="S",
        help="how long to time reads; 0 leaves that out (default: 3)",
    )
    parser.add_argument(
        "--system-root",
        type=Path,
        metavar="FOLDER",
        help="audit the proc, sys and dev in this folder, with paths as they are there",
    )


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.data == "" or (arguments.step_ms and arguments.data is None):
        raise UsageError("DATA is empty" if arguments.data == "" else "--step-ms needs DATA or a pipeline")
    if arguments.step_ms and (arguments.system_root or not arguments.seconds):
        raise UsageError(
            "--step-ms runs the pipeline here, so it goes with neither --system-root nor --seconds 0"
        )
    if arguments.system_root and not (arguments.system_root / "proc").is_dir():
        raise UsageError(f"{arguments.system_root}: there is no folder proc in it")
    with _leaving_no_files():
        return _audit(arguments)


@contextlib.contextmanager
def _leaving_no_files() -> Iterator[None]:
    """Neither an index nor a compiled pipeline. The caller's process gets its settings back."""
    folder, no_bytecode = os.environ.get("STOKER_CACHE_DIR"), sys.dont_write_bytecode
    os.environ["STOKER_CACHE_DIR"], sys.dont_write_bytecode = os.devnull, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = no_bytecode
        if folder is None:
            del os.environ["STOKER_CACHE_DIR"]
        else:
            os.environ["STOKER_CACHE_DIR"] = folder


def _audit(arguments: argparse.Namespace) -> Outcome:
    root = str(arguments.system_root.resolve()).rstrip("/") if arguments.system_root else ""
    machine = Machine(root, arguments.gpus)
    if arguments.checkpoints:
        machine.checkpoints = _place(machine, arguments.checkpoints)
    with Progress() as progress:
        if machine.root and arguments.data:
            machine.data = _place(machine, arguments.data)
        elif arguments.data:
            _measure(machine, arguments, progress)
        progress.show(0.9, "looking at the machine")
        findings = examine(machine)
    facts = {
        "data": machine.data and _core.without_secrets(machine.data),
        "gpus": machine.gpus or None,
        "cores": machine.cores,
        "memory_bytes": machine.memory_bytes,
        "reads": machine.reads,
        "workload": machine.workload and machine.workload.facts(),
        "findings": {name: dataclasses.asdict(finding) for name, finding in findings.items()},
    }
    failed = any(finding.status == "fail" for finding in findings.values())
    return Outcome(facts, _describe(findings, machine.workload), failed)


def _place(machine: Machine, location: str) -> str:
    if (path := local_path(location)) is None:
        return location
    if machine.root:
        return os.path.abspath(path)
    if (real := within(PATIENCE_SECONDS, lambda: os.path.realpath(path))) is None:
        raise JobError(f"{path}: its file system gave no answer in {PATIENCE_SECONDS:g} s")
    return real


def _measure(machine: Machine, arguments: argparse.Namespace, progress: Progress) -> None:
    progress.show(0, "finding the data")
    _place(machine, arguments.data)  # For its error, where the file server is lost.
    if arguments.step_ms or pipeline.is_described(arguments.data):
        with pipeline.resolve(arguments.data, cache=None)() as loader:
            columns = [field.column for field in loader.fields.values() if not isinstance(field, str)]
            files = data.files_of(loader.data, columns)
            if arguments.step_ms:
                progress.show(0.2, "running the pipeline")
                machine.workload = _workload(loader, arguments, max(1, machine.gpus))
    else:
        files = data.files_at(arguments.data)
    machine.data, machine.data_host = files.place, files.host
    if arguments.seconds:
        progress.show(0.5, "timing reads")
        patience = arguments.seconds + PATIENCE_SECONDS
        trial = functools.partial(_core.measure_read_speed, files.storage, files.locations, arguments.seconds)
        if (reads := within(patience, trial)) is None:
            raise JobError(f"{_core.without_secrets(files.place)}: a read did not return in {patience:g} s")
        machine.reads = reads | {
            "bytes_per_second": reads["bytes"] / reads["seconds"] if reads["bytes"] else None
        }


def _workload(loader: sk.Loader, arguments: argparse.Namespace, gpus: int) -> Workload:
    feed, sizes = endless(loader, arguments.data), list[int]()
    bucket = next(feed)[1].bucket
    start, cpu_start = time.perf_counter(), time.process_time()
    while len(sizes) < _LEAST_BATCHES or time.perf_counter() - start < arguments.seconds:
        sizes.append(len(next(feed)[1].rows))
    cpu_seconds = (time.process_time() - cpu_start) / max(1, sum(sizes))
    read = loader.stats()["bytes_per_sample"] or 0
    # An epoch's last batch may be short, and a small data set has many of those. Buckets differ by design.
    varies = bucket or max(sizes) > loader.batch_size
    per_step = sum(sizes) / len(sizes) if varies else max(sizes)
    return Workload(read, cpu_seconds, per_step, arguments.step_ms / 1000, gpus)


def _describe(findings: dict[str, Finding], load: Workload | None) -> str:
    lines = []
    for name, finding in findings.items():
        status = {"not_applicable": "-", "fail": "FAIL"}.get(finding.status, finding.status)
        lines.append(_wrapped(f"{status:<9}{_TITLES.get(name, name.replace('_', ' ')):<13}", finding.summary))
        if finding.remedy:
            lines.append(_wrapped(" " * 22 + "-> ", finding.remedy))
    counts = Counter(finding.status for finding in findings.values())
    lines += ["", ", ".join(f"{counts[status]} {status}" for status in ("pass", "warn", "fail", "unknown"))]
    if load:
        low, high = MARGINS
        scale = f"{load.samples_per_second:.4g} a second x {counted(load.gpus, 'GPU')} x {low:g} to {high:g}"
        cpu = f"{1000 * load.cpu_seconds_per_sample:.3g} ms"
        speeds = f"{byte_size(load.read_speed(low))}/s to {byte_size(load.read_speed(high))}/s"
        cores = f"{load.cores(low):.1f} to {load.cores(high):.1f}"
        lines += [
            "",
            "This workload needs",
            f"  reads   {speeds}: {byte_size(load.bytes_per_sample)} a sample x {scale}",
            f"  cores   {cores}: {cpu} a sample x {scale}, and one for each GPU",
        ]
    return "\n".join(lines)


def _wrapped(head: str, text: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
