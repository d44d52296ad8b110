"""Changes that would make a model wait less, each with its gain."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from stoker import _core
from stoker._cache import Cache
from stoker._diagnosis import look_ahead_gain
from stoker._diagnosis.costs import Costs, is_fetching, measured_costs
from stoker._diagnosis.pack_gain import propose_pack
from stoker._fields import Field
from stoker._wording import byte_size

Change = Literal["threads", "cache", "look_ahead", "local_copy", "pack", "index", "samples", "cores"]

_WORTHWHILE_GAIN = 1.1
# Threads that sleep are cheap, but whatever they wait for has limits that cannot be seen from here.
_MOST_THREADS_FACTOR = 4
_CACHE_MARGIN = 1.25
_LOOK_AHEAD_EPOCHS = (2, 4, 8)
# For a sample. With less Python than this, passing it between processes would cost more than they save.
_LEAST_PYTHON_SECONDS = 2e-4


@dataclass(frozen=True)
class Advice:
    """One change, and what it should bring on its own.

    Attributes:
        change: "threads", "cache", "look_ahead", "local_copy", "pack", "index", "samples" or "cores".
        text: What to do, as a sentence.
        options: The numbers in it: `threads`, the cache's `size` and `epochs` with the
            `write_bytes_per_second` that they take, or the arguments for `stoker.pack`.
        gain: How many times as fast training should then be. The model's own pace bounds it.
        samples_per_second: The rate that this amounts to.
    """

    change: Change
    text: str
    options: dict[str, int]
    gain: float
    samples_per_second: float


@dataclass(frozen=True)
class Situation:
    stats: dict[str, Any]
    workload: _core.Workload
    fields: Mapping[str, Field]
    rows: int
    cache: Cache | None
    ranks: int

    def per_sample(self, stage: str) -> tuple[float, float]:
        """Seconds on a core, and asleep."""
        times = self.stats["stages"][stage]
        return times["cpu_seconds_per_sample"], times["asleep_seconds_per_sample"]


_Proposal = tuple[Change, str, dict[str, int], Costs]


def advise(situation: Situation) -> list[Advice]:
    """The best first. More cores are named only if nothing else would help."""
    stats = situation.stats
    if stats["verdict"] in (None, "model", "transfer") or not stats["samples_per_second"]:
        return []
    now = measured_costs(stats, situation.workload)

    def worthwhile(proposals: Iterator[_Proposal]) -> Iterator[Advice]:
        for change, text, options, then in proposals:
            # As a ratio, in which what the costs leave out cancels.
            gain = now.seconds / max(then.seconds, 1e-9)
            gain = min(gain, (stats["demand_samples_per_second"] or math.inf) / stats["samples_per_second"])
            if gain >= _WORTHWHILE_GAIN:
                yield Advice(change, text, options, gain, gain * stats["samples_per_second"])

    sources = (_more_threads, _nearer_data, _index, _look_ahead, _pack, _worker_processes)
    found = [advice for source in sources for advice in worthwhile(source(situation, now))]
    # Among equals, the one that is less trouble stays in front.
    found.sort(key=lambda advice: -round(advice.gain, 1))
    return found or list(worthwhile(_more_cores(now)))


def _more_threads(_: Situation, now: Costs) -> Iterator[_Proposal]:
    most = max(_MOST_THREADS_FACTOR * now.threads, math.ceil(now.cores))
    best = replace(now, threads=most).seconds
    options = (replace(now, threads=count) for count in range(now.threads + 1, most + 1))
    then = next(one for one in options if one.seconds <= 1.05 * best)
    yield "threads", f"Give the loader threads={then.threads}.", {"threads": then.threads}, then


def _nearer_data(situation: Situation, now: Costs) -> Iterator[_Proposal]:
    if situation.stats["verdict"] != "storage":
        return
    size = math.ceil(_CACHE_MARGIN * situation.workload.file_bytes * situation.rows / 1e9)
    then = replace(now, store=0)
    if not is_fetching(situation.workload):
        then = then.saving(0, asleep=situation.per_sample("storage")[1])
    if not situation.stats["network_bytes"] and (situation.stats["look_ahead"] or {}).get("hit_clips"):
        yield (
            "local_copy",
            "Put the cache, and the data if that is slow too, on a faster local drive.",
            {},
            then,
        )
    elif not situation.stats["network_bytes"]:
        needed = byte_size(situation.workload.file_bytes * situation.rows)
        yield "local_copy", f"Copy the data, about {needed}, to a faster local drive.", {}, then
    elif situation.cache:
        text = f"Let the cache fill, which takes one epoch and needs a size of about {size} GB."
        yield "cache", text, {"size": size * 10**9}, then
    else:
        text = f'Give the loader cache=sk.Cache(FOLDER, "{size}GB"), which pays from the second epoch.'
        yield "cache", text, {"size": size * 10**9}, then


def _index(situation: Situation, now: Costs) -> Iterator[_Proposal]:
    # With fewer, the files are already coming round again.
    if situation.stats["indexes_built"] >= situation.stats["samples"] / 4:
        text = "Index the files ahead with `stoker scan`, or wait for the second epoch."
        yield "index", text, {}, now.saving(situation.per_sample("plan")[0])


def _look_ahead(situation: Situation, now: Costs) -> Iterator[_Proposal]:
    stats, workload = situation.stats, situation.workload
    if stats["look_ahead"] or not workload.foreseeable_bytes or not stats["frames_decoded"]:
        return
    decode = situation.per_sample("decode")[0]
    then = {
        epochs: now.saving(look_ahead_gain.saving(workload, decode, epochs)) for epochs in _LOOK_AHEAD_EPOCHS
    }
    # More epochs take more room, and gain nothing once something else is the limit.
    best = min(costs.seconds for costs in then.values())
    epochs = next(epochs for epochs, costs in then.items() if costs.seconds <= _WORTHWHILE_GAIN * best)
    size = math.ceil(look_ahead_gain.room(workload, situation.rows, epochs) / 1e9)
    rate = stats["samples_per_second"] * now.seconds / max(then[epochs].seconds, 1e-9)
    written = math.ceil(rate * workload.foreseeable_bytes * (epochs - 1) / epochs)
    shared = " for each rank, in a folder that all ranks share" if situation.ranks > 1 else ""
    text = (
        f'Give the loader cache=sk.Cache(FOLDER, "{size}GB", epochs={epochs}), which pays from the second '
        f"epoch and writes {byte_size(written)}/s{shared}."
    )
    options = {"size": size * 10**9, "epochs": epochs, "write_bytes_per_second": written}
    yield "look_ahead", text, options, then[epochs]


def _pack(situation: Situation, now: Costs) -> Iterator[_Proposal]:
    decode, transform = situation.per_sample("decode")[0], situation.per_sample("transform")[0]
    if pack := propose_pack(situation.fields, situation.workload, decode, transform):
        arguments = "".join(f", {name}={value}" for name, value in pack.options.items())
        text = f"Train from a pack, made with sk.pack(data, DEST{arguments})."
        yield "pack", text, pack.options, now.saving(decode + transform - pack.seconds)


def _worker_processes(situation: Situation, now: Costs) -> Iterator[_Proposal]:
    cpu, asleep = situation.per_sample("python")
    if situation.stats["verdict"] != "python" or cpu + asleep < _LEAST_PYTHON_SECONDS:
        return
    stats = situation.stats
    on_gil = cpu * stats["samples_per_second"] > 0.5 or (
        stats["gil_wait_seconds"] > stats["stages"]["python"]["asleep_seconds"] / 2
    )
    # The caller's own core comes free as well.
    cores = now.cores + now.caller * stats["samples_per_second"]
    workers = max(round(cores), 1)
    thread = now.thread + now.caller - (asleep if on_gil else 0)
    then = replace(
        now, cpu=now.cpu + now.caller, thread=thread, gil=0, caller=0, threads=workers, cores=cores
    )
    text = f"Run the Python in processes: give sk.Samples to torch's DataLoader, with num_workers={workers}."
    yield "samples", text, {"num_workers": workers}, then


def _more_cores(now: Costs) -> Iterator[_Proposal]:
    if now.cpu / now.cores < now.seconds * 0.8:
        return
    cores = max(math.ceil(2 * now.cores - 0.2), now.threads)
    then = replace(
        now, cores=cores, threads=max(now.threads, math.ceil(cores * now.thread / max(now.cpu, 1e-9) - 0.2))
    )
    text = f"Give this rank {cores} cores of its own, and threads={then.threads}."
    yield "cores", text, {"cores": cores, "threads": then.threads}, then
