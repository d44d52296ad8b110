"""The facts that the findings are drawn from."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from stoker import _core
from stoker._doctor.workload import Workload
from stoker._locations import is_url

Facts = dict[str, Any]
Result = TypeVar("Result")

NVIDIA, _AMD, _HABANA = "0x10de", "0x1002", "0x1da3"
PATIENCE_SECONDS = 30.0


def within(seconds: float, work: Callable[[], Result]) -> Result | None:
    """None if it takes longer: a failing GPU or a lost file server blocks its callers for good."""
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if errors:
        raise errors[0]
    return results[0] if results else None


def layers(devices: list[Facts]) -> Iterator[Facts]:
    """These block devices, and all below them."""
    for device in devices:
        yield device
        yield from layers(device["members"])


def drives_of(mount: Facts | None) -> list[Facts]:
    bottom = (layer for layer in layers(mount["devices"] if mount else []) if not layer["members"])
    return list({layer["name"]: layer for layer in bottom}.values())


@dataclass
class Machine:
    root: str = ""
    given_gpus: int | None = None
    data: str | None = None  # A URL, or an absolute path without links.
    data_host: str | None = None  # For a URL: its server, where that is known.
    checkpoints: str | None = None
    workload: Workload | None = None
    reads: Facts | None = None

    @cached_property
    def system(self) -> Facts:
        facts: Facts = json.loads(_core.probe_system(self.root))
        return facts

    @cached_property
    def nvml(self) -> Facts:
        answer = within(PATIENCE_SECONDS, lambda: _core.probe_gpus(self.root))
        silent = {"gpus": None, "failure": f"NVML gave no answer in {PATIENCE_SECONDS:g} s"}
        return json.loads(answer) if answer else silent

    def mount_of(self, path: str | None) -> Facts | None:
        if path is None or is_url(path):
            return None
        mount: Facts | None = json.loads(_core.probe_mount(self.root, path))
        return mount

    @cached_property
    def mount(self) -> Facts | None:
        return self.mount_of(self.data)

    @property
    def data_is_url(self) -> bool:
        return self.data is not None and is_url(self.data)

    @cached_property
    def gpu_cards(self) -> list[Facts]:
        """On the PCI bus. A container sees all of the host's there, but only its own through NVML."""
        cards = [
            card
            for card in self.system["pci"] or []
            if card["class"][:4] in ("0x03", "0x12") and card["vendor"] in (NVIDIA, _AMD, _HABANA)
        ]
        if self.nvml["gpus"] is None:
            return cards
        own = {gpu["address"] for gpu in self.nvml["gpus"]}
        return [card for card in cards if card["address"] in own]

    @cached_property
    def seen_gpus(self) -> int:
        count = len(self.gpu_cards if self.nvml["gpus"] is None else self.nvml["gpus"])
        visible = None if self.root else os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return count
        return min(count, sum(name.strip() not in ("", "-1") for name in visible.split(",")))

    @property
    def gpus(self) -> int:
        """How many the machine is to feed; 0 if that is not known."""
        return self.given_gpus or self.seen_gpus

    @property
    def is_virtual(self) -> bool:
        return "hypervisor" in (self.system["cpu"]["flags"] or ())

    @property
    def cores(self) -> float | None:
        allowed: int | None = self.system["cpu"]["allowed"]
        return allowed and min(allowed, self.system["cgroup"]["cpu_quota"] or allowed)

    @property
    def memory_bytes(self) -> int | None:
        total: int | None = self.system["memory_bytes"]
        return total and min(total, self.system["cgroup"]["memory_bytes"] or total)
