"""Make and keep a volume: files striped across folders or buckets, some of which may be lost."""

import argparse
import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from stoker import _core
from stoker._arguments import byte_count
from stoker._storage import Storage
from stoker._wording import byte_size, counted
from stoker.cli import values
from stoker.cli.outcome import Outcome, UsageError
from stoker.cli.progress import Progress
from stoker.cli.stores import add_store_option, stopping_gently, storage_from

_NODE_HELP = "a folder, or s3://BUCKET/PREFIX with an optional ?endpoint=URL&region=NAME&profile=NAME"
_LOSSES_SHOWN = 20

Facts = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, work: Callable[[argparse.Namespace, Storage], Outcome]) -> argparse.ArgumentParser:
        own = actions.add_parser(name, help=work.__doc__, description=work.__doc__, allow_abbrev=False)
        own.add_argument("volume", type=_volume_file, metavar="VOLUME.json", help="the volume file")
        add_store_option(own, "--option", "the nodes")
        own.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print the result as JSON"
        )
        own.set_defaults(work=work)
        return own

    create = action("create", _create)
    create.add_argument("nodes", nargs="+", metavar="NODE", help=_NODE_HELP)
    create.add_argument("--parity", type=_small, required=True, metavar="M", help="nodes that may be lost")
    create.add_argument(
        "--chunk-size",
        type=_chunk_size,
        default=0,
        metavar="SIZE",
        help="what goes to one node before the next (default: 1MiB, and less past 12 nodes)",
    )
    action("status", _status)
    action("scrub", _scrub)
    action("repair", _repair)
    replace = action("replace", _replace)
    replace.add_argument("old", metavar="OLD", help="the node's number or location")
    replace.add_argument("new", nargs="?", metavar="NEW", help=f"{_NODE_HELP} (default: where it was)")
    gc = action("gc", _gc)
    gc.add_argument(
        "--older-than",
        type=values.age,
        default="24h",
        metavar="AGE",
        help="after which an uncommitted write counts as abandoned, such as 30m or 2d (default: 24h)",
    )
    gc.add_argument("--dry-run", action="store_true", help="only say what would be removed")


def run(arguments: argparse.Namespace) -> Outcome:
    storage = storage_from(arguments.option)
    try:
        with stopping_gently():
            outcome: Outcome = arguments.work(arguments, storage)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise UsageError(error) from None
    return outcome


def _volume_file(text: str) -> str:
    return text.removeprefix("volume://").rstrip("/")


