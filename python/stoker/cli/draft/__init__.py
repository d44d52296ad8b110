"""Write a checked pipeline file from a description in plain words, or a starter file from the data alone."""

import argparse
import os
from pathlib import Path

from stoker.cli import values
from stoker.cli.outcome import Outcome
from stoker.cli.stores import add_store_option

KEY_VARIABLE = "STOKER_DRAFT_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("description", nargs="?", metavar="DESCRIPTION", help='such as "16 frames at 8 fps, 224 crops"')
    add("--data", required=True, metavar="SOURCE", help="a folder, a manifest, shards, a table or a pack")
    add("-o", "--output", type=Path, default="pipeline.yaml", metavar="FILE", help="default: pipeline.yaml")
    add("--force", action="store_true", help="replace FILE if it exists")
    add("--format", help="what SOURCE is, as for stoker.open (default: detected)")
    add("--root", help="what the relative paths in SOURCE resolve against")
    add("--media", action="append", metavar="COLUMN", help="a column that names files (default: detected)")
    add_store_option(parser, "--source-option", "the store of SOURCE")

    add = parser.add_argument_group("the model, for a description").add_argument
    add(
        "--endpoint",
        default=os.environ.get("STOKER_DRAFT_ENDPOINT"),
        metavar="URL",
        help="an OpenAI-compatible server, as http://localhost:8080/v1 (default: $STOKER_DRAFT_ENDPOINT)",
    )
    add(
        "--model",
        default=os.environ.get("STOKER_DRAFT_MODEL"),
        metavar="NAME",
        help="default: $STOKER_DRAFT_MODEL, or else the server's only model",
    )
    add("--key-variable", metavar="NAME", help=f"the variable that holds the key (default: {KEY_VARIABLE})")
    add("--attempts", type=values.count, default=3, metavar="N", help="answers to ask for (default: 3)")
    add("--timeout", type=values.positive, default=300, metavar="S", help="for each answer (default: 300)")
    add("--max-tokens", type=values.count, default=4096, metavar="N", help="of each answer (default: 4096)")
    add("--no-values", action="store_true", help="send no class names, and no ranges of the data's numbers")
    add("--show-request", action="store_true", help="print what would be sent, and send nothing")


def run(arguments: argparse.Namespace) -> Outcome:
    from stoker.cli.draft import command  # It needs YAML and HTTP, which other verbs should not wait for.

    return command.run(arguments)
