"""Findings on network cards."""

import ipaddress
import sys
from collections.abc import Iterator

from stoker._doctor.finding import (
    Finding,
    fail,
    joined,
    listed,
    not_applicable,
    passed,
    unknown,
    warn,
)
from stoker._doctor.machine import Facts, Machine, drives_of
from stoker._doctor.workload import MARGINS
from stoker._locations import is_s3
from stoker._wording import byte_size, counted

READ_SPEED_PER_GPU = 5e9
_GIGABITS_PER_GPU_BESIDE_LOCAL_DATA = 10
_REMOTE_TYPES = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "wekafs", "ceph")
# A FUSE program gives its name as the mount's subtype, or else as its source.
_REMOTE_PROGRAMS = (
    *("glusterfs", "ceph-fuse", "sshfs", "juicefs", "alluxio-fuse"),
    *("s3fs", "mountpoint-s3", "goofys", "geesefs", "gcsfuse", "blobfuse", "blobfuse2", "rclone"),
)
_MELLANOX, _INFINIBAND_CLASS = "0x15b3", "0x0207"
_HIDDEN = "Look up the instance's bandwidth, or run it on the host."
# They report a speed, which means nothing.
_PARAVIRTUAL = ("virtio_net", "vif", "vmxnet3")


def is_remote(mount: Facts | None) -> bool:
    if mount is None:
        return False
    kind, _, program = mount["type"].partition(".")
    if kind != "fuse":
        return bool(kind.startswith(_REMOTE_TYPES))
    return (program or mount["source"]) in _REMOTE_PROGRAMS or is_s3(mount["source"])


def _comes_through_a_card(drive: Facts) -> bool:
    """Fibre Channel and a cloud's volumes have links of their own."""
    return drive.get("bus") in ("iscsi", "rbd", "nbd") or drive.get("transport") in ("tcp", "rdma")


def _interfaces(machine: Machine) -> dict[str, Facts]:
    return {interface["name"]: interface for interface in machine.system["interfaces"] or []}


def _gigabits(interface: Facts, interfaces: dict[str, Facts]) -> float | None:
    """A veth or a bridge claims 10 Gb/s whatever is behind it, so only cards are believed."""
    if interface["has_device"]:
        known = interface["megabits"] and interface["driver"] not in _PARAVIRTUAL
        return interface["megabits"] / 1000 if known else None
    lower = [interfaces[name] for name in interface["lower"] if name in interfaces]
    speeds = [speed for own in lower if own["state"] == "up" and (speed := _gigabits(own, interfaces))]
    shared = interface["bond_mode"] not in (None, "active-backup", "broadcast")
    if interface["bond_mode"] == "active-backup" and speeds and interface["megabits"]:
        return float(interface["megabits"] / 1000)  # That of the active card.
    return (sum if shared else max)(speeds) if speeds else None


def fastest_cards(machine: Machine) -> list[Facts]:
    """The PCI devices that carry a job's traffic, which leaves out those for management."""
    interfaces = _interfaces(machine)
    cards = [(_gigabits(own, interfaces), own["pci"]) for own in interfaces.values() if own["state"] == "up"]
    cards += [
        (port["gigabits"], port["pci"])
        for port in machine.system["rdma"]["ports"]
        if port["state"] == "ACTIVE"
    ]
    known = [(speed, card) for speed, card in cards if speed and card]
    best = max((speed for speed, _ in known), default=0)
    return list({card["address"]: card for speed, card in known if 4 * speed >= best}.values())


def _server(machine: Machine) -> str | None:
    if machine.mount is None:
        return machine.data_host
    named = [option[5:] for option in machine.mount["options"] if option.startswith("addr=")]
    return str(named[0] if named else machine.mount["source"].partition(":")[0].partition("@")[0])


