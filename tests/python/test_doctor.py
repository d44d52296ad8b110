"""`stoker doctor`, on made servers and on this machine."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from fault_proxy import FaultProxy
from system_trees import AVX512, ETHERNET, RAID_CARD, SATA, Tree, badly_built, well_built

import stoker as sk
from stoker._doctor import compute, drives, network
from stoker._doctor.data import files_at, files_of
from stoker._doctor.machine import Machine, within
from stoker._doctor.workload import Workload
from stoker.cli import main


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Folders for LD_LIBRARY_PATH, by what they hold."""
    folder = tmp_path_factory.mktemp("libraries")
    for name in ("nvml", "decoder"):
        (folder / name).mkdir()
    nvml = folder / "nvml/libnvidia-ml.so.1"
    subprocess.run(
        ["g++", "-std=c++20", "-shared", "-fPIC", Path(__file__).with_name("nvml_double.cpp"), "-o", nvml],
        check=True,
    )
    shutil.copy(nvml, folder / "decoder/libnvcuvid.so.1")
    return folder


def doctor(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": os.path.dirname(sk.__path__[0])} | environment
    command = [sys.executable, "-m", "stoker", "doctor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


def facts_of(*arguments, **environment):
    done = doctor(*arguments, "--json", **environment)
    facts = json.loads(done.stdout or pytest.fail(done.stderr))
    statuses = [finding["status"] for finding in facts["findings"].values()]
    assert done.returncode == ("fail" in statuses)
    for finding in facts["findings"].values():
        assert bool(finding["remedy"]) == (finding["status"] in ("warn", "fail", "unknown")), finding
    return facts


@pytest.fixture
def audit(libraries):
    def audit(tree, *arguments, loadable=("nvml", "decoder")):
        keys = ("bus", "error", "state", "links", "active", "decoder")
        tree.file("gpus", "\n".join(" ".join(str(gpu[key]) for key in keys) for gpu in tree.gpus))
        path = ":".join(str(libraries / name) for name in loadable)
        return facts_of(
            *arguments, "--system-root", tree.root, LD_LIBRARY_PATH=path, NVML_DOUBLE=str(tree.root / "gpus")
        )["findings"]

    return audit


def assert_says(finding, status, *words):
    finding = finding if isinstance(finding, dict) else dataclasses.asdict(finding)
    assert finding["status"] == status, finding
    for word in words:
        assert word in f"{finding['summary']} {finding['remedy']}"


def test_a_well_built_server_passes(tmp_path, audit):
    findings = audit(well_built(tmp_path), "/data/kinetics", "--checkpoints", "/checkpoints/run")
    assert_says(findings.pop("read_speed"), "unknown")
    assert {name: own for name, own in findings.items() if own["status"] != "pass"} == {}
    assert len(findings) == 17
    assert_says(findings["gpus"], "pass", "8 x NVIDIA H100")
    assert_says(findings["cores"], "pass", "128 cores (64 physical), 16 for each")
    assert_says(findings["numa"], "pass", "4 on node 0, 4 on node 1", "data drives", "network cards")
    assert_says(findings["pcie"], "pass", "18 at Gen5 x16, 8 at Gen5 x4")
    assert_says(findings["drive"], "pass", "8 x NVMe (SAMSUNG MZWLO3T8HCLS)")
    assert_says(findings["raid"], "pass", "md1 is raid0 of 8")
    assert_says(findings["network"], "pass", "bond0 has 400 Gb/s")


def test_a_badly_built_server_has_each_fault_named(tmp_path, audit):
    findings = audit(badly_built(tmp_path), "/data", "--checkpoints", "/data/runs", loadable=["nvml"])
    expected = {
        "gpus": ["pass"],
        "cores": ["warn", "12 cores (a quota on 32), 1.5 for each"],
        "memory": ["warn", "32 GB (a limit on 68.7 GB), 4 GB for each"],
        "simd": ["warn", "AVX, without"],
        "cgroup": ["warn", "quota of 12 cores", "40%", "limit of 32 GB", "sda are held to 50 MB/s"],
        "numa": ["warn", "no GPU is on socket 1", "none of the data drives", "none of the fastest network"],
        "pcie": ["fail", "GPU 0000:10:00.0 runs at Gen5 x4, not Gen5 x16"],
        "nvlink": ["fail", "GPU 5 has 12"],
        "nvdec": ["warn", "libnvcuvid"],
        "drive": ["warn", "3 x hard disk"],
        "raid": ["fail", "raid5", "lost 1 drive", "recover"],
        "file_system": ["warn", "noatime"],
        "read_ahead": ["warn", "8 KiB", "Write 1536 to /sys/block/dm-1/queue/read_ahead_kb"],
        "os_device": ["warn", "sda, sdb, sdc"],
        "checkpoint_device": ["warn", "/dev/dm-1"],
        "network": ["fail", "bond0 has lost eth1", "1 Gb/s"],
        "rdma": ["fail", "subnet manager"],
        "read_speed": ["unknown"],
    }
    assert list(findings) == list(expected)
    for name, says in expected.items():
        assert_says(findings[name], *says)


def test_where_nothing_is_visible_nothing_passes(tmp_path):
    (tmp_path / "proc").mkdir()
    findings = facts_of("/data", "--system-root", tmp_path, "--gpus", 8, "--checkpoints", "/runs")["findings"]
    assert {own["status"] for own in findings.values()} == {"unknown"}


@pytest.mark.parametrize("content", ["", "\0\xff: - x -1 1e999 9-2,,", "0"])
def test_files_that_make_no_sense_crash_nothing(tmp_path, audit, content):
    tree = badly_built(tmp_path)
    for folder, _, names in os.walk(tmp_path):
        for name in set(names) - {"mountinfo", "class", "vendor"}:
            Path(folder, name).write_text(content, "latin-1")
    findings = audit(tree, "/data")
    assert "pass" not in {
        findings[name]["status"] for name in ("cores", "memory", "simd", "cgroup", "pcie", "raid")
    }


def test_gpus_without_nvml_are_counted_and_the_rest_is_unknown(tmp_path):
    tree = well_built(tmp_path)
    shutil.rmtree(tmp_path / "proc/driver")
    facts = facts_of("--system-root", tree.root)
    assert facts["gpus"] == 8
    for name in ("gpus", "nvlink", "nvdec"):
        assert_says(facts["findings"][name], "unknown", "driver is not loaded")


def test_a_lost_gpu_fails_and_those_of_other_jobs_do_not_count(tmp_path, audit):
    tree = well_built(tmp_path)
    for gpu, error in zip(tree.gpus, [0, 0, 15, 4, 4, 4, 4, 4], strict=True):
        gpu |= {"error": error, "links": 0, "decoder": 0}
    findings = audit(tree)
    assert_says(findings["gpus"], "fail", "GPU 2: GPU is lost")
    assert_says(findings["cores"], "pass", "64 for each")
    assert_says(findings["nvlink"], "warn", "have none")
    assert_says(findings["nvdec"], "unknown", "GPU 0, 1")


def test_a_probe_that_blocks_is_left_behind():
    assert within(0.01, lambda: time.sleep(5) or "late") is None


def small(tmp_path, **options):
    tree = Tree(tmp_path)
    tree.processors(4, **options)
    return tree


def machine_of(tree, data="/data", states=None, **facts):
    machine = Machine(str(tree.root), data=data, **facts)
    states = states or [0] * len(tree.gpus)
    gpus = [
        {"address": gpu["folder"][-12:], "performance_state": state}
        for gpu, state in zip(tree.gpus, states, strict=True)
    ]
    machine.nvml = {"gpus": gpus}
    return machine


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


@pytest.mark.parametrize(
    ("speed", "distinct", "for_workload", "status"),
    [
        (41e9, 9e9, False, "pass"),
        (39e9, 9e9, False, "warn"),
        (41e9, 1e6, False, "unknown"),
        (0.5e9, 9e9, True, "pass"),
        (0.4e9, 9e9, True, "warn"),
        (0.3e9, 9e9, True, "fail"),
    ],
)
def test_read_speed_is_held_against_the_advice_or_the_workload(
    tmp_path, speed, distinct, for_workload, status
):
    reads = {"bytes": 3 * speed, "distinct_bytes": distinct, "files": 9, "seconds": 3}
    load = Workload(1e6, 0.05, 8, 0.2, 8) if for_workload else None  # 320 MB a second, and 16 + 8 cores.
    machine = machine_of(small(tmp_path), given_gpus=8, reads=reads, workload=load)
    assert_says(drives.read_speed(machine), status)
    assert_says(compute.cores(machine), *(["fail", "takes 24.0, and 32.0"] if load else ["warn"]))


def output_of(*command):
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})