def _small(text: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of nodes")
    return int(text)


def _chunk_size(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 < (size := byte_count("size", int(text) if text.isdecimal() else text)) < 2**32:
            return size
    raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 256KiB")


@contextlib.contextmanager
def _showing(what: str) -> Iterator[Callable[[int, int], None]]:
    with Progress() as progress:
        yield lambda files, size: progress.show(0, f"{counted(files, 'file')}, {byte_size(size)} {what}")


def _create(arguments: argparse.Namespace, storage: Storage) -> Outcome:
    """Mark empty nodes as a new volume's, and write its file."""
    _core.create_volume(storage, arguments.volume, arguments.nodes, arguments.parity, arguments.chunk_size)
    return _status(arguments, storage)


def _status(arguments: argparse.Namespace, storage: Storage) -> Outcome:
    """Ask each node whether it is there and up to date. Reads no file."""
    facts = _core.volume_status(storage, arguments.volume)
    nodes, parity = facts["nodes"], facts["parity"]
    here = sum(node["problem"] is None for node in nodes)
    facts["url"] = f"volume://{os.path.abspath(arguments.volume)}"
    facts["readable"] = here >= len(nodes) - parity
    facts["writable"] = here >= facts["nodes_to_write"]
    facts["healthy"] = here == len(nodes) and not any(node["missed_writes"] for node in nodes)

    lines = [f"{facts['url']}: {len(nodes) - parity} data + {parity} parity"]
    for number, node in enumerate(nodes):
        state = node["problem"] or ("has missed writes" if node["missed_writes"] else "ok")
        if node["total_bytes"]:
            state += f", {byte_size(node['free_bytes'])} of {byte_size(node['total_bytes'])} free"
        lines.append(f"  {number}  {node['location']}: {state}")
    if facts["healthy"]:
        lines.append(f"healthy: {counted(parity, 'node') if parity else 'no node'} may be lost")
    elif here == len(nodes):
        lines.append("degraded: run `stoker volume repair`")
    else:
        can = "files can be read and written" if facts["writable"] else "files can be read, but not written"
        state = f"degraded: {can}" if facts["readable"] else "failed: too few nodes are left to read from"
        lines.append(f"{state}. Bring the others back and run `stoker volume repair`, or `replace` them")
    return Outcome(facts, "\n".join(lines), failed=not facts["healthy"])


def _scrub(arguments: argparse.Namespace, storage: Storage) -> Outcome:
    """Check every block on every node. Changes nothing."""
    with _showing("checked") as show:
        return _scrubbed(_core.scrub_volume(storage, arguments.volume, False, show))


def _repair(arguments: argparse.Namespace, storage: Storage) -> Outcome:
    """Check every block, and write again what is missing or wrong."""
    with _showing("checked") as show:
        return _scrubbed(_core.scrub_volume(storage, arguments.volume, True, show))


def _replace(arguments: argparse.Namespace, storage: Storage) -> Outcome:
    """Rebuild a node from the others, in a new place or its old one."""
    places = [node["location"] for node in _core.volume_status(storage, arguments.volume)["nodes"]]
    names = {str(number): number for number in range(len(places))} | {p: i for i, p in enumerate(places)}
    number = names.get(arguments.old, names.get(os.path.abspath(arguments.old)))
    if number is None:
        old = _core.without_secrets(arguments.old)
        raise UsageError(f"{old}: is no node of this volume, whose numbers are 0 to {len(places) - 1}")
    with _showing("rebuilt") as show:
        facts = _core.replace_volume_node(
            storage, arguments.volume, number, arguments.new or places[number], show
        )
    text = f"node {number} is now {facts['nodes'][number]['location']}\n{_scrubbed(facts).text}"
    # Another node may be next in line, and that is no failure of this one's replacement.
    return Outcome({"replaced": number, **facts}, text, failed=bool(facts["lost"]))


def _scrubbed(facts: Facts) -> Outcome:
    lost = facts["lost"]
    counts = {"repaired": facts["repaired"], "degraded": facts["degraded"], "lost": len(lost)}
    found = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    lines = [f"{counted(facts['files'], 'file')}, {byte_size(facts['bytes'])}: {found or 'no faults'}"]
    for number, node in enumerate(facts["nodes"]):
        if node["problem"] or node["faults"]:
            what = node["problem"] or f"faults in {counted(node['faults'], 'file')}"
            lines.append(f"  node {number} ({node['location']}): {what}")
    lines += [f"  lost: {loss['name']}: {loss['reason']}" for loss in lost[:_LOSSES_SHOWN]]
    if len(lost) > _LOSSES_SHOWN:
        lines.append("  and more, which --json lists")
    has_problem = any(node["problem"] for node in facts["nodes"])
    if has_problem:
        lines.append("Bring such a node back and run `stoker volume repair`, or `replace` it")
    elif facts["degraded"]:
        lines.append("Run `stoker volume repair`")
    return Outcome(facts, "\n".join(lines), failed=bool(lost or facts["degraded"] or has_problem))


def _gc(arguments: argparse.Namespace, storage: Storage) -> Outcome:
    """Remove the parts that belong to no file, such as those of killed writers."""
    with _showing("of garbage") as show:
        facts = _core.collect_volume_garbage(
            storage, arguments.volume, arguments.older_than, arguments.dry_run, show
        )
    text = "would remove" if arguments.dry_run else "removed"
    text += f" the parts of {counted(facts['writes'], 'write')}, {byte_size(facts['bytes'])}"
    if facts["recent_writes"]:
        text += f"; left {facts['recent_writes']:,} that may still be running"
    text += "".join(f"\n  {problem}" for problem in facts["problems"])
    return Outcome({**facts, "dry_run": arguments.dry_run}, text, failed=bool(facts["problems"]))
