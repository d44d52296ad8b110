"""Make a Spark program or Kubernetes manifests from a pipeline file, check them, and list the jobs."""

import argparse
import importlib
import re
from collections.abc import Callable
from pathlib import Path

from stoker._arguments import byte_count
from stoker.cli import values
from stoker.cli.outcome import Outcome, UsageError

MOST_NAME_LETTERS = 40  # A schedule adds 11 to it, and a pod's host name, which has at most 63, its index.
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_OBJECT = rf"{_LABEL}(\.{_LABEL})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"({_OBJECT}/)?{_WORD}"
_MODULES = {"spark": "spark", "k8s": "kubernetes", "list": "listing"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)

    def kind(name: str, text: str, usage: str | None = None) -> argparse.ArgumentParser:
        own = kinds.add_parser(name, help=text, description=text, usage=usage, allow_abbrev=False)
        own.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        return own

    _add_spark(
        kind(
            "spark",
            "Print a PySpark program that probes, filters and packs a pipeline's data.",
            "%(prog)s PIPELINE [DEST] [options] [-- SPARK-SUBMIT'S OPTIONS]",
        )
    )
    _add_kubernetes(
        kind(
            "k8s",
            "Print Kubernetes manifests that train on a pipeline under torchrun.",
            "%(prog)s PIPELINE --image IMAGE [options] -- SCRIPT [ARGUMENT ...]",
        )
    )
    listing = kind("list", "Show the Stoker jobs of a namespace.")
    _add_cluster(listing)
    listing.add_argument("--prometheus", metavar="URL", help="adds each job's busy share and verdict")


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.kind == "list" and arguments.passed_on:
        raise UsageError("list takes nothing after --")
    # They import YAML, which other verbs need not wait for.
    outcome: Outcome = importlib.import_module(f"{__name__}.{_MODULES[arguments.kind]}").run(arguments)
    return outcome


def _add_common(parser: argparse.ArgumentParser, checks: str, submits: str) -> None:
    add = parser.add_argument
    add("pipeline", metavar="PIPELINE", help="a pipeline file (.yaml)")
    add("--check", action="store_true", help=checks)
    add("--submit", action="store_true", help=submits)
    add("-o", "--output", type=Path, metavar="FILE", help="write it there, and not to standard output")
    name = _like(
        rf"[a-z]([-a-z0-9]{{0,{MOST_NAME_LETTERS - 2}}}[a-z0-9])?",
        f"up to {MOST_NAME_LETTERS} small letters, digits and hyphens, with a letter first",
    )
    add("--name", type=name, help="of the job (default: the pipeline file's)")
    add("--offline", action="store_true", help="do not open the data: nothing is measured, tried or pinned")
    add("--bandwidth", type=_rate, metavar="RATE", help="declare what the whole job reads, such as 2GB/s")
    add("--dest-option", action="append", default=[], metavar="NAME=VALUE", help="as for stoker pack")


def _add_cluster(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--namespace", type=_like(_LABEL, "a namespace's name"), help="default: the context's")
    add("--context", help="one of kubectl's (default: the current one)")


def _add_spark(parser: argparse.ArgumentParser) -> None:
    _add_common(parser, "prove that the executors can do the job", "run it with spark-submit")
    add = parser.add_argument
    # With nargs="?", argparse before Python 3.12 would not find it after an option.
    add("dest", metavar="DEST", help="the pack's folder or URL, for --check and --submit").required = False
    add("--latest", action="store_true", help="read a table's newest version at each run, and not today's")


def _add_kubernetes(parser: argparse.ArgumentParser) -> None:
    _add_common(parser, "ask the cluster whether it can run the job", "check it, and apply it")
    _add_cluster(parser)
    image = _like(r"[A-Za-z0-9][\w./:@-]*", "an image's name")
    parser.add_argument("--image", type=image, required=True, help="has Stoker, PyTorch and the script")

    add = parser.add_argument_group("size").add_argument
    add("--nodes", type=values.count, default=2, metavar="N", help="pods (default: 2)")
    add("--gpus", type=_whole, default=1, metavar="N", help="of each pod (default: 1)")
    add("--ranks-per-node", type=values.count, metavar="N", help="default: one for each GPU")
    add("--step-ms", type=values.positive, metavar="N", help="the model's time for a batch (default: 250)")
    add("--seconds", type=values.positive, default=5.0, metavar="S", help="of the dry run (default: 5)")
    add(
        "--measured", type=Path, metavar="FILE", help="`stoker bench --json`'s figures, in place of a dry run"
    )
    add("--cpu", type=values.positive, metavar="CORES", help="of each pod, in place of what was measured")
    add("--memory", type=_size, metavar="SIZE", help="likewise")
    add("--cache", type=_size, metavar="SIZE", help="likewise; 0 is none")
    add("--limits", action="store_true", help="make the requests limits too")

    add = parser.add_argument_group("pods").add_argument
    name = _like(_OBJECT, "a Kubernetes name")

    def repeated(flag: str, kind: Callable[[str], str], metavar: str, text: str) -> None:
        add(flag, type=kind, action="append", default=[], metavar=metavar, help=text)

    repeated("--secret", name, "NAME", "a Secret whose keys become variables (default: stoker-storage)")
    repeated("--claim", _like(rf"{_OBJECT}:/[^:]+", "CLAIM:/PATH"), "CLAIM:PATH", "mount a volume claim")
    repeated("--env", _like(r"(?s)[A-Za-z_]\w*=.*", "NAME=VALUE"), "NAME=VALUE", "set a variable")
    repeated("--node-selector", _like(rf"{_KEY}=({_WORD})?", "LABEL=VALUE"), "LABEL=VALUE", "choose nodes")
    repeated("--tolerate", _like(_KEY, "a taint's key"), "KEY", "allow nodes with this taint")
    add("--service-account", type=name, metavar="NAME", help="for a cloud's workload identity")
    add("--user", type=values.count, metavar="UID", help="run as this user, as restricted namespaces demand")
    add("--retries", type=_whole, default=5, metavar="N", help="new starts after a failure (default: 5)")

    add = parser.add_argument_group("contention").add_argument
    add("--store-limit", type=_rate, metavar="RATE", help="what the data's store can give to all jobs")
    add("--node-limit", type=_rate, metavar="RATE", help="what one node can read")

    add = parser.add_argument_group("Argo").add_argument
    add("--argo", metavar="DEST", help="a Workflow that packs into DEST, checks the pack, and trains on it")
    cron = _like(r"([-\w*?,/]+ +){4}[-\w*?,/]+|@[a-z]+( \w+)?", "a schedule such as '0 2 * * *'")
    add("--schedule", type=cron, metavar="CRON", help="repeat it, with the source's new rows")
    add("--timezone", type=_like(r"[-\w+/]+", "a time zone's name"), metavar="ZONE", help="of the schedule")
    add(
        "--spark-option",
        action="append",
        default=[],
        metavar="OPTION",
        help="as in --spark-option=--master=URL",
    )


def _like(pattern: str, wanted: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return text

    return checked


def _whole(text: str) -> int:
    return int(_like(r"\d{1,6}", "a whole number")(text))


def _size(text: str) -> int:
    try:
        return byte_count("it", text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64GiB") from None


def _rate(text: str) -> int:
    # A small b would be bits.
    if not re.fullmatch(r"[\d.]+ ?([kKMGT]i?)?B(/s)?", text) or not (rate := _size(text.removesuffix("/s"))):
        raise argparse.ArgumentTypeError(f"{text!r} is not a rate in bytes, such as 2GB/s")
    return rate
