"""A loader's figures in a few plain sentences."""

from collections.abc import Iterator
from typing import Any

from stoker._diagnosis import look_ahead_gain
from stoker._diagnosis.advice import Advice, Situation
from stoker._diagnosis.costs import cpu_and_core_wait, is_fetching
from stoker._diagnosis.trace import readable
from stoker._wording import byte_size, counted, duration

_LIMITS = {
    "storage": "storage",
    "decode": "decoding",
    "transform": "the transform",
    "python": "Python",
    "transfer": "the copy to the device",
}
_OTHER_CHANGES_SHOWN = 2
# A file is worth naming if it takes this many times what a sample does, and long enough to be felt.
_SLOW_FILE_FACTOR = 10
_SLOW_FILE_SECONDS = 0.5


def report(situation: Situation, advice: list[Advice]) -> str:
    stats = situation.stats
    if stats["verdict"] is None:
        return f"There is no verdict yet: {_lack(stats)}."
    if not stats["samples_per_second"]:
        waited = duration(stats["wait_seconds"] + stats["startup_seconds"])
        return (
            f"The model has waited {waited} with no batch to time. The limit is {_LIMITS[stats['verdict']]}."
        )
    if stats["verdict"] == "model":
        lines = [_keeping_up(stats)]
    else:
        lines = [_waiting(stats), f"The limit is {_LIMITS[stats['verdict']]}: {_cause(situation)}."]
        lines += _changes(advice) or [_last_resort(situation)]
    return "\n".join([*lines, *_looking_ahead(situation), *_on_the_gpu(stats["gpu"]), *_remarks(situation)])


def _lack(stats: dict[str, Any]) -> str:
    if stats["errors"] and not stats["samples"]:
        return "every sample has failed; see loader.errors"
    if stats["batches"] < 3:
        return f"it takes 3 batches, and the loader has delivered {stats['batches']}"
    return "the first batch after each jump to an epoch or a state is start-up, and no others have been timed"


def _keeping_up(stats: dict[str, Any]) -> str:
    return (
        f"The loader keeps up: the model waited {stats['wait_share']:.1%} of the time. It took "
        f"{_number(stats['samples_per_second'])} samples a second, and the loader could give about "
        f"{_number(stats['supply_samples_per_second'])}."
    )


def _waiting(stats: dict[str, Any]) -> str:
    got = _number(stats["samples_per_second"])
    if stats["wait_share"] >= 0.995:
        return f"The model waited nearly all the time, and got {got} samples a second."
    return (
        f"The model waited {stats['wait_share']:.0%} of the time. It asked for "
        f"{_number(stats['demand_samples_per_second'])} samples a second, and got {got}."
    )


def _cause(situation: Situation) -> str:
    stats, workload, verdict = situation.stats, situation.workload, situation.stats["verdict"]
    cpu, asleep = situation.per_sample(verdict)
    if verdict == "storage":
        return f"a sample waits {_ms(cpu + asleep)} for {byte_size(stats['bytes_per_sample'])}"
    if verdict == "transfer":
        rate = stats["gpu"]["transfer_bytes_per_second"]
        size = byte_size(stats["gpu"]["transfer_bytes"] / max(stats["samples"], 1))
        return f"a sample waits {_ms(cpu + asleep)} for {size}" + (
            f", at {byte_size(rate)}/s" if rate else ""
        )
    if verdict == "python":
        if workload.caller_seconds * stats["samples_per_second"] > stats["wait_share"] / 2:
            return f"ordering and collating hold up the loop for {_ms(workload.caller_seconds)} a sample"
        return (
            f"functions take {_ms(cpu)} of CPU a sample, and wait {_ms(asleep)} for the GIL or other things"
        )
    share = f"{_ms(cpu)} of a sample's {_ms(stats['cpu_seconds_per_sample'])} of CPU"
    if verdict == "decode" and (planning := situation.per_sample("plan")[0]) > cpu:
        return f"indexing and planning take {_ms(planning)} a sample, and decoding itself {_ms(cpu)}"
    if verdict == "decode" and (stats["frames_decoded_per_frame"] or 0) > 1.05:
        share += f", with {stats['frames_decoded_per_frame']:.1f} frames decoded for each one delivered"
    return f"it takes {share}"


def _changes(advice: list[Advice]) -> list[str]:
    return [
        f"{'Or' if place else 'Best change'}: {one.text[0].lower()}{one.text[1:]} "
        f"Expect {one.gain:.1f} times the rate, or {_number(one.samples_per_second)} samples a second."
        for place, one in enumerate(advice[: 1 + _OTHER_CHANGES_SHOWN])
    ]


