"""Each of `stoker doctor`'s findings on hardware, from small made systems."""

import pytest
from doctors import assert_says, machine_of, small
from system_trees import AVX512, ETHERNET, RAID_CARD, SATA, well_built

from stoker._doctor import compute, drives, network


@pytest.mark.parametrize(
    ("bridges_up", "which", "lanes", "generation", "state", "says"),
    [
        (0, "current", 16, 1, 8, ["pass", "idle"]),
        (0, "current", 16, 1, 0, ["fail", "Gen1 x16, not Gen5 x16"]),
        (0, "current", 8, 1, 8, ["unknown", "during training"]),
        (0, "current", 8, 5, 8, ["fail", "Gen5 x8"]),
        (2, "current", 4, 5, 0, ["fail", "Gen5 x4"]),
        (3, "max", 16, 3, 0, ["warn", "its slot Gen3 x16"]),
        (0, "current", 255, 5, 0, ["unknown", "does not show"]),
    ],
)
def test_links_that_rest_are_told_from_those_that_are_broken(
    tmp_path, bridges_up, which, lanes, generation, state, says
):
    tree = small(tmp_path)
    tree.gpu(0)
    tree.set_link(tree.gpus[0]["folder"].rsplit("/", bridges_up)[0], which, lanes, generation)
    assert_says(compute.pcie(machine_of(tree, states=[state])), *says)


def test_numa_is_judged_by_sockets_and_never_guessed(tmp_path):
    tree = small(tmp_path / "split", nodes=4)
    for node in (0, 2):
        tree.gpu(node)
    tree.mount_block(
        "/data", "xfs", tree.md("md0", "raid0", [tree.nvme(0, 1), tree.nvme(1, 3, multipath=True)])
    )
    assert_says(compute.numa(machine_of(tree)), "pass", "data drives beside them")
    tree.file("proc/self/status", "Cpus_allowed_list:\t0-1")
    assert_says(compute.numa(machine_of(tree)), "warn", "no core on socket 1")
    tree.gpu(-1)
    assert_says(compute.numa(machine_of(tree)), "unknown", "firmware")
    assert_says(compute.numa(machine_of(small(tmp_path / "hidden", nodes=1))), "unknown", "2 sockets")


def test_a_container_on_cgroups_of_version_1(tmp_path):
    tree = small(tmp_path)
    tree.mount("/", "overlay", "overlay", "0:50", "rw,lowerdir=/a:/b,upperdir=/c")
    disk = tree.nvme(0, 0)
    tree.mount_block("/etc/hosts", "ext4", tree.partition(disk, "nvme0n1p1"), root="/var/lib/docker/hosts")
    tree.mount_block("/my data", "xfs", tree.partition(disk, "nvme0n1p2"))
    tree.file(
        "proc/self/cgroup",
        "\n".join(f"{i}:{c}:/docker/ab" for i, c in enumerate(["cpu,cpuacct", "memory", "blkio"])),
    )
    for name in ("cpu,cpuacct", "memory", "blkio"):
        tree.mount(f"/sys/fs/cgroup/{name}", "cgroup", "cgroup", "0:30", f"rw,{name}", root="/docker/ab")
    tree.link("sys/fs/cgroup/cpu", "sys/fs/cgroup/cpu,cpuacct")
    tree.write("sys/fs/cgroup/cpu", **{"cpu.cfs_quota_us": 250000, "cpu.cfs_period_us": 100000})
    tree.file("sys/fs/cgroup/memory/memory.limit_in_bytes", 4 * 10**9)
    tree.file("sys/fs/cgroup/blkio/blkio.throttle.read_iops_device", f"8:0 5\n{tree.number(disk)} 300")
    tree.interface("eth0", 10000)

    machine = machine_of(tree, "/my data/train")
    finding = compute.cgroup(machine)
    assert (
        finding.summary
        == "a quota of 2.5 cores; a memory limit of 4 GB; reads of nvme0n1 are held to 300 a second"
    )
    assert_says(drives.os_device(machine), "warn", "shares nvme0n1")
    assert_says(drives.read_ahead(machine), "pass", "128 KiB")
    assert_says(network.network(machine), "unknown", "hidden")
    inside = machine_of(tree, "/my database")
    assert_says(drives.file_system(inside), "warn", "overlay", "volume")
    assert_says(drives.drive(inside), "unknown")


