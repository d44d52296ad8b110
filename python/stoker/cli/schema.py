"""Print the JSON Schema of pipeline files."""

import argparse
import json

import stoker as sk
from stoker.cli.outcome import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> Outcome:
    schema = sk.pipeline_schema()
    return Outcome(schema, json.dumps(schema, indent=2))