def test_this_machine_is_as_other_tools_see_it(tmp_path):
    machine = Machine(data=str(tmp_path.resolve()))
    cpus = [
        line.split(",") for line in output_of("lscpu", "-p=CPU,CORE,SOCKET").splitlines() if line[0] != "#"
    ]
    own = [cpu for cpu in cpus if int(cpu[0]) in os.sched_getaffinity(0)]
    cpu = machine.system["cpu"]
    assert (cpu["online"], cpu["allowed"]) == (len(cpus), len(own))
    assert (cpu["physical_cores"], cpu["sockets"]) == (len({c[1] for c in own}), len({c[2] for c in cpus}))
    assert machine.system["memory_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    mount = json.loads(output_of("findmnt", "-J", "-o", "TARGET,FSTYPE,MAJ:MIN", "-T", tmp_path))[
        "filesystems"
    ][-1]
    assert [machine.mount[key] for key in ("point", "type", "number")] == [
        value.strip() for value in mount.values()
    ]
    blocks = [line.split() for line in output_of("lsblk", "-rno", "MAJ:MIN,KNAME,RA").splitlines()]
    for number, name, read_ahead in blocks:
        if number == machine.mount["number"]:
            assert (machine.mount["devices"][0]["name"], machine.mount["read_ahead_kb"]) == (
                name,
                int(read_ahead),
            )


