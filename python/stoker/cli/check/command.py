"""Takes a pipeline through the gates."""

import argparse
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator

import stoker as sk
from stoker._pipeline.expect import Expectation, with_flag
from stoker._pipeline.file import PipelineFile
from stoker.cli import html, pipeline
from stoker.cli.check import pace, readers, report, serving
from stoker.cli.check.batches import SCAN_THE_DATA, Inspection
from stoker.cli.check.gate import Gate
from stoker.cli.check.job import Job
from stoker.cli.check.rollout import Rollout
from stoker.cli.feed import Feed, endless
from stoker.cli.outcome import Outcome, UsageError
from stoker.cli.progress import Progress
from stoker.cli.strips import NotPictures, Pictures, Strip, strips_of

_MOST_READERS = 1024
_MOST_STRIPS = 6
_UNREADABLE = Gate("not_run", "the data could not be read")


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.fingerprint is not None and not re.fullmatch("[0-9a-f]{32}", arguments.fingerprint):
        raise UsageError(f"--fingerprint takes 32 hexadecimal digits, not {arguments.fingerprint!r}")
    if (arguments.readers or 0) > _MOST_READERS:
        raise UsageError(f"--readers is at most {_MOST_READERS}")
    job = Job(arguments.timeout)
    if job.size > 1 and arguments.readers not in (None, job.size):
        raise UsageError(f"the launcher's {job.size} ranks are the readers, so leave out --readers")
    if job.rank == 0:
        html.check_destination(arguments.html)
    build = pipeline.resolve(arguments.pipeline)
    if pipeline.is_yaml(arguments.pipeline) and PipelineFile.read(arguments.pipeline).uses_gpu:
        job.take_own_gpu()
    expected, step = _expected(arguments), _step(arguments)
    served = serving.preprocessing_of(arguments.serving) if arguments.serving is not None else None

    gates = {
        "pace": Gate(
            "not_run", "the model's rate is not known", "Give --step-ms N or --step file.py:function."
        ),
        "rollout": Gate(
            "not_run", "the number of readers is not known", "Give --readers N, or run it under torchrun."
        ),
    }
    strips: list[Strip] = []
    dry_run = None
    with Progress() as progress, build() as loader:
        # Before any function has run, and changed what it encloses.
        fingerprint = loader.fingerprint
        comparison = (
            serving.compare(loader, served, arguments.fingerprint)
            if served or arguments.fingerprint
            else None
        )
        inspection, feed = Inspection(expected), endless(loader, arguments.pipeline)
        readable = _inspect(
            loader, feed, inspection, strips if arguments.html else None, arguments.batches, progress
        )
        gates = {"batches": inspection.gate(job, len(loader.errors))} | gates
        if not all(job.gather(readable)):
            gates |= dict.fromkeys(("pace", "rollout"), _UNREADABLE)
        else:
            if step:
                progress.show(0, "gate 2: a dry run")
                try:
                    dry_run = pace.dry_run(loader, feed, step, job, arguments.seconds, arguments.max_wait)
                    gates["pace"] = dry_run.gate
                except sk.Error as error:
                    if job.size > 1:  # The others may be waiting in the step, so the launcher must end them.
                        raise
                    gates["pace"] = Gate("fail", " ".join(str(error).splitlines()), SCAN_THE_DATA)
            if step and not dry_run:
                gates["rollout"] = _UNREADABLE
            elif arguments.no_rollout:
                gates["rollout"] = Gate("not_run", "it was left out with --no-rollout")
            elif job.size > 1 or arguments.readers:
                gates["rollout"] = _roll_out(arguments, job, loader, feed, dry_run, progress)
    job.leave()
    statuses = [gate.status for gate in [*gates.values(), comparison] if gate]
    failed = "fail" in statuses or (arguments.strict and set(statuses) != {"pass"})
    if job.rank:
        # Rank 0 speaks for all, and its launcher would end it as soon as a neighbour failed. The launchers of
        # other machines must fail too, or they would go on to train.
        raise SystemExit(int(failed and os.environ.get("GROUP_RANK", "0") != "0"))

    facts = {
        "passed": set(statuses) == {"pass"},
        "fingerprint": fingerprint,
        "world_size": job.size,
        "gates": {name: gate.facts() for name, gate in gates.items()},
        "serving": comparison and comparison.facts(),
    }
    if arguments.html:
        report.write_page(
            arguments.html, arguments.pipeline, facts, dry_run.timelines if dry_run else [], strips
        )
    return Outcome(facts, report.text(facts), failed)


def _expected(arguments: argparse.Namespace) -> dict[str, Expectation]:
    expected = PipelineFile.read(arguments.pipeline).expect if pipeline.is_yaml(arguments.pipeline) else {}
    for flag in arguments.expect:
        try:
            expected = with_flag(expected, flag)
        except ValueError as error:
            raise UsageError(f"--expect {flag}: {error}") from None
    return expected


def _step(arguments: argparse.Namespace) -> pace.Step | None:
    if arguments.step is None:
        return pace.sleeping(arguments.step_ms / 1000) if arguments.step_ms else None
    if not (named := pipeline.function_named(arguments.step)):
        raise UsageError(f"--step takes file.py:function, not {arguments.step!r}")
    return pace.users_step(*named)


def _inspect(
    loader: sk.Loader,
    feed: Feed,
    inspection: Inspection,
    strips: list[Strip] | None,
    count: int,
    progress: Progress,
) -> bool:
    """False if the data could not be read."""
    try:
        for done, (batch, info) in enumerate(itertools.islice(feed, min(count, len(loader)) or 1)):
            progress.show(done / count, "gate 1: batches")
            inspection.add_batch(batch, info.rows.tolist())
            if strips is not None:
                strips += itertools.islice(_strips(loader, batch, info), _MOST_STRIPS - len(strips))
    except sk.Error as error:
        inspection.add_error(error)
        return False
    inspection.add_columns(loader)
    return True


def _strips(loader: sk.Loader, batch: object, info: sk.BatchInfo) -> Iterator[Strip]:
    for index, (name, field) in itertools.product(range(len(info.rows)), loader.fields.items()):
        if isinstance(field, Pictures):
            with contextlib.suppress(NotPictures):
                yield from itertools.islice(strips_of(loader, batch, info, index, name), 1)


def _roll_out(
    arguments: argparse.Namespace,
    job: Job,
    loader: sk.Loader,
    feed: Feed,
    dry_run: pace.DryRun | None,
    progress: Progress,
) -> Gate:
    if job.size > 1:
        count, start = job.size, functools.partial(readers.in_this_process, loader, feed)
    else:
        loader.close()  # Its memory is the readers'.
        count = arguments.readers
        start = functools.partial(readers.in_a_child, arguments.pipeline, count=count)
    needed = dry_run.needed if dry_run else None
    rollout = Rollout(
        job,
        start,
        count,
        arguments.seconds,
        arguments.timeout,
        arguments.min_scaling,
        needed,
        arguments.max_wait,
    )
    return rollout.run(progress.show)
