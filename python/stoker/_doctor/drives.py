"""Findings on the storage that the data lies on."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator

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
from stoker._doctor.machine import Facts, Machine, drives_of, layers
from stoker._doctor.network import READ_SPEED_PER_GPU, is_remote
from stoker._doctor.workload import MARGINS
from stoker._locations import is_url
from stoker._wording import byte_size, counted

_IN_MEMORY = ("tmpfs", "ramfs")
_SOUND = (
    "xfs",
    "ext4",
    "btrfs",
    "zfs",
    "f2fs",
    "erofs",
    "lustre",
    "gpfs",
    "beegfs",
    "wekafs",
    "ceph",
    *_IN_MEMORY,
)
_SLOW = (
    "cifs",
    "smb3",
    "9p",
    "virtiofs",
    "vfat",
    "exfat",
    "ntfs",
    "ntfs3",
    "ext2",
    "ext3",
    "squashfs",
    "drvfs",
)
# These take O_DIRECT, and may answer from a cache all the same.
_CACHING = ("zfs", "fuse", "9p", "virtiofs", "squashfs")
_VIRTUAL_DRIVES = re.compile(r"qemu|vmware|msft|virtual|google|vbox|oracle", re.IGNORECASE)
_NETWORK_DRIVES = re.compile(r"elastic block stor|nvme_card-pd|msft nvme accelerator", re.IGNORECASE)
_RAID_CARDS = ("megaraid_sas", "hpsa", "smartpqi", "aacraid", "mpi3mr", "arcmsr")
_USE_NVME = "Keep the data on local NVMe drives."
_STRIPE = "Stripe several NVMe drives (mdadm --level=0, or 10 if this is the data's only copy)."
_ASK_THE_HOST = "Ask the host or the provider; the measured read speed is what counts."
_LEAST_READ_AHEAD_KB, _MOST_READ_AHEAD_KB, _NFS_READ_BYTES = 128, 64 * 1024, 2**20
_ENOUGH_TO_TIME, _ENOUGH_SECONDS = 10**9, 0.5


def _of_mount(judge: Callable[[Machine, Facts], Finding]) -> Callable[[Machine], Finding]:
    @functools.wraps(judge)
    def checked(machine: Machine) -> Finding:
        if machine.data is None:
            return unknown("no data was named", "Give DATA.")
        if machine.data_is_url:
            return not_applicable("the data is at a URL")
        if machine.mount is None:
            return unknown("the mounts cannot be read", "Run it where /proc is mounted.")
        return judge(machine, machine.mount)

    return checked


def _without_drives(mount: Facts) -> Finding | None:
    if mount["devices"]:
        return None
    if mount["type"] in _IN_MEMORY:
        return not_applicable("the data is in memory")
    where = "the server's" if is_remote(mount) else "the"
    return unknown(f"{where} drives behind {mount['type']} cannot be seen from here", _ASK_THE_HOST)


def _is_virtual(own: Facts) -> bool:
    if own["kind"] != "drive" or own["bus"] in (None, "virtio", "xen"):
        return True
    return bool(_VIRTUAL_DRIVES.search(f"{own['vendor']} {own['model']}"))


def _is_remote_drive(own: Facts) -> bool:
    return (
        own.get("bus") in ("iscsi", "fc", "rbd", "nbd")
        or own.get("transport") not in (None, "pcie")
        or bool(_NETWORK_DRIVES.search(own.get("model") or ""))
    )


def _is_behind_raid_card(own: Facts) -> bool:
    return bool(own.get("pci")) and own["pci"]["driver"] in _RAID_CARDS


def _hides_its_drives(own: Facts) -> bool:
    return _is_virtual(own) or _is_remote_drive(own) or _is_behind_raid_card(own)


@_of_mount
def drive(machine: Machine, mount: Facts) -> Finding:
    if finding := _without_drives(mount):
        return finding
    kinds = Counter(map(_kind_of, drives_of(mount)))
    return joined(
        Finding(kind.status, f"{count} x {kind.summary}", kind.remedy) for kind, count in kinds.items()
    )


def _kind_of(own: Facts) -> Finding:
    if own["kind"] == "loop":
        return unknown(f"loop device on {own['file']}", "Run this on that file.")
    if _is_remote_drive(own):
        return warn("drive on the network, whose speed is rationed or shared", _USE_NVME)
    if _is_virtual(own):  # Most claim to rotate, whatever they are.
        return unknown(f"virtual drive ({own['name']}), which hides its type", _ASK_THE_HOST)
    if _is_behind_raid_card(own):
        return unknown("volume of a RAID card, which hides its drives", "Ask the card's own tool.")
    model = f" ({own['model']})" if own["model"] else ""
    if own["bus"] == "nvme":
        return passed(f"NVMe{model}")
    if own["bus"] == "usb":
        return warn(f"USB drive{model}", _USE_NVME)
    if own["rotational"]:
        return warn(f"hard disk{model}, where each clip costs a seek", _USE_NVME)
    return warn(f"{own['bus'].upper()} SSD{model}, several times slower than NVMe", _USE_NVME)


@_of_mount
def raid(machine: Machine, mount: Facts) -> Finding:
    if finding := _without_drives(mount):
        return finding
    parts = [part for layer in layers(mount["devices"]) for part in _array(layer)]
    if len(mount["devices"]) > 1:
        parts.append(unknown(f"btrfs spans {len(mount['devices'])} devices", "Run `btrfs filesystem df`."))
    if parts:
        return joined(parts)
    own = drives_of(mount)[0]
    if _hides_its_drives(own):
        return unknown(f"none here, and what lies behind {own['name']} cannot be seen", _ASK_THE_HOST)
    if machine.gpus > 1:
        return warn(f"none: {own['name']} alone feeds {machine.gpus} GPUs", _STRIPE)
    return passed(f"none: {own['name']} is one drive")


def _array(layer: Facts) -> Iterator[Finding]:
    name, count = layer["name"], len(layer["members"])
    if layer["kind"] == "dm" and count > 1 and layer["owner"] != "mpath":
        # A striped volume asks for reads of one chunk from each member.
        chunk = layer["minimum_io_bytes"]
        if chunk and layer["optimal_io_bytes"] == chunk * count:
            yield passed(f"{layer['label']} is striped over {count} devices")
        else:
            summary = f"{layer['label']} spans {count} devices, with no sign of stripes"
            yield unknown(
                summary, "Run `lvs -o +segtype,stripes`. A linear volume reads a file from one drive."
            )
    if layer["kind"] != "md":
        return
    summary = f"{name} is {layer['level']} of {counted(count, 'drive')}"
    if layer["level"] in ("raid0", "raid1", "raid10"):
        yield passed(summary)
    elif layer["level"] in ("raid4", "raid5", "raid6"):
        yield warn(f"{summary}, whose parity slows writes, and reads too once a drive fails", _STRIPE)
    elif layer["level"] == "linear":
        yield warn(f"{summary}, which reads a file from one of them", _STRIPE)
    else:
        yield unknown(f"{name} has the level {layer['level']}", f"Run `mdadm --detail /dev/{name}`.")
    if layer["degraded"]:
        yield fail(
            f"{name} has lost {counted(layer['degraded'], 'drive')}",
            f"Replace what `mdadm --detail /dev/{name}` lists as faulty.",
        )
    if layer["sync_action"] not in (None, "idle", "frozen"):
        yield warn(
            f"{name} is busy with a {layer['sync_action']}", "Let it finish before training (/proc/mdstat)."
        )


def _options(mount: Facts) -> dict[str, str]:
    return dict(option.partition("=")[::2] for option in mount["options"])


@_of_mount
def file_system(machine: Machine, mount: Facts) -> Finding:
    kind, options = mount["type"], _options(mount)
    summary = f"{kind} at {mount['point']}"
    if kind in ("nfs", "nfs4"):
        return joined([passed(f"{summary}, with large reads over {options.get('proto')}"), *_nfs(options)])
    if kind == "overlay":
        return warn(
            f"{summary}: the container's own layers", "Mount the data into the container as a volume."
        )
    if kind.startswith("fuse"):
        remedy = "Give Stoker the store's URL, such as s3://, or copy the data to XFS or ext4."
        return warn(f"{summary}, where each read passes through a program", remedy)
    if kind in _SLOW:
        return warn(f"{summary}, which is slow for many readers", "Copy the data to XFS or ext4.")
    if kind not in _SOUND:
        return unknown(f"{summary}, of which Stoker knows nothing", "The measured read speed is what counts.")
    if mount["devices"] and not options.keys() & {"ro", "noatime", "relatime"}:
        return warn(f"{summary}, where each read writes an access time", "Mount it with noatime.")
    return passed(summary)


def _nfs(options: dict[str, str]) -> Iterator[Finding]:
    if not options.get("rsize", "").isdecimal():
        yield unknown("the NFS mount does not show its rsize", "Run `nfsstat -m`.")
    elif int(options["rsize"]) < _NFS_READ_BYTES:
        yield warn(
            f"NFS reads {options['rsize']} bytes at a time",
            f"Mount it with rsize={_NFS_READ_BYTES}, if the server allows.",
        )
    if not options.get("proto", "").startswith("rdma") and options.get("nconnect", "1") == "1":
        yield warn("NFS uses one connection", "Mount it with nconnect=16, or proto=rdma.")
    if "noac" in options or options.get("acregmax") == "0" or options.get("lookupcache") == "none":
        yield warn(
            "NFS asks the server at each use of a file",
            "Mount it without noac, actimeo=0 and lookupcache=none.",
        )
    if options.keys() & {"soft", "softerr"}:
        yield warn("NFS gives up on a slow server, which ends the run", "Mount it with hard.")


@_of_mount
def read_ahead(machine: Machine, mount: Facts) -> Finding:
    have = mount["read_ahead_kb"]
    if mount["type"] in _IN_MEMORY:
        return not_applicable("the data is in memory")
    if have is None or not (mount["devices"] or mount["type"].startswith(("nfs", "fuse"))):
        return unknown(f"{mount['type']} does not show it", "See that file system's own settings.")
    wanted, unit = _LEAST_READ_AHEAD_KB, ""
    if mount["type"].startswith("nfs"):
        wanted, unit = _NFS_READ_BYTES // 1024, ", a full NFS read,"
    for layer in layers(mount["devices"]):
        if (chunk := layer.get("chunk_bytes")) and (stripe := chunk * len(layer["members"]) // 1024) > wanted:
            wanted, unit = stripe, ", a full stripe,"
    top = mount["devices"][0] if len(mount["devices"]) == 1 else None
    where = f"/sys/class/bdi/{mount['number']}/read_ahead_kb"
    if mount["type"] == "btrfs":
        where = "/sys/fs/btrfs/*/bdi/read_ahead_kb"
    elif top:
        disk = top["members"][0] if top["kind"] == "partition" else top
        where = f"/sys/block/{disk['name']}/queue/read_ahead_kb"
    if have < wanted:
        return warn(f"{have} KiB, where {wanted}{unit} are advised", f"Write {wanted} to {where}.")
    if have > max(_MOST_READ_AHEAD_KB, 4 * wanted):
        return warn(f"{have} KiB, far more than a clip needs", f"Write {max(wanted, 4096)} to {where}.")
    return passed(f"{have} KiB")


def _sharing(mount: Facts, other: Facts | None, what: str, remedy: str) -> Finding:
    if other is not None and other["number"] == mount["number"]:
        return warn(f"the data shares {mount['source']} with {what}", remedy)
    # The namespaces of one NVMe drive have names of their own.
    ours, theirs = (
        {
            own["pci"]["address"] if own.get("transport") == "pcie" and own["pci"] else own["name"]: own
            for own in drives_of(each)
        }
        for each in (mount, other)
    )
    if shared := sorted(own["name"] for place, own in ours.items() if place in theirs):
        return warn(f"the data shares {listed(shared)} with {what}", remedy)
    if other is not None:
        mounts = (mount, other)
        servers = {_options(each).get("addr") for each in mounts}
        if all(map(is_remote, mounts)) and len(servers) == 1 and None not in servers:
            return warn(f"the data shares the server {servers.pop()} with {what}", remedy)
        elsewhere = [is_remote(each) or each["type"] in _IN_MEMORY for each in mounts]
        visible = all(own["kind"] == "drive" for each in mounts for own in drives_of(each))
        # Two volumes may be cut from the same drives.
        volumes = all(any(map(_hides_its_drives, drives_of(each))) for each in mounts)
        if (ours and theirs and visible and not volumes) or (
            any(elsewhere) and not all(map(is_remote, mounts))
        ):
            return passed(f"the data is apart from {what}")
    return unknown(f"it cannot be seen whether the data lies with {what}", "Run `lsblk` on the host.")


@_of_mount
def os_device(machine: Machine, mount: Facts) -> Finding:
    system = machine.mount_of("/")
    if system and system["type"] == "overlay" and system["number"] != mount["number"]:
        system = machine.mount_of("/etc/hosts")  # The runtime mounts it from the disk that holds the images.
    return _sharing(
        mount,
        system,
        "the operating system",
        "Give the data drives of its own, so that logs and swap do not delay reads.",
    )


@_of_mount
def checkpoint_device(machine: Machine, mount: Facts) -> Finding:
    if machine.checkpoints is None:
        return unknown("their place was not named", "Give --checkpoints PATH.")
    if is_url(machine.checkpoints):
        return passed("checkpoints go to a URL")
    remedy = "Write checkpoints elsewhere, since reads stall while one is saved."
    return _sharing(mount, machine.mount_of(machine.checkpoints), "the checkpoints", remedy)


def read_speed(machine: Machine) -> Finding:
    reads, load = machine.reads, machine.workload
    if reads is None:
        return unknown("not measured", "Give DATA." if machine.data is None else "Give --seconds above 0.")
    if not reads["bytes"]:
        return unknown(
            f"not measured: {reads['failure'] or 'the files are empty'}",
            "Name files that can be read, or time them with fio.",
        )
    have = reads["bytes"] / reads["seconds"]
    summary = (
        f"{byte_size(have)}/s on {byte_size(reads['distinct_bytes'])} in {counted(reads['files'], 'file')}; "
    )
    if load:
        wanted = load.read_speed(MARGINS[0])
        summary += (
            f"this workload takes {byte_size(load.read_speed())}/s, and {byte_size(wanted)}/s with a margin"
        )
    else:
        wanted = READ_SPEED_PER_GPU * max(1, machine.gpus)
        summary += f"{byte_size(wanted)}/s are advised for {counted(max(1, machine.gpus), 'GPU')}"
    if have < wanted and machine.data_is_url and reads["seconds"] < _ENOUGH_SECONDS:
        return unknown(f"{summary}; but so short a read shows only latency", "Name more data.")
    if have < wanted:
        remedy = "Keep it on local NVMe with cache=." if machine.data_is_url else _STRIPE
        remedy += (
            " Or read less: `stoker pack` makes samples smaller."
            if load
            else " Many workloads need far less: give a pipeline and --step-ms."
        )
        return (fail if load and have < load.read_speed() else warn)(summary, remedy)
    if reads["distinct_bytes"] < min(_ENOUGH_TO_TIME, reads["bytes"]):
        return unknown(
            f"{summary}; but so little may have come from a drive's cache",
            f"Name at least {byte_size(_ENOUGH_TO_TIME)} of data.",
        )
    if machine.mount and machine.mount["type"].startswith(_CACHING):
        return unknown(
            f"{summary}; but {machine.mount['type']} may have answered from memory",
            "Time more data than fits in memory, with fio.",
        )
    return passed(summary)