def state_of(folder):
    return {
        path: (status.st_size, status.st_mtime_ns) for path in folder.rglob("*") if (status := path.stat())
    }


def test_reads_go_past_the_page_cache_and_follow_a_manifest(tmp_path):
    for name, size in (("a", 5_000_001), ("b", 70), ("unlisted", 999)):
        (tmp_path / name).write_bytes(os.urandom(size))
    (tmp_path / "train.csv").write_text("path,label\na,0\nb,1\ngone,2\n")
    facts = facts_of(tmp_path / "train.csv", "--seconds", 0.5)
    reads = facts["reads"]
    assert facts["data"] == str(tmp_path.resolve() / "a")
    if "O_DIRECT" in reads["failure"]:
        assert_says(facts["findings"]["read_speed"], "unknown", "refuses O_DIRECT")
    else:
        assert (reads["files"], reads["distinct_bytes"]) == (2, 5_000_071)
        assert "gone" in reads["failure"]
        assert facts["findings"]["read_speed"]["status"] in ("warn", "unknown")


def test_the_media_of_a_pack_are_found_in_its_shards(tmp_path, numbered):
    assert main(["pack", str(numbered[0].parent), str(tmp_path / "pack")]) == 0
    found = files_of(sk.open(tmp_path / "pack"), ["path"])
    assert found.locations
    assert set(found.locations) <= set(map(str, tmp_path.rglob("*.shard")))


def test_a_store_is_read_once_and_never_written(s3, numbered):
    bucket = s3.upload(numbered[0].parent)
    with FaultProxy(s3.port) as proxy:
        facts = facts_of(bucket, "--seconds", 60, **s3.environment | {"AWS_ENDPOINT_URL": proxy.endpoint})
    assert facts["reads"]["bytes"] == sum(video.stat().st_size for video in numbered)
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}
    for name in ("drive", "raid", "network"):
        assert_says(facts["findings"][name], "not_applicable")


