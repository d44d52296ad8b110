"""`stoker doctor` as a whole, on made servers and on this machine."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from doctors import assert_says, doctor, facts_of
from system_trees import badly_built, well_built

from stoker._doctor.machine import Machine, within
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


def test_it_leaves_its_callers_settings_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    main(["doctor", "--seconds=0"])
    assert os.environ["STOKER_CACHE_DIR"] == str(tmp_path) and not sys.dont_write_bytecode