def _route(machine: Machine, server: str | None) -> str | None:
    """The interface that leads to it. Names are not looked up, and count as far away."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if server == "localhost" else server or "")
    except ValueError:
        address = None
    if address and address.is_loopback:
        return "lo"
    if address and address.version == 6:
        return None
    number = int.from_bytes(address.packed, sys.byteorder) if address else None
    routes = [
        (-route["mask"].bit_count(), route["metric"], route["interface"])
        for route in machine.system["routes"]
        if route["mask"] == 0 or (number is not None and number & route["mask"] == route["destination"])
    ]
    return min(routes)[2] if routes else None


def network(machine: Machine) -> Finding:
    interfaces = _interfaces(machine)
    if not interfaces:
        return unknown("no interface is visible", "Run it where /sys is mounted.")
    speed = _speed(machine, interfaces)
    if speed.status == "pass" and machine.is_virtual:
        speed = unknown(f"{speed.summary}; but a guest may get less than its card shows", _HIDDEN)
    return joined([speed, *_bonds(interfaces)])


def _bonds(interfaces: dict[str, Facts]) -> Iterator[Finding]:
    for name, bond in interfaces.items():
        down = [own for own in bond["lower"] if own in interfaces and interfaces[own]["state"] != "up"]
        if bond["bond_mode"] and down:
            yield fail(f"{name} has lost {listed(down)}", "Check that cable and its port on the switch.")


def _speed(machine: Machine, interfaces: dict[str, Facts]) -> Finding:
    speeds = {name: _gigabits(own, interfaces) for name, own in interfaces.items() if own["state"] == "up"}
    count = max(1, machine.gpus)
    if far := [drive["name"] for drive in drives_of(machine.mount) if _comes_through_a_card(drive)]:
        summary = f"the data comes over the network to {listed(far)}, by a route that is not known"
        return unknown(summary, "Find it with `ip route get`, and ask ethtool.")
    if not machine.data_is_url and not is_remote(machine.mount):
        if not speeds:
            return warn("no interface is up", "Connect one, unless the machine is meant to work alone.")
        best = max(speeds, key=lambda name: speeds[name] or 0)
        if (speed := speeds[best]) is None:
            return unknown(f"the speed of {listed(speeds)} is hidden, as in a guest or a container", _HIDDEN)
        advised = _GIGABITS_PER_GPU_BESIDE_LOCAL_DATA * count
        summary = f"{best} has {speed:g} Gb/s; {advised} are advised for staging data and saving checkpoints"
        return passed(summary) if speed >= advised else warn(summary, "Fit a faster card, or bond several.")
    name = _route(machine, _server(machine))
    if name == "lo":
        return not_applicable("the data's server is on this machine")
    if name is None:
        return unknown(
            "the route to the data's server is not known", "Find it with `ip route get`, and ask ethtool."
        )
    if (speed := speeds.get(name)) is None:
        return unknown(f"the data comes through {name}, whose speed is hidden", _HIDDEN)
    have, load = speed * 1e9 / 8, machine.workload
    wanted = load.read_speed(MARGINS[0]) if load else READ_SPEED_PER_GPU * count
    summary = f"the data comes through {name} at {speed:g} Gb/s, or {byte_size(have)}/s; "
    summary += f"{byte_size(wanted)}/s are advised"
    if have >= wanted:
        return passed(summary)
    remedy = "Reach the data over a faster link, or keep it on local NVMe (cache= for URLs, or `stoker cp`)."
    return (fail if load and have < load.read_speed() else warn)(summary, remedy)


def rdma(machine: Machine) -> Finding:
    facts, cards = machine.system["rdma"], machine.system["pci"]
    if facts["ports"]:
        return joined(_ports(facts))
    if cards is None:
        return unknown("the PCI bus is not visible", "Run `ibv_devinfo` on the host.")
    if any(card["vendor"] == _MELLANOX or card["class"].startswith(_INFINIBAND_CLASS) for card in cards):
        remedy = "Load its RDMA driver (modprobe mlx5_ib), or give the container the device."
        return warn("a card that can do it shows no RDMA device", remedy)
    return warn(
        "there is no RDMA device",
        "For jobs on several machines, use InfiniBand, RoCE or EFA. One machine needs none.",
    )


def _ports(facts: Facts) -> Iterator[Finding]:
    ports = facts["ports"]
    if any(port["state"] is None for port in ports):
        yield unknown("a port does not show its state", "Run `ibv_devinfo`.")
        return
    if waiting := [port["name"] for port in ports if port["state"] in ("INIT", "ARMED")]:
        yield fail(
            f"{listed(waiting)} has a link, but has not been set up", "Start the fabric's subnet manager."
        )
    active = [port for port in ports if port["state"] == "ACTIVE"]
    if not active:
        yield warn(f"none of {counted(len(ports), 'port')} is active", "Check the cables and the switch.")
        return
    rates = listed(f"{port['gigabits'] or 0:g} Gb/s {port['link_layer']}" for port in active)
    yield passed(f"{len(active)} of {counted(len(ports), 'port')} active, at {rates}")
    fabric = {port["name"]: port["gigabits"] or 0 for port in active if port["link_layer"] == "InfiniBand"}
    if slow := [f"{name} has {rate:g} Gb/s" for name, rate in fabric.items() if rate < max(fabric.values())]:
        yield warn(
            f"{listed(slow)}, where others have {max(fabric.values()):g}",
            "Check that cable, unless the port serves another fabric.",
        )
    if not facts["has_device_files"]:
        yield warn("/dev/infiniband is missing", "Load ib_uverbs, or give the container /dev/infiniband.")
    if facts["locked_memory_limit"] is not None:
        yield warn(
            f"only {byte_size(facts['locked_memory_limit'])} of memory may be locked",
            "Set `ulimit -l unlimited` (docker --ulimit memlock=-1).",
        )