def test_drives_of_each_kind(tmp_path):
    tree = small(tmp_path)
    sata, raid = tree.card(SATA, "0x8086", 0), tree.card(RAID_CARD, "0x1000", 0, driver="megaraid_sas")
    pair = [tree.nvme(number, 0) for number in (3, 4)]
    striped = {"minimum_io_size": 65536, "optimal_io_size": 131072}
    cases = [
        (tree.nvme(0, 0, multipath=True), ["pass", "1 x NVMe"], ["warn", "alone feeds 8"]),
        (tree.nvme(1, 0, multipath=True, transport="tcp"), ["warn", "network"], ["unknown"]),
        (tree.nvme(2, 0, model="Amazon Elastic Block Store"), ["warn", "network"], ["unknown"]),
        (tree.scsi("sda", f"{sata}/ata1", 0, "Samsung SSD 870"), ["warn", "SATA SSD"], ["warn"]),
        (tree.scsi("sdb", f"{sata}/ata2", 1, "QEMU HARDDISK"), ["unknown", "virtual"], ["unknown"]),
        (tree.scsi("sdc", raid, 1, "PERC H730", "DELL"), ["unknown", "RAID card"], ["unknown"]),
        (tree.dm("dm-0", "vg-a", "LVM", pair, **striped), ["pass", "2 x NVMe"], ["pass", "striped"]),
        (tree.dm("dm-1", "safe", "CRYPT", ["dm-0"]), ["pass", "2 x NVMe"], ["pass", "vg-a"]),
        (tree.dm("dm-2", "vg-b", "LVM", pair, minimum_io_size=512, optimal_io_size=0), ["pass"], ["unknown"]),
        (tree.partition(tree.md("md0", "linear", pair), "md0p1"), ["pass"], ["warn", "linear"]),
    ]
    for name, kind, level in cases:
        tree.mount_block("/data", "xfs", name)  # The last mount hides those before it.
        assert_says(drives.drive(machine_of(tree)), *kind)
        assert_says(drives.raid(machine_of(tree, given_gpus=8)), *level)

    for name in pair:
        tree.link(f"sys/fs/btrfs/1234/devices/{name}", tree.blocks[name])
    tree.write("sys/fs/btrfs/1234/bdi", read_ahead_kb=4096)
    tree.mount("/data", "btrfs", f"/dev/{pair[1]}", "0:44")
    assert_says(drives.drive(machine_of(tree)), "pass", "2 x NVMe")
    assert_says(drives.read_ahead(machine_of(tree)), "pass", "4096")
    tree.mount("/", "ext4", "/dev/root", tree.number("sda"))
    tree.mount("/data", "zfs", "tank", "0:45")
    assert_says(drives.os_device(machine_of(tree)), "unknown")


def test_data_on_nfs_is_judged_by_its_options_and_its_route(tmp_path):
    tree = well_built(tmp_path)
    good = machine_of(tree, "/checkpoints/data")
    for judge in (drives.file_system, drives.read_ahead, drives.os_device):
        assert_says(judge(good), "pass")
    assert_says(network.network(good), "pass", "through bond0 at 400 Gb/s")
    assert_says(drives.drive(good), "unknown", "server's")

    tree.mount("/data", "nfs", "far:/x", "0:61", "ro,vers=3,rsize=65536,soft,noac,proto=tcp,addr=10.2.0.9")
    tree.mount("/runs", "nfs", "far:/y", "0:62", "rw,addr=10.2.0.9")
    tree.write("sys/class/bdi/0:61", read_ahead_kb=128)
    bad = machine_of(tree, checkpoints="/runs")
    assert_says(drives.file_system(bad), "warn", "rsize=1048576", "nconnect", "noac", "hard")
    assert_says(drives.read_ahead(bad), "warn", "/sys/class/bdi/0:61/read_ahead_kb")
    assert_says(drives.checkpoint_device(bad), "warn", "server 10.2.0.9")
    assert_says(network.network(bad), "warn", "through eno1 at 1 Gb/s")


