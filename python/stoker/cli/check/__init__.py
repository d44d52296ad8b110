"""Check a pipeline before a run: its batches, its pace against the model, and how it scales."""

import argparse

from stoker.cli import html, pipeline, values
from stoker.cli.outcome import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pipeline.add_argument(parser)
    add = parser.add_argument_group("gate 1: batches").add_argument
    add(
        "--expect",
        action="append",
        default=[],
        metavar="NAME.KEY=VALUE",
        help="such as video.shape=16,3,224,224",
    )
    add("--batches", type=values.count, default=20, metavar="N", help="how many to look at (default: 20)")
    group = parser.add_argument_group("gate 2: pace")
    add = group.add_mutually_exclusive_group().add_argument
    add("--step-ms", type=values.positive, metavar="N", help="the model's time for a batch")
    add("--step", metavar="FILE.py:FUNCTION", help="the real step, which is called with each batch")
    group.add_argument(
        "--max-wait", type=values.share, default=0.05, metavar="SHARE", help="of the time (default: 0.05)"
    )
    add = parser.add_argument_group("gate 3: rollout").add_argument
    add("--readers", type=values.count, metavar="N", help="run 1, 2, 4 ... N reader processes")
    add(
        "--min-scaling",
        type=values.share,
        default=0.7,
        metavar="SHARE",
        help="of a lone reader's rate (default: 0.7)",
    )
    add("--no-rollout", action="store_true", help="leave it out, even under torchrun")
    add = parser.add_argument_group("training and serving").add_argument
    add("--serving", metavar="PIPELINE", help="show where its preprocessing differs")
    add("--fingerprint", metavar="HEX", help="fail unless the preprocessing has this fingerprint")
    add = parser.add_argument
    add(
        "--seconds",
        type=values.positive,
        default=8.0,
        metavar="S",
        help="for gate 2, and each stage of gate 3 (default: 8)",
    )
    add(
        "--timeout",
        type=values.positive,
        default=300.0,
        metavar="S",
        help="the longest wait for a reader or a rank (default: 300)",
    )
    add("--strict", action="store_true", help="exit with status 1 also if a gate was not run")
    html.add_argument(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    from stoker.cli.check import command  # It imports YAML, which other verbs need not wait for.

    return command.run(arguments)
