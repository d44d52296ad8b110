"""From the arguments to a file that has run, or to nothing."""

import argparse
import functools
import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import stoker as sk
from stoker._core import without_secrets
from stoker._locations import is_url
from stoker._wording import counted
from stoker.cli.draft import KEY_VARIABLE, explain, prompt
from stoker.cli.draft.endpoint import Endpoint
from stoker.cli.draft.scope import Rejection, settings_in
from stoker.cli.draft.starter import starter
from stoker.cli.draft.summary import Summary, summarize
from stoker.cli.draft.text import block, comment, printable, shortened
from stoker.cli.draft.trial import Trial, try_out
from stoker.cli.files import check_destination, replacing
from stoker.cli.outcome import JobError, Outcome, UsageError
from stoker.cli.pipeline import is_yaml
from stoker.cli.progress import Progress
from stoker.cli.stores import options_from

_LONGEST_ANSWER_REPEATED = 4000
_CUT_SHORT = "the answer did not end"


@dataclass(frozen=True)
class _Draft:
    text: str
    trial: Trial
    notes: list[str]


def run(arguments: argparse.Namespace) -> Outcome:
    description = arguments.description
    if description is not None and not description.strip():
        raise UsageError("DESCRIPTION is empty; for a starter file, leave it out")
    if arguments.show_request and not description:
        raise UsageError("without a description, no request is made")
    with Progress() as progress:
        endpoint = None
        if not arguments.show_request:
            _check_output(arguments.output, arguments.force)
            endpoint = _endpoint(arguments, functools.partial(progress.show, 0.5)) if description else None
        progress.show(0, "looking at the data")
        data, head = _open(arguments)
        summary = summarize(data, arguments.media, not arguments.no_values)
        if arguments.show_request:
            request = prompt.first_request(arguments.model or "", summary, description, arguments.max_tokens)
            return Outcome(request, json.dumps(request, indent=2))

        def tried(remarks: str, body: str, settings: dict[str, Any]) -> _Draft:
            text = f"{remarks}{head}{body}"
            trial = try_out(text, arguments.output, data, summary)
            return _Draft(text, trial, explain.notes(trial, description or "", settings))

        facts: dict[str, Any] = {"output": None, "model": None, "attempts": []}
        if endpoint is None:
            remarks = comment("A starter pipeline from `stoker draft`. To use an option, remove its #.")
            remarks += "".join(map(comment, summary.text.split("\n")))
            try:
                draft: _Draft | None = tried(remarks, "\n" + starter(summary), {})
            except Rejection as rejection:
                cause = rejection.__cause__ or rejection  # With the file's name, which a model is not told.
                raise JobError(f"the usual pipeline does not run on this data: {cause}") from None
        else:
            facts["model"] = arguments.model or endpoint.only_model()
            draft = _ask(endpoint, summary, arguments, tried, facts, progress)
    if draft is None:
        return _failure(facts)
    with replacing(arguments.output, only_new=not arguments.force) as file:
        file.write(draft.text.encode())
    places = [arguments.data, arguments.root, options_from(arguments.source_option).get("endpoint")]
    if any(without_secrets(place) != place for place in filter(None, places)):
        draft.notes.append("The file holds the data's URL as given, with its password or query.")
    return _success(facts | {"output": str(arguments.output)}, draft, summary)


def _check_output(path: Path, force: bool) -> None:
    check_destination(path)
    if not is_yaml(str(path)):
        raise UsageError(f"{path}: a pipeline file's name ends in .yaml or .yml")
    if os.path.lexists(path) and not force:
        raise UsageError(f"{path}: exists already; name another with --output, or replace it with --force")


def _endpoint(arguments: argparse.Namespace, on_wait: Callable[[str], None]) -> Endpoint:
    if not arguments.endpoint:
        raise UsageError(
            "a description needs a model: name an OpenAI-compatible server with --endpoint or "
            "STOKER_DRAFT_ENDPOINT. Without a description, a starter file needs none"
        )
    key = os.environ.get(arguments.key_variable or KEY_VARIABLE, "").strip()
    if arguments.key_variable and not key:  # Not shown, since it may be the key itself.
        raise UsageError("--key-variable takes the name of an environment variable, and that one is not set")
    endpoint = Endpoint(arguments.endpoint, key, arguments.timeout, on_wait)
    if endpoint.exposes_key:
        print(f"stoker draft: the key goes to {endpoint.name} unencrypted", file=sys.stderr)
    return endpoint