def test_a_standby_card_adds_no_speed_and_a_slow_port_is_named(tmp_path):
    tree = small(tmp_path)
    for name in ("eth0", "eth1"):
        tree.interface(name, 25000, tree.card(ETHERNET, "0x15b3", 0))
    tree.interface("bond0", 25000, lower=["eth0", "eth1"], bond="active-backup 1")
    tree.interface("bond0.7", 25000, lower=["bond0"])
    tree.routes(("bond0.7", "00000000", "00000000"))
    assert_says(network.network(machine_of(tree, "s3://clips/a")), "warn", "bond0.7 at 25 Gb/s")
    assert_says(network.rdma(machine_of(tree)), "warn", "modprobe")
    tree.infiniband("mlx5_0", 0)
    tree.infiniband("mlx5_1", 0, rate="100 Gb/sec (1X NDR)")
    tree.locked_memory(65536)
    assert_says(network.rdma(machine_of(tree)), "warn", "mlx5_1/1 has 100 Gb/s", "ulimit")


@pytest.mark.parametrize(("flags", "status"), [(AVX512, "pass"), (f"{AVX512} hypervisor", "unknown")])
def test_a_guest_knows_neither_its_hosts_nodes_nor_its_share_of_the_network(tmp_path, flags, status):
    tree = small(tmp_path, flags=flags, sockets=1, nodes=1)
    tree.interface("eth0", 100000, tree.card(ETHERNET, "0x15b3", 0))
    assert_says(compute.numa(machine_of(tree)), status)
    assert_says(network.network(machine_of(tree)), status)


def test_two_names_are_not_always_two_drives(tmp_path):
    tree = small(tmp_path)
    raid = tree.card(RAID_CARD, "0x1000", 0, driver="megaraid_sas")
    volumes = [tree.scsi(name, raid, 1, "PERC H730", "DELL") for name in ("sda", "sdb")]
    nvme = tree.nvme(0, 0)
    tree.block(tree.blocks[nvme].rpartition("/")[0], "nvme0n2")
    cloud = [tree.nvme(number, 0, model="Alibaba Cloud Elastic Block Storage") for number in (1, 2)]
    for system, data, status in [
        (*volumes, "unknown"),
        (*cloud, "unknown"),
        (nvme, "nvme0n2", "warn"),
        (volumes[0], nvme, "pass"),
    ]:
        tree.mount_block("/", "ext4", system)
        tree.mount_block("/data", "xfs", data)
        assert_says(drives.os_device(machine_of(tree)), status)


@pytest.mark.parametrize(
    ("kind", "source", "is_remote"),
    [
        ("fuse.s3fs", "s3fs", True),
        ("fuse.gcsfuse", "clips", True),
        ("fuse", "mountpoint-s3", True),
        ("fuse.stoker", "s3://clips/a", True),
        ("fuse.stoker", "volume:///a.json", False),
        ("fuse.mergerfs", "a:b", False),
    ],
)
def test_a_mounted_object_store_is_judged_by_its_route(tmp_path, kind, source, is_remote):
    tree = small(tmp_path)
    tree.interface("eth0", 1000, tree.card(ETHERNET, "0x8086", 0))
    tree.interface("eth1", 100000, tree.card(ETHERNET, "0x15b3", 0))
    tree.routes(("eth0", "00000000", "00000000"))
    tree.mount("/data", kind, source, "0:70")
    says = ["warn", "through eth0 at 1 Gb/s"] if is_remote else ["pass", "eth1 has 100 Gb/s"]
    assert_says(network.network(machine_of(tree)), *says)


def test_a_drive_on_the_network_does_not_pass_for_local_data(tmp_path):
    tree = small(tmp_path)
    tree.interface("eth0", 100000, tree.card(ETHERNET, "0x15b3", 0))
    iscsi = tree.scsi("sda", "sys/devices/platform/host9/session1", 0, "LUN", "NETAPP")
    for name in (iscsi, tree.nvme(0, 0, transport="tcp")):
        tree.mount_block("/data", "xfs", name)
        assert_says(drives.drive(machine_of(tree)), "warn", "on the network")
        assert_says(network.network(machine_of(tree)), "unknown", f"over the network to {name}")
