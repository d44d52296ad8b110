"""`stoker job spark`."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import stoker as sk
from stoker._wording import counted
from stoker.cli import files
from stoker.cli.html import visible
from stoker.cli.job import program, sizing, stores
from stoker.cli.job.declared import Declaration
from stoker.cli.job.portable import Portable
from stoker.cli.outcome import JobError, Outcome, UsageError
from stoker.cli.stores import stopping_gently

_GOODBYE_SECONDS = 60


def run(arguments: argparse.Namespace) -> Outcome:
    is_live = arguments.check or arguments.submit
    if is_live and arguments.dest is None:
        raise UsageError("--check and --submit need DEST, the pack's folder or URL, after PIPELINE")
    if not is_live and (arguments.dest is not None or arguments.passed_on):
        raise UsageError(
            "DEST and spark-submit's options go with --check or --submit; the program takes its own"
        )
    pipeline = Portable(arguments.pipeline)
    files.check_destination(arguments.output, apart_from=arguments.pipeline)
    dest = stores.destination(arguments.dest) if is_live else ""
    environment = _environment(pipeline) if is_live else {}
    launcher = _spark_submit(environment) if is_live else ""
    if arguments.offline:
        pipeline.notes += [] if arguments.latest else program.unpinned_note(pipeline)
    else:
        pipeline.open(pin=not arguments.latest)
        sizing.try_a_batch(pipeline)

    name = arguments.name or pipeline.name
    rate = arguments.bandwidth
    bandwidth = stores.shared_out(rate, stores.media_of(pipeline), os.environ, {}) if rate else {}
    declaration = Declaration(pipeline.shown, pipeline.version, bandwidth)
    text = program.write(
        pipeline, name, stores.storage_of_destination(pipeline, arguments.dest_option), declaration
    )
    pipeline.refuse_secrets_in(text)
    if pipeline.keys:
        pipeline.notes.append(
            f"the file's keys were left out; the program needs {', '.join(pipeline.keys[0])}"
        )
    for note in pipeline.notes:
        print(f"stoker job: {visible(note)}", file=sys.stderr)
    if arguments.output:
        with files.replacing(arguments.output) as file:
            file.write(text.encode())
    facts = {"name": name, "program": text, "data_version": pipeline.version, "notes": pipeline.notes}
    if not is_live:
        return Outcome(facts, f"Wrote {arguments.output}" if arguments.output else text.rstrip("\n"))

    settings = {"spark.log.level": "WARN"} | program.pod_settings("driver", name, declaration)
    options = [f"--conf={key}={value}" for key, value in settings.items()] + arguments.passed_on
    flags = ["--json", *["--check" if arguments.submit else "--check-only"] * arguments.check, dest]
    with tempfile.TemporaryDirectory(prefix="stoker-job-") as folder:
        path = Path(
            folder, f"prepare_{name.replace('-', '_')}.py"
        )  # No module's name, as stoker.py would be.
        path.write_text(text, "utf-8")
        outcome = _launch([launcher, *options, str(path), *flags], environment, name)
    if outcome is None and not arguments.submit:
        raise JobError("the check's result is in the log of a driver that ran elsewhere; use client mode")
    return Outcome(
        facts | {"outcome": outcome}, _described(outcome, dest), bool(outcome and outcome["error"])
    )


def _environment(pipeline: Portable) -> dict[str, str]:
    if any(keys != pipeline.keys[0] for keys in pipeline.keys):
        raise JobError(f"{pipeline.path}: its sources have different keys; name a profile for each instead")
    inherited = dict(os.environ)
    if pipeline.keys:
        inherited.pop("AWS_SESSION_TOKEN", None)
    # So that the `python3` of the driver, and of executors on this machine, is the one that has Stoker.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    return inherited | {"PATH": path} | (pipeline.keys[0] if pipeline.keys else {})


def _spark_submit(environment: dict[str, str]) -> str:
    home = [os.path.join(environment["SPARK_HOME"], "bin")] if environment.get("SPARK_HOME") else []
    if found := shutil.which("spark-submit", path=os.pathsep.join([*home, environment["PATH"]])):
        return found
    raise JobError("spark-submit is not on the PATH or in SPARK_HOME; the 'spark' extra installs one")


def _launch(command: list[str], environment: dict[str, str], name: str) -> dict[str, Any] | None:
    """Passes Spark's output on, and returns the program's outcome. In cluster mode, none comes."""
    outcome, mark = None, json.dumps({"job": name})[:-1]
    with stopping_gently(), subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        assert child.stdout
        try:
            for line in (raw.decode(errors="replace") for raw in child.stdout):
                if not line.startswith(mark):
                    print(line, end="", file=sys.stderr, flush=True)
                    continue
                with contextlib.suppress(ValueError):
                    outcome = json.loads(line)
        except BaseException:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_GOODBYE_SECONDS)
            child.kill()
            raise
    if outcome is None and child.returncode:
        raise JobError(f"spark-submit ended with status {child.returncode}; its own words are above")
    return outcome


def _described(outcome: dict[str, Any] | None, dest: str) -> str:
    if outcome is None:
        return "Submitted. The driver's log will have the outcome."
    lines = []
    if hosts := outcome.get("hosts"):
        where = f"{counted(len(hosts), 'host')} ({', '.join(hosts[:5])}{', ...' * (len(hosts) > 5)})"
        lines.append(
            f"The executors on {where} have Stoker {sk.__version__}, read the source, and write to {dest}."
        )
    if outcome["error"]:
        lines.append(f"FAILED: {outcome['error']}")
    elif "version" in outcome:
        lines.append(f"{dest} has version {outcome['version']}, with {counted(outcome['rows'], 'row')}.")
        lines.append(f"The quality report is {outcome['report']}")
    return "\n".join(map(visible, lines))
