"""A volume whose nodes are NFS mounts over RDMA, in a virtual machine. The host judges what comes out."""

import json
import random
import sys

import pytest
from rdma_guest import run_in_guest

# One process does it all, since Python takes long to start on an emulated CPU.
IN_THE_GUEST = """
import json, subprocess
from pathlib import Path
from stoker.cli import main

def packets():
    printed = subprocess.check_output(["rdma", "-j", "statistic", "show", "link", "rxe0/1"])
    return json.loads(printed)[0]["rcvd_pkts"]

def step(name, *arguments):
    Path("/proc/sys/vm/drop_caches").write_text("1")
    before = packets()
    facts[name] = {"status": main(arguments), "packets": packets() - before}

def unmount(node):
    subprocess.run(["/run/bin/busybox", "umount", "-l", node], check=True)

facts = {"mounts": [line for line in open("/proc/mounts") if " /run/nodes/" in line]}
nodes = [f"/run/nodes/{number}" for number in range(1, 7)]
url = "volume:///run/volume.json/data"
step("create", "volume", "create", "/run/volume.json", "--parity", "2", *nodes)
step("write", "cp", "/run/shared/originals", url)
step("buffered", "cp", url, "/run/shared/buffered")
step("direct", "cp", url, "/run/shared/direct", "--source-option", "local=direct")
step("scrub", "volume", "scrub", "/run/volume.json")
unmount(nodes[0])
unmount(nodes[3])
step("degraded", "cp", url, "/run/shared/degraded")
unmount(nodes[5])
step("lost", "cp", url + "/large", "/run/shared/lost")
# All calls that the server has had, and those that came by UDP and by TCP.
facts["calls"] = next(line.split()[1:4] for line in open("/proc/net/rpc/nfsd") if line.startswith("net"))
Path("/run/shared/facts.json").write_text(json.dumps(facts))
"""
LARGEST_PACKET_BYTES = 4096


@pytest.mark.slow
def test_a_volume_on_nfs_over_rdma_gives_right_bytes(tmp_path):
    shared = tmp_path / "shared"
    (shared / "originals").mkdir(parents=True)
    sizes = {"empty": 0, "tiny": 100, "small": 70_001, "large": 12_345_678}
    files = {name: random.Random(size).randbytes(size) for name, size in sizes.items()}
    for name, content in files.items():
        (shared / "originals" / name).write_bytes(content)
    (shared / "steps.py").write_text(IN_THE_GUEST)

    console = run_in_guest([sys.executable, "/run/shared/steps.py"], shared, 6, tmp_path)

    facts = json.loads((shared / "facts.json").read_text())
    print(facts)
    assert len(facts["mounts"]) == 6 and all("proto=rdma" in line for line in facts["mounts"])
    calls, by_udp, by_tcp = map(int, facts["calls"])
    assert calls > 0 and by_udp == by_tcp == 0
    for step in ("write", "buffered", "direct", "scrub", "degraded"):
        assert facts[step]["status"] == 0, console
        assert facts[step]["packets"] >= sizes["large"] / LARGEST_PACKET_BYTES
    for step in ("buffered", "direct", "degraded"):
        assert {path.name: path.read_bytes() for path in (shared / step).iterdir()} == files
    assert facts["lost"]["status"] == 1 and not (shared / "lost").exists()
    assert "is not mounted" in console
