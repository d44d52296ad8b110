"""A benchmark as a web page."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk
from stoker._diagnosis.trace import thread_order
from stoker._wording import byte_size
from stoker.cli import html, pipeline
from stoker.cli.strips import NotPictures, Pictures, Strip, strips_of

_KINDS = ("decode", "transform", "model", "python", "storage", "wait", "plan", "gil", "transfer", "pause")
_HEADLINES = {
    "model": "The loader keeps up with the model",
    "storage": "Storage sets the pace",
    "decode": "Decoding sets the pace",
    "transform": "The transform sets the pace",
    "python": "The pipeline's Python functions set the pace",
    "transfer": "Copies to the device set the pace",
}
_BATCHES_ON_TIMELINE = 8
_MOST_LANES = 24
_POINTS = 24
_CLIPS, _STILLS, _FRAMES = 4, 14, 8


def write(
    path: Path,
    name: str,
    loader: sk.Loader,
    facts: dict[str, Any],
    trace: sk.Trace,
    deliveries: Sequence[tuple[float, int]],
    last_seconds: float,
) -> None:
    """`trace` covers what followed the warm-up, and the verdict is of the `last_seconds`.

    `deliveries` are the time of each batch, and the count of samples by then.
    """
    trace.stop()
    stats = loader.stats(last_seconds)
    times, counts = np.array(deliveries).T
    html.write(
        path,
        "stoker bench",
        name,
        _verdict(facts, stats),
        html.tiles(_tiles(facts)),
        html.section(
            "Where the time goes",
            html.grid(_stages(stats), _rate(times, counts, facts), _waits(stats)),
            _timeline(trace.events, times),
        ),
        _slowest(stats),
        html.section("The run", html.facts(_circumstances(facts, stats))),
        _samples(loader),
    )


def _verdict(facts: dict[str, Any], stats: dict[str, Any]) -> html.Markup:
    said = f"Unhindered, the loader delivers {facts['samples_per_second']:,.1f} samples a second."
    status: html.Status = "neutral"
    if facts["busy_share"] is None:
        said += " Give --step-ms to see whether a model would wait for it."
    else:
        status = "good" if stats["verdict"] == "model" else "bad"
        said += f" A model with steps of {facts['step_ms']:g} ms asks for {_demand(facts):,.1f},"
        said += f" and waits for {1 - facts['busy_share']:.1%} of its time."
    for advice in facts["advice"][:1]:
        said += f" {advice['text']} Expect {advice['gain']:.1f} times the rate."
    return html.verdict(status, _HEADLINES.get(stats["verdict"], "The run was too short for a verdict"), said)


def _demand(facts: dict[str, Any]) -> float:
    return float(facts["samples"] / facts["batches"] * 1000 / facts["step_ms"])


def _tiles(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Samples a second", f"{facts['samples_per_second']:,.1f}"
    if facts["busy_share"] is not None:
        yield "Model busy", f"{facts['busy_share']:.1%}"
    yield "CPU per sample", _ms(facts["cpu_ms_per_sample"] / 1000)
    yield "First batch", f"{facts['first_batch_seconds']:.2f} s"
    yield "Peak memory", f"{facts['peak_memory_bytes'] / 2**20:,.0f} MiB"


def _ms(seconds: float) -> str:
    return f"{html.number(round(1000 * seconds, 3))} ms"


def _stages(stats: dict[str, Any]) -> html.Markup:
    times = {
        name: stage["cpu_seconds_per_sample"] + stage["asleep_seconds_per_sample"]
        for name, stage in stats["stages"].items()
    }
    used = sorted(((name, time) for name, time in times.items() if time > 0), key=lambda pair: -pair[1])
    colours = [_KINDS.index(name) for name, _ in used]
    caption = "Of a thread, working or asleep on a read."
    return html.bars("Time for one sample", used, show=_ms, colours=colours, caption=caption)


def _rate(
    times: NDArray[np.float64], counts: NDArray[np.float64], facts: dict[str, Any]
) -> html.Markup | None:
    if len(times) < 8:
        return None
    # Batches leave in bursts, so a point needs a few of them.
    steps = np.linspace(times[0], times[-1], min(_POINTS, len(times) // 4) + 1)
    marks = np.unique(np.searchsorted(times, steps))
    rates = np.diff(counts[marks]) / np.diff(times[marks])
    modelled = facts["step_ms"] is not None
    return html.lines(
        "Samples a second",
        [html.Series("delivered", (times[marks[1:]] - times[0]).tolist(), rates.tolist())],
        x_label="seconds",
        level=("the model asks for", _demand(facts)) if modelled else None,
        caption="First unhindered, and then for the model." if modelled else None,
    )


def _waits(stats: dict[str, Any]) -> html.Markup | None:
    names = {"p50": "median", "p90": "90th percentile", "p99": "99th percentile"}
    waits = [(names[key], wait) for key, wait in stats["batch_latency_seconds"].items() if wait is not None]
    return html.bars("Wait for a batch", waits, show=_ms, colours=[_KINDS.index("wait")]) if waits else None


def _timeline(events: Sequence[sk.TraceEvent], times: NDArray[np.float64]) -> html.Markup | None:
    traced = times[times >= events[0].start] if events else times[:0]
    # Work that was under way at the end is not in the trace.
    shown = (traced[:-1] if len(traced) > 3 else traced)[-_BATCHES_ON_TIMELINE - 1 :]
    if len(shown) < 2:
        return None
    start, end = float(shown[0]), float(shown[-1])
    threads = sorted({event.thread for event in events}, key=thread_order)
    lanes: dict[str, list[html.Span]] = {thread: [] for thread in threads[:_MOST_LANES]}
    for event in events:
        first, last = max(event.start, start), min(event.start + event.seconds, end)
        if first < last and event.thread in lanes:
            lanes[event.thread].append(html.Span(1000 * (first - start), 1000 * (last - start), event.name))
    more = f" {len(threads) - len(lanes)} more threads are left out." if len(threads) > len(lanes) else ""
    return html.timeline(
        "Each thread, over the last few batches",
        lanes,
        kinds=_KINDS,
        x_label="milliseconds",
        caption=f"The caller is the training loop. A gap is a thread with nothing to do.{more}",
    )


def _slowest(stats: dict[str, Any]) -> html.Markup | None:
    rows: list[list[html.Content]] = [
        [html.name(file["path"]), file["row"], file["stage"], _ms(file["seconds"])]
        for file in stats["slowest_files"]
        if file["seconds"] >= stats["slowest_files"][0]["seconds"] / 100
    ]
    table = html.table(["File", "Row", "Mostly in", "Time"], rows, numbers=[1, 3])
    return html.section("The slowest files", table) if rows else None


def _circumstances(facts: dict[str, Any], stats: dict[str, Any]) -> Iterator[tuple[str, html.Content]]:
    yield "Rows", facts["rows"]
    yield "Batch size", facts["batch_size"]
    yield "Threads", facts["threads"]
    yield "Speed measured over", f"{facts['samples']:,} samples in {facts['seconds']:.1f} s"
    if stats["bytes_per_sample"]:
        yield "Read per sample", byte_size(stats["bytes_per_sample"])
    if stats["frames_decoded_per_frame"]:
        yield "Frames decoded per frame", f"{stats['frames_decoded_per_frame']:.2f}"
    if stats["cache_hit_share"] is not None:
        yield "Cache hits", f"{stats['cache_hit_share']:.1%}"
    if stats["data_version"]:
        yield "Version of the data", html.name(stats["data_version"])
    yield "Bad samples", stats["errors"]


def _samples(loader: sk.Loader) -> html.Markup | None:
    strips = list(itertools.islice(_strips(loader), _STILLS))
    shown = []
    for strip in strips if all(strip.is_still for strip in strips) else strips[:_CLIPS]:
        count = len(strip.pictures)
        frames = np.linspace(0, count - 1, min(count, _FRAMES)).round().astype(np.int64)
        file = html.name(strip.facts["path"], last_part=True)
        shown.append(html.filmstrip(strip.pictures[frames], f"Row {strip.facts['row']}: ", file))
    return html.section("What the model gets", html.gallery(shown)) if shown else None


def _strips(loader: sk.Loader) -> Iterator[Strip]:
    names = [name for name, field in loader.fields.items() if isinstance(field, Pictures)]
    # A bad file in one more batch must not cost the figures.
    with contextlib.suppress(sk.DataError):
        for batch, info in itertools.islice(pipeline.batches(loader), _CLIPS if names else 0):
            for index, name in itertools.product(range(len(info.rows)), names):
                with contextlib.suppress(NotPictures):
                    yield from strips_of(loader, batch, info, index, name)