def test_a_workload_gets_its_own_needs_and_leaves_nothing_behind(tmp_path, numbered):
    shutil.copytree(numbered[0].parent, tmp_path / "videos")
    (tmp_path / "train.yaml").write_text(
        "version: 1\ndata: videos\nbatch_size: 4\ncache: {path: cache, size: 1GB}\n"
        "fields: {video: {type: Video, column: path, frames: {type: Uniform, n: 40}}}\n"
    )
    before = state_of(tmp_path)
    arguments = (tmp_path / "train.yaml", "--step-ms", 0.01, "--gpus", 8, "--seconds", 0.5)
    facts = facts_of(*arguments, STOKER_CACHE_DIR=str(tmp_path / "indexes"))
    assert state_of(tmp_path) == before
    load = facts["workload"]
    # Each sample decodes a whole video.
    mean_size = sum(video.stat().st_size for video in numbered) / len(numbered)
    assert 0.3 * mean_size < load["bytes_per_sample"] < 2 * mean_size
    assert load["samples_per_second_per_gpu"] == pytest.approx(400_000)
    assert load["bytes_per_second"] == pytest.approx([load["bytes_per_sample"] * 3.2e6 * m for m in (1.5, 2)])
    assert load["cores"] == pytest.approx([load["cpu_ms_per_sample"] * 3200 * m + 8 for m in (1.5, 2)])
    assert_says(facts["findings"]["cores"], "fail", "this workload takes")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--step-ms", 5], 2, "needs DATA"),
        (["/no/such/place"], 1, "/no/such/place: no such file"),
        (["--system-root", "/no/such/place"], 2, "no folder proc"),
        (["--gpus", 0], 2, "whole number"),
    ],
)
def test_wrong_arguments(arguments, status, words):
    done = doctor(*arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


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


@pytest.mark.parametrize(("seconds", "status"), [(0.05, "unknown"), (3, "fail")])
def test_a_store_does_not_fail_for_the_latency_of_a_few_reads(tmp_path, seconds, status):
    reads = {"bytes": 1e6, "distinct_bytes": 1e6, "files": 9, "seconds": seconds}
    machine = machine_of(
        small(tmp_path), "s3://clips/a", reads=reads, workload=Workload(1e6, 0.05, 8, 0.2, 8)
    )
    assert_says(drives.read_speed(machine), status)


def test_captions_are_not_taken_for_files_and_parquet_is_a_manifest_too(tmp_path):
    import pyarrow.parquet

    urls = [f"http://127.0.0.1:9/{i}" for i in range(3)]
    (tmp_path / "train.csv").write_text("url,caption\n" + "".join(f"{url},A dog runs.\n" for url in urls))
    pyarrow.parquet.write_table(
        pyarrow.table({"url": urls, "caption": ["A dog"] * 3}), tmp_path / "train.parquet"
    )
    for name in ("train.csv", "train.parquet"):
        found = files_at(str(tmp_path / name))
        assert (found.place, found.locations) == (urls[0], urls)
    pyarrow.parquet.write_table(pyarrow.table({"video": [b"within"]}), tmp_path / "inline.parquet")
    assert files_at(str(tmp_path / "inline.parquet")).locations == [str(tmp_path / "inline.parquet")]


def test_batches_of_several_sizes_count_by_their_mean(tmp_path):
    (tmp_path / "pipe.py").write_text(
        "import stoker as sk\ndef make():\n    data = sk.open({'long': [0] * 9 + [1]})\n"
        "    order = lambda data, epoch, rng: [list(range(9)), [9]]\n"
        "    return sk.Loader(data, {'long': 'long'}, order=order)\n"
    )
    load = facts_of(f"{tmp_path}/pipe.py:make", "--step-ms", 1000, "--seconds", 0.1)["workload"]
    assert load["samples_per_second_per_gpu"] == pytest.approx(5, abs=1)


@pytest.mark.parametrize("flag", [[], ["--checkpoints"]])
def test_a_lost_file_server_hangs_nothing(monkeypatch, capfd, flag):
    back, real = threading.Event(), os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda path: (path == "/lost" and back.wait(60)) or real(path))
    monkeypatch.setattr("stoker.cli.doctor.PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)  # The command sets these two.
    monkeypatch.setenv("STOKER_CACHE_DIR", os.devnull)
    assert main(["doctor", *flag, "/lost"]) == 1
    back.set()
    assert "/lost: its file system gave no answer" in capfd.readouterr().err