def _open(arguments: argparse.Namespace) -> tuple[sk.Dataset, str]:
    """The data, and the lines that name it for a file at the output's place."""
    if not arguments.data or is_yaml(arguments.data):
        raise UsageError("--data takes a folder, a manifest, shards, a table or a pack")
    options = {
        "format": arguments.format,
        "root": arguments.root,
        "storage": options_from(arguments.source_option),
    }
    options = {name: value for name, value in options.items() if value}
    try:
        data = sk.open(arguments.data, **options)
    except ValueError as error:
        raise UsageError(error) from None
    if not len(data):
        raise JobError(f"{without_secrets(arguments.data)}: has no rows")
    source = _seen_from(arguments.output, arguments.data)
    if arguments.root:
        options["root"] = _seen_from(arguments.output, arguments.root)
    if bundle := options.get("storage", {}).get("ca_bundle"):
        options["storage"]["ca_bundle"] = os.path.abspath(bundle)
    if re.search("[\ud800-\udfff]", json.dumps([source, options], ensure_ascii=False)):
        raise UsageError(
            "a pipeline file is Unicode, and the data's path is not UTF-8; rename it, or link to it"
        )
    return data, block({"version": 1, "data": {"source": source, **options} if options else source})


def _seen_from(output: Path, path: str) -> str:
    if os.path.isabs(path) or is_url(path):
        return path
    # `..` leads up from where a folder really is, and not from a link to it.
    head, climb, rest = f"/{path}/".rpartition("/../")
    way = os.path.join(os.path.realpath(f".{head}/.."), rest) if climb else path
    chosen = os.path.relpath(way, os.path.realpath(output.parent))
    return f"./{chosen}" if chosen.startswith("~") else chosen


def _ask(
    endpoint: Endpoint,
    summary: Summary,
    arguments: argparse.Namespace,
    tried: Callable[[str, str, dict[str, Any]], _Draft],
    facts: dict[str, Any],
    progress: Progress,
) -> _Draft | None:
    """Adds each attempt to `facts`."""
    description, model = arguments.description, facts["model"]
    remarks = comment(f"Drafted by the model {model}, with `stoker draft`, from: {description}")
    request = first = prompt.first_request(model, summary, description, arguments.max_tokens)
    for attempt in range(1, arguments.attempts + 1):
        progress.show(attempt / (arguments.attempts + 1), f"asking {printable(model)}, attempt {attempt}")
        answer = endpoint.complete(request)
        facts["attempts"].append(record := {"answer": answer.text, "error": None})
        try:
            if answer.is_cut_short:
                raise Rejection(f"{_CUT_SHORT} within {arguments.max_tokens:,} tokens")
            settings = settings_in(answer.text)
            return tried(remarks, block(settings), settings)
        except Rejection as rejection:
            record["error"] = reason = shortened(str(rejection))
            request = prompt.next_request(first, description, answer.text[:_LONGEST_ANSWER_REPEATED], reason)
    return None


def _failure(facts: dict[str, Any]) -> Outcome:
    attempts = facts["attempts"]
    count = counted(len(attempts), "attempt")
    lines = [f"Nothing was written: {printable(facts['model'])} gave no valid pipeline in {count}."]
    lines += [f"  {number}. {own['error']}" for number, own in enumerate(attempts, 1)]
    lines.append(f"Its last answer: {shortened(attempts[-1]['answer']) or '(nothing)'}")
    was_cut = any(own["error"].startswith(_CUT_SHORT) for own in attempts)
    remedy = "more --max-tokens, other words" if was_cut else "other words"
    lines.append(f"Try {remedy} or a stronger model; or leave out the description, and edit a starter file.")
    return Outcome(facts, "\n".join(lines), failed=True)


def _success(facts: dict[str, Any], draft: _Draft, summary: Summary) -> Outcome:
    sentences, batch = explain.explain(draft.trial, summary.rows), explain.batch_shapes(draft.trial)
    origin = "a starter file"
    if facts["model"]:
        origin = f"drafted by {printable(facts['model'])} in {counted(len(facts['attempts']), 'attempt')}"
    lines = [f"Wrote {facts['output']}, {origin}. What it does:", *(f"  {line}" for line in sentences)]
    lines.append(f"It ran on {counted(draft.trial.samples, 'row')}. A full batch holds:")
    for name, own in batch.items():
        shape = ", ".join("varying" if length is None else str(length) for length in own["shape"])
        lines.append(f"  {printable(name)}: {own['dtype']} [{shape}]{', as a list' * own['list']}")
    lines += [f"Note: {note}" for note in draft.notes]
    if facts["model"]:
        lines.append(
            "A pipeline that runs may still not be what you meant: compare the above with your words."
        )
    more = {"explanation": sentences, "batch": batch, "samples": draft.trial.samples, "notes": draft.notes}
    return Outcome(facts | more, "\n".join(lines))