def _last_resort(situation: Situation) -> str:
    stats = situation.stats
    if stats["verdict"] == "python":
        return (
            "No setting would gain a tenth. Make the functions cheaper, or use built-in ops for their work."
        )
    if stats["verdict"] == "transfer":
        return (
            "No setting would gain a tenth. `stoker doctor` checks the PCIe link. Floats cross it as bytes, "
            "unless map, a collate function, zeros as padding or a deep source needs them on the host."
        )
    on_core, off_core = cpu_and_core_wait(stats)
    busy = situation.workload.thread_seconds * (1 + off_core / (on_core or 1)) * stats["samples_per_second"]
    if busy < 0.7 * stats["threads"] and not is_fetching(situation.workload):
        return "The threads were often idle. Try in_order=False for slow samples, or more memory=."
    return "No one change would gain a tenth."


def _looking_ahead(situation: Situation) -> Iterator[str]:
    stats, cache = situation.stats, situation.cache
    ahead = stats["look_ahead"]
    if ahead is None or cache is None:
        return
    if ahead["hit_share"] is None:
        yield (
            "The cache's epochs do nothing here. They serve videos that the CPU decodes, and whose frames "
            "and crops no function chooses."
        )
        return
    cpu = sum(stage["cpu_seconds"] for stage in stats["stages"].values())
    yield (
        f"Look-ahead had {ahead['hit_share']:.0%} of the clips ready, and made {ahead['made_clips']:,} for "
        f"later epochs, which took {min(ahead['cpu_seconds'] / (cpu or 1), 1):.0%} of the CPU time and "
        f"{byte_size(ahead['written_bytes'])}."
    )
    if ahead["no_room_clips"] > ahead["made_clips"] / 20:
        needed = look_ahead_gain.room(situation.workload, situation.rows, cache.epochs)
        yield (
            f"The cache or its disk had no room for {ahead['no_room_clips']:,} more. "
            f"All would take about {byte_size(needed)}."
        )


def _on_the_gpu(gpu: dict[str, Any] | None) -> Iterator[str]:
    if gpu is None:
        return
    busy = "" if gpu["utilization"] is None else f" was busy {gpu['utilization']:.0%} of the time, and"
    yield (
        f"{gpu['device']} ({gpu['name']}){busy} has held at most {byte_size(gpu['peak_memory_bytes'])} of "
        f"Stoker's. {byte_size(gpu['pinned_bytes'])} of host memory is pinned."
    )
    if asked := gpu["nvdec_clips"] + gpu["nvdec_fallback_clips"]:
        why = gpu["nvdec_fallback_reason"]
        rest = f" The rest went to the CPU, lately {readable(why)}." if why else ""
        yield f"NVDEC decoded {gpu['nvdec_clips']:,} of {counted(asked, 'clip')}.{rest}"
    ways = {"through cuFile": gpu["cufile_bytes"], "through pinned host memory": gpu["staged_bytes"]}
    if taken := [f"{byte_size(size)} {way}" for way, size in ways.items() if size]:
        yield f"Of the tensors, it read {' and '.join(taken)}."


def _remarks(situation: Situation) -> Iterator[str]:
    stats = situation.stats
    on_core, off_core = cpu_and_core_wait(stats)
    if stats["verdict"] != "model" and off_core > on_core / 4:
        share = off_core / (on_core + off_core)
        yield f"The machine is short of cores: threads waited for one {share:.0%} of their working time."
    python_share = situation.per_sample("python")[0] * stats["samples_per_second"]
    if stats["verdict"] == "model" and python_share > 0.25:
        yield (
            f"The pipeline's functions may hold the GIL for {min(python_share, 1):.0%} of the time, which "
            "slows the model's own Python. sk.Samples runs them in other processes."
        )
    usual = situation.workload.thread_seconds + situation.workload.fetch_seconds
    for file in stats["slowest_files"][:1]:
        if file["seconds"] > max(_SLOW_FILE_FACTOR * usual, _SLOW_FILE_SECONDS):
            yield (
                f"The slowest file was {readable(file['path'])} (row {file['row']}): "
                f"{duration(file['seconds'])}, most of it in the {file['stage']} stage."
            )
    if stats["errors"]:
        yield f"The loader met {counted(stats['errors'], 'error')}; see loader.errors."
    if stats["paused_seconds"] > 0:
        yield f"The figures leave out start-up, and {duration(stats['paused_seconds'])} of pauses."


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def _ms(seconds: float) -> str:
    return f"{_number(1000 * seconds) if seconds >= 1e-4 else format(1000 * seconds, '.2f')} ms"
